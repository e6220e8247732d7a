#include "server/service/kserve/classification.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstring>
#include <numeric>
#include <span>
#include <utility>

#include "kernels/core/convert.h"
#include "kernels/core/status_macros.h"
#include "server/service/inflate.h"

namespace tensormill::service::kserve {
namespace {

// With the fewest digits that read back as `value`.
absl::Status AppendClass(auto value, int64_t index, GrowingBlock& strings) {
  constexpr int kMaxNumberBytes = 32;
  uint32_t length = 0;
  std::array<char, sizeof(length) + 2 * kMaxNumberBytes + 1> element;
  char* const text = element.data() + sizeof(length);
  char* end = std::to_chars(text, text + kMaxNumberBytes, value).ptr;
  *end++ = ':';
  end = std::to_chars(end, end + kMaxNumberBytes, index).ptr;
  length = end - text;
  std::memcpy(element.data(), &length, sizeof(length));
  return strings.Append({element.data(), end});
}

// Fills `best` for the row of `size` elements at `row`, and appends those.
template <typename Wide>
absl::Status ClassifyRow(DType dtype, const std::byte* row, int64_t size, std::span<int64_t> best,
                         GrowingBlock& strings) {
  const auto value = [&](int64_t i) { return LoadAs<Wide>(dtype, row, i); };
  const auto is_better = [&](int64_t i, int64_t j) {
    const Wide a = value(i);
    const Wide b = value(j);
    if (std::isnan(a) != std::isnan(b)) return std::isnan(a);
    return a > b || (!(a < b) && i < j);
  };
  // A heap with the worst of the best on top.
  std::iota(best.begin(), best.end(), 0);
  std::ranges::make_heap(best, is_better);
  for (int64_t i = std::ssize(best); i < size; ++i) {
    if (!is_better(i, best.front())) continue;
    std::ranges::pop_heap(best, is_better);
    best.back() = i;
    std::ranges::push_heap(best, is_better);
  }
  std::ranges::sort_heap(best, is_better);
  for (const int64_t i : best) TM_RETURN_IF_ERROR(AppendClass(value(i), i, strings));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Classes> Classify(const Result::Output& output, int64_t count, BufferPool& pool) {
  const auto& [dtype, shape] = output.type;
  const bool batched = shape.size() > 1;
  const int64_t rows = batched ? shape.front() : 1;
  const int64_t size = batched ? TensorType{dtype, Dims(shape.begin() + 1, shape.end())}.count()
                               : output.type.count();
  count = std::min(count, size);
  // This runs after the request, where it can neither wait its turn nor be cancelled.
  constexpr int64_t kMaxElements = 1 << 24;
  constexpr int64_t kMaxClasses = 1 << 16;
  if (output.type.count() > kMaxElements || rows * count > kMaxClasses) {
    return Invalid("classification would pick ", rows * count, " of ", output.type.count(),
                   " elements, expected at most ", kMaxClasses, " of ", kMaxElements,
                   "; TopK has no such limit");
  }
  GrowingBlock strings(pool, INT64_MAX);
  if (rows > 0 && count > 0) {
    TM_ASSIGN_OR_RETURN(const Block room, pool.Take(count * int64_t{sizeof(int64_t)}));
    const std::span best(reinterpret_cast<int64_t*>(room.data()), count);
    auto* classify = IsSigned(dtype) ? ClassifyRow<int64_t> : ClassifyRow<uint64_t>;
    if (IsFloat(dtype))
      classify = dtype == DType::kFloat64 ? ClassifyRow<double> : ClassifyRow<float>;
    for (int64_t row = 0; row < rows; ++row) {
      const std::byte* const start = output.data.data() + row * size * ElementBytes(dtype);
      TM_RETURN_IF_ERROR(classify(dtype, start, size, best, strings));
    }
  }
  TM_ASSIGN_OR_RETURN(Block exact, pool.Copy(strings.view()));
  return Classes{batched ? Dims{rows, count} : Dims{count}, std::move(exact)};
}

}  // namespace tensormill::service::kserve
