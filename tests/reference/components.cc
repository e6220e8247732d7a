// Each region is flooded from its first element.
#include <algorithm>
#include <array>
#include <functional>
#include <utility>
#include <vector>

#include "tests/reference/ops.h"

namespace tensormill::reference {
namespace {

struct Flooded {
  std::array<int64_t, 4> box;
  int64_t area;
};

// Clears the region in `mask`.
Flooded Flood(std::vector<std::vector<bool>>& mask, int64_t x, int64_t y, bool corners) {
  Flooded region{{x, y, x, y}, 0};
  std::vector<std::pair<int64_t, int64_t>> pending = {{x, y}};
  while (!pending.empty()) {
    std::tie(x, y) = pending.back();
    pending.pop_back();
    if (y < 0 || y >= std::ssize(mask) || x < 0 || x >= std::ssize(mask[y]) || !mask[y][x])
      continue;
    mask[y][x] = false;
    const auto [x0, y0, x1, y1] = region.box;
    region = {{std::min(x0, x), std::min(y0, y), std::max(x1, x + 1), std::max(y1, y + 1)},
              region.area + 1};
    for (const int down : {-1, 0, 1}) {
      for (const int right : {-1, 0, 1}) {
        if (corners || down == 0 || right == 0) pending.emplace_back(x + right, y + down);
      }
    }
  }
  return region;
}

}  // namespace

Results Apply(const ComponentsOp& op, const std::vector<Tensor>& inputs) {
  const Tensor& masks = inputs[0];
  const Dims leading = Part(masks.shape(), 0, masks.rank() - 2);
  const int64_t height = masks.shape()[masks.rank() - 2];
  const int64_t width = masks.shape().back();
  Tensor boxes(DType::kInt32, Join(leading, {op.max_total, 4}));
  Tensor areas(DType::kInt32, Join(leading, {op.max_total}));
  Tensor counts(DType::kInt64, leading);
  for (int64_t n = 0; n < Product(leading); ++n) {
    std::vector<std::vector<bool>> mask(height, std::vector<bool>(width));
    for (int64_t i = 0; i < height * width; ++i) {
      mask[i / width][i % width] = masks.Get(n * height * width + i) != 0;
    }
    std::vector<Flooded> regions;
    for (int64_t i = 0; i < height * width; ++i) {
      const Flooded region = Flood(mask, i % width, i / width, op.connectivity == 8);
      if (region.area > 0 && region.area >= op.min_area) regions.push_back(region);
    }
    std::ranges::stable_sort(regions, std::greater(), &Flooded::area);
    const int64_t count = std::min(std::ssize(regions), op.max_total);
    counts.Set(n, count);
    for (int64_t i = 0; i < count; ++i) {
      areas.Set(n * op.max_total + i, regions[i].area);
      for (int c = 0; c < 4; ++c) boxes.Set((n * op.max_total + i) * 4 + c, regions[i].box[c]);
    }
  }
  return std::vector{Expected::Exactly(boxes), Expected::Exactly(areas), Expected::Exactly(counts)};
}

}  // namespace tensormill::reference
