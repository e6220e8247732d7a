// Each result is the sum over its whole window, with no separate passes.
#include <algorithm>
#include <cmath>
#include <map>
#include <vector>

#include "tests/reference/ops.h"
#include "tests/reference/pictures.h"

namespace tensormill::reference {
namespace {

// Not yet divided by their total.
std::vector<Real> BlurWeights(const BlurOp& op, int64_t size) {
  const std::map<int64_t, std::vector<Real>> fixed = {{3, {64, 128, 64}},
                                                      {5, {16, 64, 96, 64, 16}},
                                                      {7, {8, 28, 56, 72, 56, 28, 8}},
                                                      {9, {4, 13, 30, 51, 60, 51, 30, 13, 4}}};
  std::vector<Real> weights(size, 1);
  if (op.kind == BlurOp::Kind::kBox) return weights;
  if (op.sigma == 0 && fixed.contains(size)) return fixed.at(size);
  const Real middle = static_cast<Real>(size - 1) / 2;
  const Real sigma = op.sigma > 0 ? op.sigma : 0.3L * (middle - 1) + 0.8L;
  for (int64_t i = 0; i < size; ++i) {
    weights[i] = std::max(std::exp(-(i - middle) * (i - middle) / (2 * sigma * sigma)), 1e-99L);
  }
  return weights;
}

int64_t Mirrored(int64_t i, int64_t size) {
  while (size > 1 && (i < 0 || i >= size)) i = i < 0 ? -i : 2 * (size - 1) - i;
  return size > 1 ? i : 0;
}

}  // namespace

Results Apply(const BlurOp& op, const std::vector<Tensor>& inputs) {
  using enum DType;
  const Tensor& x = inputs[0];
  const DType type = op.dtype.value_or(x.dtype() == kBool ? kFloat32 : x.dtype());
  const int64_t from_sigma = std::llrint(op.sigma * (x.dtype() == kUInt8 ? 3 : 4) * 2 + 1) | 1;
  const std::vector<Real> down = BlurWeights(op, op.height != 0 ? op.height : from_sigma);
  const std::vector<Real> across = BlurWeights(op, op.width != 0 ? op.width : from_sigma);
  const int64_t height = std::ssize(down);
  const int64_t width = std::ssize(across);
  const bool narrow = Holds(kFloat32, x.dtype()) && Holds(kFloat32, type);
  const bool exact = x.dtype() == kUInt8 && type == kUInt8 && op.kind == BlurOp::Kind::kGaussian &&
                     op.sigma == 0 && std::max(height, width) <= 9;

  const Pictures pictures(x, op.channels_last);
  Expected result = Expected::StartingFrom(Tensor(type, x.shape()));
  for (int64_t i = 0, count = x.count(); i < count; ++i) {
    const int64_t row = pictures.RowOf(i);
    const int64_t column = pictures.ColumnOf(i);
    Real sum = 0;
    Real total_weight = 0;
    Real largest = 0;
    for (int64_t a = 0; a < height; ++a) {
      const int64_t y = Mirrored(row + a - height / 2, pictures.height());
      for (int64_t b = 0; b < width; ++b) {
        const Real value = pictures.Beside(
            i, y - row, Mirrored(column + b - width / 2, pictures.width()) - column);
        sum += down[a] * across[b] * value;
        total_weight += down[a] * across[b];
        largest = std::max(largest, std::abs(value));
      }
    }
    const Real mean = sum / total_weight;
    const Real step = narrow ? 0x1p-23L * largest + 0x1p-149L : 0x1p-52L * largest + 0x1p-1074L;
    const Real error = exact ? 0 : (height + width + 4) * (step + (type == kUInt8 ? 0x1p-24L : 0));
    if (IsFloat(type) || !std::isfinite(mean)) {
      result.Allow(i, mean, error);
    } else {
      const Real low = exact ? std::floor(mean + 0.5L) : std::ceil(mean - error - 0.5L);
      const Real high = std::floor(mean + error + 0.5L);
      result.Allow(i, (low + high) / 2, (high - low) / 2);
    }
  }
  return std::vector{result};
}

}  // namespace tensormill::reference
