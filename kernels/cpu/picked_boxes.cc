#include "kernels/cpu/picked_boxes.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/cpu/context.h"

namespace tensormill::cpu {
namespace {

// The grid is laid at this many picks, and anew each time that they have grown by that factor.
constexpr int64_t kFirstGridAt = 256;
constexpr int64_t kGridGrowth = 4;
constexpr int64_t kMostCellsOfABox = 9;
constexpr int kMostBoxesInACell = 32;
// A cell takes about as long as this many boxes of a list do.
constexpr int64_t kBoxesPerCell = 32;

int64_t ListLength(int64_t most) { return RoundUp(most, simd::BoxList::kPadding); }
int64_t MostNodes(int64_t most) {
  return most < kFirstGridAt ? 0 : std::min<int64_t>(4 * most, UINT32_MAX);
}
int HeadBits(int64_t boxes) { return std::bit_width<uint64_t>(2 * boxes); }

}  // namespace

int64_t PickedBoxes::StorageBytes(int64_t most) {
  const int64_t lists = 2 * ListLength(most) * simd::BoxList::kBoxBytes;
  if (most < kFirstGridAt) return lists;
  return RoundUp(lists + MostNodes(most) * int64_t{sizeof(Node)} + (int64_t{4} << HeadBits(most)),
                 64);
}

PickedBoxes::PickedBoxes(int64_t most, float threshold, char* storage)
    : most_(most),
      threshold_(threshold),
      all_(storage, ListLength(most)),
      unplaced_(storage + ListLength(most) * simd::BoxList::kBoxBytes, ListLength(most)),
      nodes_(reinterpret_cast<Node*>(storage + 2 * ListLength(most) * simd::BoxList::kBoxBytes)),
      heads_(reinterpret_cast<uint32_t*>(nodes_ + MostNodes(most))),
      // Under a negative threshold, boxes overlap that do not touch.
      next_grid_at_(threshold < 0 ? INT64_MAX : kFirstGridAt) {}

bool PickedBoxes::Overlap(const Rectangle& box, uint32_t group) const {
  const auto cells = head_bits_ > 0 ? CellsOf(box, all_.count / kBoxesPerCell) : std::nullopt;
  if (!cells) return simd::OverlapsAny(all_, box, group, threshold_);
  for (int64_t y = cells->y0; y <= cells->y1; ++y) {
    for (int64_t x = cells->x0; x <= cells->x1; ++x) {
      for (uint32_t node = Head(x, y, group); node != 0; node = nodes_[node].next) {
        const uint32_t other = nodes_[node].box;
        if (all_.groups[other] == group && box.Overlaps(all_.At(other), threshold_)) return true;
      }
    }
  }
  return unplaced_.count > 0 && simd::OverlapsAny(unplaced_, box, group, threshold_);
}

void PickedBoxes::Add(const Rectangle& box, uint32_t group) {
  all_.Add(box, group);
  if (all_.count == next_grid_at_) return LayGrid();
  if (head_bits_ > 0) Place(all_.count - 1);
}

// Rounding keeps places in order, so boxes that share a point share its cell.
std::optional<PickedBoxes::Cells> PickedBoxes::CellsOf(const Rectangle& box, int64_t most) const {
  constexpr float kFarthest = 0x1p29F;
  const float places[] = {box.x0, box.y0, box.x1, box.y1};
  int64_t numbers[4];
  for (int i = 0; i < 4; ++i) {
    const float place = places[i] * cells_per_unit_[i % 2];
    if (!(std::abs(place) < kFarthest)) return std::nullopt;
    numbers[i] = static_cast<int64_t>(double{place} + kFarthest);
  }
  const Cells cells{numbers[0], numbers[1], numbers[2], numbers[3]};
  return cells.count() <= most ? std::optional(cells) : std::nullopt;
}

uint32_t& PickedBoxes::Head(int64_t x, int64_t y, uint32_t group) const {
  const uint64_t mixed = static_cast<uint64_t>(x) * 0x9E3779B97F4A7C15 +
                         static_cast<uint64_t>(y) * 0xC2B2AE3D27D4EB4F +
                         group * uint64_t{0xD6E8FEB86659FD93};
  return heads_[mixed >> (64 - head_bits_)];
}

// A cell's sides are twice those of a typical box.
void PickedBoxes::LayGrid() {
  constexpr int64_t kSamples = 63;
  for (int axis = 0; axis < 2; ++axis) {
    float sides[kSamples];
    for (int64_t i = 0; i < kSamples; ++i) {
      const int64_t box = i * all_.count / kSamples;
      const float side = all_.corners[2 + axis][box] - all_.corners[axis][box];
      sides[i] = side > 0 ? side : 0;
    }
    std::nth_element(sides, sides + kSamples / 2, sides + kSamples);
    cells_per_unit_[axis] = 0.5F / sides[kSamples / 2];
  }
  next_grid_at_ *= kGridGrowth;
  head_bits_ = HeadBits(std::min(next_grid_at_, most_));
  std::fill_n(heads_, int64_t{1} << head_bits_, 0);
  node_count_ = 1;
  unplaced_.count = 0;
  for (int64_t index = 0; index < all_.count; ++index) Place(index);
}

void PickedBoxes::Place(uint32_t index) {
  const Rectangle box = all_.At(index);
  const uint32_t group = all_.groups[index];
  const std::optional<Cells> cells = CellsOf(box, kMostCellsOfABox);
  if (!cells || node_count_ + cells->count() > MostNodes(most_)) return unplaced_.Add(box, group);
  for (int64_t y = cells->y0; y <= cells->y1; ++y) {
    for (int64_t x = cells->x0; x <= cells->x1; ++x) {
      uint32_t& head = Head(x, y, group);
      int listed = 0;
      for (uint32_t node = head; node != 0; node = nodes_[node].next) ++listed;
      if (listed == kMostBoxesInACell) return unplaced_.Add(box, group);
      nodes_[node_count_] = {index, head};
      head = node_count_++;
    }
  }
}

}  // namespace tensormill::cpu
