#include "client/cpp/array.h"

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <cstring>

#include "kernels/core/status_macros.h"

namespace tensormill::client {
namespace {

// `value` as a position in [0, size), where negative values count from the end.
absl::StatusOr<int64_t> Position(const char* what, int64_t value, int64_t size) {
  if (value < -size || value >= size) {
    return Invalid(what, " is ", value, ", outside [", -size, ", ", size - 1, "]");
  }
  return value < 0 ? value + size : value;
}

template <typename Void>
Void* Advance(Void* data, int64_t bytes) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
  return static_cast<Byte*>(data) + bytes;
}

absl::Status CheckLayout(const TensorType& type, const Dims& strides, const void* data) {
  TM_RETURN_IF_ERROR(CheckType(type));
  if (data == nullptr && type.count() > 0) return Invalid("view of ", ToString(type), " is null");
  if (strides.empty()) return absl::OkStatus();
  if (strides.size() != type.shape.size()) {
    return Invalid("strides are ", ToString(strides), ", expected one for each axis of ",
                   ToString(type));
  }
  return ViewExtent(type, strides).status();
}

// A copy as `rank` nested loops around runs of `run_bytes` that are contiguous on both sides.
struct CopyLoop {
  const View& from;
  const MutableView& to;
  int rank;
  int64_t run_bytes;

  // A kRunBytes other than 0 is run_bytes as a constant, which turns memcpy into one move.
  template <int kRunBytes>
  void Walk(int axis, const void* source, void* target) const {
    const int64_t source_step = from.strides()[axis] * ElementBytes(from.dtype());
    const int64_t target_step = to.strides()[axis] * ElementBytes(to.dtype());
    const int64_t size = from.shape()[axis];
    const bool innermost = axis + 1 == rank;
    for (int64_t i = 0; i < size; ++i) {
      const void* in = Advance(source, i * source_step);
      void* out = Advance(target, i * target_step);
      if (innermost) {
        std::memcpy(out, in, kRunBytes != 0 ? kRunBytes : run_bytes);
      } else {
        Walk<kRunBytes>(axis + 1, in, out);
      }
    }
  }

  void Run() const {
    if (rank == 0) {
      std::memcpy(to.data(), from.data(), run_bytes);
      return;
    }
    switch (run_bytes) {
      case 1:
        return Walk<1>(0, from.data(), to.data());
      case 2:
        return Walk<2>(0, from.data(), to.data());
      case 4:
        return Walk<4>(0, from.data(), to.data());
      case 8:
        return Walk<8>(0, from.data(), to.data());
      default:
        return Walk<0>(0, from.data(), to.data());
    }
  }
};

}  // namespace

template <typename Void>
BasicView<Void>::BasicView(DType dtype, Void* data, Dims shape, Dims strides)
    : type_{dtype, std::move(shape)}, strides_(std::move(strides)), data_(data) {
  status_ = CheckLayout(type_, strides_, data);
  if (!status_.ok()) type_.shape.assign(1, 0);
  if (!status_.ok() || strides_.empty()) strides_ = DenseStrides(type_.shape);
}

template <typename Void>
BasicView<Void>::BasicView(absl::Status status)
    : type_{.shape = {0}}, strides_{1}, status_(std::move(status)) {}

template <typename Void>
BasicView<Void> BasicView<Void>::Slice(int64_t axis, std::optional<int64_t> start,
                                       std::optional<int64_t> stop, int64_t step) const {
  if (!status_.ok()) return *this;
  const absl::StatusOr<int64_t> at = Position("Slice: axis", axis, type_.rank());
  if (!at.ok()) return BasicView(at.status());
  if (step == 0) return BasicView(Invalid("Slice: step is 0, expected any other"));

  const int64_t size = shape()[*at];
  const int64_t low = step > 0 ? 0 : -1;
  const int64_t high = low + size;
  const auto clamp = [&](int64_t i) { return std::clamp(i < 0 ? i + size : i, low, high); };
  const int64_t first = clamp(start.value_or(step > 0 ? 0 : size));
  const int64_t last = clamp(stop.value_or(step > 0 ? size : -size - 1));
  const bool empty = step > 0 ? first >= last : first <= last;
  const int64_t count = empty ? 0 : (last - first - (step > 0 ? 1 : -1)) / step + 1;

  BasicView result = *this;
  result.type_.shape[*at] = count;
  if (result.type_.count() == 0) return result;
  result.data_ = Advance(data_, first * strides_[*at] * ElementBytes(dtype()));
  if (count > 1) result.strides_[*at] *= step;
  return result;
}

