// The boxes that Nms has picked in one image.
//
// A candidate is compared with a few by vector instructions. With more, a pick is listed in each
// cell of a grid that it touches, and a candidate meets only those in its own cells. A box that is
// too large for that, or whose cell is crowded, stays in a list that every candidate meets.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/core/detection.h"
#include "kernels/cpu/simd/overlap.h"

namespace tensormill::cpu {

class PickedBoxes {
 public:
  static int64_t StorageBytes(int64_t most);

  // For up to `most` boxes. `storage` is aligned to 64.
  PickedBoxes(int64_t most, float threshold, char* storage);

  // Boxes overlap only those of their own group.
  bool Overlap(const Rectangle& box, uint32_t group) const;
  void Add(const Rectangle& box, uint32_t group);

 private:
  struct Node {
    uint32_t box;
    uint32_t next;  // or 0, which is no node
  };
  // The first and the last on each axis.
  struct Cells {
    int64_t count() const { return (x1 - x0 + 1) * (y1 - y0 + 1); }

    int64_t x0;
    int64_t y0;
    int64_t x1;
    int64_t y1;
  };

  std::optional<Cells> CellsOf(const Rectangle& box, int64_t most) const;
  uint32_t& Head(int64_t x, int64_t y, uint32_t group) const;
  void LayGrid();
  void Place(uint32_t index);

  const int64_t most_;
  const float threshold_;
  simd::BoxList all_;
  simd::BoxList unplaced_;
  Node* nodes_;
  uint32_t* heads_;
  int64_t node_count_ = 0;
  int head_bits_ = 0;  // none until there is a grid
  int64_t next_grid_at_;
  float cells_per_unit_[2] = {};
};

}  // namespace tensormill::cpu
