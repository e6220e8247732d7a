// Softmax a block at a time. An element has the same bits whichever block it is asked in.
#pragma once

#include <cstdint>

#include "kernels/core/job.h"
#include "kernels/cpu/context.h"
#include "kernels/cpu/producer.h"
#include "kernels/cpu/simd/softmax.h"
#include "kernels/cpu/tiling.h"

namespace tensormill::cpu {

template <>
class Producer<SoftmaxPlan> {
 public:
  // `plan` must outlive this.
  Producer(const SoftmaxPlan& plan, const KernelArgs& args, Context& context);

  // Needs plan.AlongRows(). The latest row is remembered, so its later pieces cost little.
  void Produce(const Block& block, void* out);

  // For any plan: tiles of its lines that are worked on side by side, and the results of one tile.
  // `out` is where its first result goes, from which the others lie as in the plan's output.
  static Tiling TilesOfLines(const SoftmaxPlan& plan);
  void ProduceLines(const Tile& lines, void* out);

 private:
  static constexpr int64_t kKeptBytes = 256 << 10;
  static constexpr int64_t kStagingBytes = 64 << 10;

  // Where the results at [first, first + count) along some lines go. Strides are in elements.
  struct Destination {
    char* data;
    Strides line_strides;
    int64_t stride;
    int64_t first;
    int64_t count;
  };

  void ProduceWholeRows(const Block& block, char* out);
  void ProduceShortRows(const Block& block, char* out);
  void SideBySide(const Tile& lines, const Destination& destination);

  void MeasureRow(int64_t row);
  void WriteRow(int64_t first, int64_t count, char* out);
  // Elements of the latest row in the compute type: in the input, or else in `kept_`.
  const char* ReadRow(int64_t first, int64_t count);

  const SoftmaxPlan& plan_;
  const char* const input_;
  Context& context_;
  const simd::SoftmaxForm form_;
  const int64_t bytes_;  // of the compute type

  int64_t row_ = -1;
  const char* row_start_ = nullptr;
  simd::RowTotals totals_{};
  const char* row_values_ = nullptr;  // what simd::Normalize reads, unless the row is too long
  alignas(64) char kept_[kKeptBytes];
  alignas(64) char staging_[kStagingBytes];
};

}  // namespace tensormill::cpu
