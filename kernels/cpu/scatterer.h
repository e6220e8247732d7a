// How a Scatter is shared out, and what one thread does of it.
#pragma once

#include <cstdint>

#include "kernels/core/job.h"
#include "kernels/cpu/context.h"
#include "kernels/cpu/simd/combine.h"
#include "kernels/cpu/simd/slots.h"

namespace tensormill::cpu {

struct IndexRange {
  static IndexRange Part(int64_t count, int64_t parts, int64_t index) {
    return {PartBegin(count, parts, index), PartBegin(count, parts, index + 1)};
  }
  int64_t size() const { return end - begin; }

  int64_t begin;
  int64_t end;
};

// Whether a table with an entry for each row costs little next to the updates.
inline bool IsWorthCounting(const ScatterPlan& plan) { return plan.count >= plan.rows / 16; }

struct ScatterLayout {
  // A thread deals its updates of a hot row out to this many, so that one need not wait for
  // another.
  static constexpr int64_t kSpareRows = 8;

  ScatterLayout(const ScatterPlan& plan, int threads);

  int64_t shares() const { return row_shares * column_shares; }

  int64_t elements;
  DType type;  // that is combined
  bool widened;
  bool sorted;
  int64_t data_bytes;  // in `type`
  int64_t work_bytes;
  int64_t copies = 1;  // the data itself is the first
  int64_t row_shares;
  int64_t column_shares = 1;
  int64_t spare_bytes = 0;  // for each share's spare rows, if a row may be hot
};

// It holds its buffers, so it lives on its thread's stack.
class Scatterer {
 public:
  static constexpr int64_t kBatch = 2048;
  static constexpr int64_t kPollBytes = 1 << 20;

  // Updates, with the slot of the first.
  struct Located {
    IndexRange updates;
    const void* slots;
    const char* upcoming = nullptr;  // 8 bytes for each are fetched from here meanwhile
  };

  Scatterer(const ScatterPlan& plan, const KernelArgs& args, const ScatterLayout& layout,
            Context& context);

  // Applies the updates that fall in `rows`, but not in row `hot`.
  void Apply(const Located& located, IndexRange rows, IndexRange columns, char* data,
             int64_t hot = -1);
  // Applies those that fall in row `hot` to the spare rows.
  void ApplyToSpares(const Located& located, int64_t hot, char* spares);
  // Applies the updates listed in `order`, which all have one slot.
  void ApplyToOneRow(int64_t slot, const int64_t* order, int64_t count);

 private:
  template <typename Body>
  void ForEachBatch(const Located& located, IndexRange columns, const Body& body);
  void Pick(const void* slots, IndexRange rows, int64_t except, simd::Updates& batch);
  void ApplyToFloats(char* place, IndexRange columns, const int64_t* order, int64_t count);
  void AverageIntegers(char* place, IndexRange columns, const int64_t* order, int64_t count);
  bool ShouldStopAfter(int64_t updates, IndexRange columns);
  simd::Updates UpdatesAt(int64_t first, int64_t count, IndexRange columns) const;
  void Combine(const simd::Updates& batch, char* data);
  void CombineWidened(const simd::Updates& batch, char* data);

  const ScatterPlan& plan_;
  const KernelArgs& args_;
  const ScatterLayout& layout_;
  Context& context_;
  const simd::Combine combine_;
  int64_t unpolled_bytes_ = 0;
  alignas(64) uint32_t rows_[kBatch + simd::kPickSlack];
  alignas(64) uint32_t picks_[kBatch + simd::kPickSlack];
};

}  // namespace tensormill::cpu
