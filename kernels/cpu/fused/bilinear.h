// The producer of a bilinear resize.
#pragma once

#include <cstdint>

#include "kernels/core/job.h"
#include "kernels/cpu/context.h"
#include "kernels/cpu/producer.h"

namespace tensormill::cpu {

// It keeps pieces of source rows that it has resized along their length, two for each of many
// planes, since a search across channels comes back to each plane for the next row.
template <>
class Producer<BilinearPlan> {
 public:
  Producer(const BilinearPlan& plan, const KernelArgs& args, Context& context);

  void Produce(const Block& block, void* out);

 private:
  static constexpr int64_t kPieceBytes = 4096;
  static constexpr int kPlanes = 96;

  struct Piece {
    int64_t source_row = -1;  // counted through all planes
    int64_t first_column = 0;
    int64_t columns = 0;
  };

  const char* Resized(int slot, const Piece& wanted, int64_t rows_ahead);

  const BilinearPlan& plan_;
  const char* source_;
  const char* taps_;
  const int64_t bytes_;
  Piece pieces_[2 * kPlanes];
  // Rows that lie a power of two apart would compete for the same few sets of the cache.
  alignas(64) char resized_[2 * kPlanes][kPieceBytes + 64];
};

}  // namespace tensormill::cpu