template <typename Void>
BasicView<Void> BasicView<Void>::Select(int64_t axis, int64_t index) const {
  if (!status_.ok()) return *this;
  const absl::StatusOr<int64_t> at = Position("Select: axis", axis, type_.rank());
  if (!at.ok()) return BasicView(at.status());
  const absl::StatusOr<int64_t> position = Position("Select: index", index, shape()[*at]);
  if (!position.ok()) return BasicView(position.status());

  BasicView result = Slice(*at, *position, *position + 1);
  result.type_.shape.erase(result.type_.shape.begin() + *at);
  result.strides_.erase(result.strides_.begin() + *at);
  return result;
}

template <typename Void>
BasicView<Void> BasicView<Void>::Permute(const Dims& axes) const {
  if (!status_.ok()) return *this;
  const auto refuse = [&] {
    return BasicView(Invalid("Permute: axes are ", ToString(axes), ", expected each axis of ",
                             ToString(type_), " once"));
  };
  if (axes.size() != shape().size()) return refuse();
  BasicView result = *this;
  bool taken[kMaxRank] = {};
  for (size_t i = 0; i < axes.size(); ++i) {
    const absl::StatusOr<int64_t> at = Position("axis", axes[i], type_.rank());
    if (!at.ok() || std::exchange(taken[*at], true)) return refuse();
    result.type_.shape[i] = shape()[*at];
    result.strides_[i] = strides_[*at];
  }
  return result;
}

template class BasicView<const void>;
template class BasicView<void>;

absl::Status Copy(const View& from, const MutableView& to) {
  TM_RETURN_IF_ERROR(from.status());
  TM_RETURN_IF_ERROR(to.status());
  if (from.type() != to.type()) {
    return Invalid("cannot copy ", ToString(from.type()), " into ", ToString(to.type()));
  }
  if (from.type().count() == 0) return absl::OkStatus();
  int rank = from.type().rank();
  int64_t run = 1;
  while (rank > 0 && (from.shape()[rank - 1] == 1 ||
                      (from.strides()[rank - 1] == run && to.strides()[rank - 1] == run))) {
    run *= from.shape()[--rank];
  }
  CopyLoop{from, to, rank, run * ElementBytes(from.dtype())}.Run();
  return absl::OkStatus();
}

absl::StatusOr<Array> Array::Zeros(DType dtype, Dims shape) {
  TensorType type{dtype, std::move(shape)};
  TM_RETURN_IF_ERROR(CheckType(type));
  void* data = std::calloc(std::max<int64_t>(type.bytes(), 1), 1);
  if (data == nullptr) {
    return absl::ResourceExhaustedError(absl::StrCat("no memory for ", ToString(type)));
  }
  return Array(std::move(type), std::shared_ptr<void>(data, [](void* held) { std::free(held); }));
}

absl::StatusOr<Array> Array::CopyOf(const View& view) {
  TM_ASSIGN_OR_RETURN(Array array, Zeros(view.dtype(), view.shape()));
  TM_RETURN_IF_ERROR(Copy(view, array.view()));
  return array;
}

Array& Array::operator=(Array&& other) noexcept {
  type_ = std::exchange(other.type_, {.shape = {0}});
  data_ = std::exchange(other.data_, nullptr);
  return *this;
}

}  // namespace tensormill::client
