#include <algorithm>
#include <cmath>

#include "tests/reference/ops.h"

namespace tensormill::reference {
namespace {

// An element's centre, in the source's coordinates, is `whole + rest / parts`.
struct Place {
  Place(const ResizeOp& op, int64_t i, int64_t size, int64_t source_size)
      : parts(op.align_corners ? std::max<int64_t>(size - 1, 1) : 2 * size) {
    const int64_t at = op.align_corners ? i * (source_size - 1) : (2 * i + 1) * source_size - size;
    const int64_t inside = std::min(std::max<int64_t>(at, 0), (source_size - 1) * parts);
    whole = inside / parts;
    rest = inside % parts;
  }

  int64_t Nearest() const { return whole + (2 * rest >= parts ? 1 : 0); }

  template <typename Number>
  Number Between(const auto& at) const {
    if (rest == 0) return at(whole);
    const auto weight = static_cast<Number>(static_cast<double>(rest) / static_cast<double>(parts));
    return at(whole) * (1 - weight) + at(whole + 1) * weight;
  }

  int64_t parts;
  int64_t whole;
  int64_t rest;
};

}  // namespace

Results Apply(const ResizeOp& op, const std::vector<Tensor>& inputs) {
  const Tensor& x = inputs[0];
  const int64_t height = x.shape()[x.rank() - 2];
  const int64_t width = x.shape()[x.rank() - 1];
  const bool nearest = op.filter == ResizeOp::Filter::kNearest;
  const DType natural = Holds(DType::kFloat32, x.dtype()) ? DType::kFloat32 : DType::kFloat64;
  const DType type = op.dtype.value_or(nearest || IsFloat(x.dtype()) ? x.dtype() : natural);
  const DType compute = type == DType::kFloat64 ? type : natural;

  Tensor result(nearest ? x.dtype() : compute,
                Join(Part(x.shape(), 0, x.rank() - 2), {op.height, op.width}));
  for (int64_t i = 0; i < result.count(); ++i) {
    const Place column(op, i % op.width, op.width, width);
    const Place row(op, i / op.width % op.height, op.height, height);
    const auto position = [&](int64_t down, int64_t across) {
      return (i / op.width / op.height * height + down) * width + across;
    };
    const auto blend = [&]<typename Number>(Number) {
      return row.Between<Number>([&](int64_t down) {
        return column.Between<Number>(
            [&](int64_t across) { return static_cast<Number>(x.Get(position(down, across))); });
      });
    };
    if (nearest) {
      result.SetBits(i, x.Bits(position(row.Nearest(), column.Nearest())));
    } else {
      result.Set(i, compute == DType::kFloat32 ? blend(0.0F) : blend(0.0));
    }
  }
  return std::vector{
      Reorder({.dtype = type, .cast = {.round_nearest = !nearest && IsInteger(type)}}, {result})};
}

}  // namespace tensormill::reference
