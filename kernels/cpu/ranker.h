// Ranks rows for TopK, on keys, on one thread.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "kernels/core/job.h"
#include "kernels/cpu/context.h"
#include "kernels/cpu/fused/lazy_tensor.h"
#include "kernels/cpu/simd/keys.h"
#include "kernels/cpu/simd/select.h"
#include "kernels/cpu/tiling.h"

namespace tensormill::cpu {

// How a TopK is shared out.
struct RankingLayout {
  static constexpr int64_t kMaxGroup = 64;

  bool wide;  // whether keys take 64 bits
  bool side_by_side;
  bool sorts = false;  // all threads sort all of one row's candidates
  int64_t group = 1;   // rows that are computed together, and so are filtered together
  int64_t block = simd::Selector::kBlock;
  int64_t parts = 1;            // of each row
  int64_t candidate_bytes = 0;  // for one part of one row
  int64_t storages = 0;         // of candidates, in the workspace
};

// It holds its buffers, so it lives on its thread's stack.
class Ranker {
 public:
  static constexpr int64_t kTileKeys = 8192;

  // If `lazy` is not null, it is the input.
  Ranker(const TopKPlan& plan, LazyTensor* lazy, const KernelArgs& args,
         const RankingLayout& layout, Context& context);

  // By insertion, a row in each lane.
  void RankSideBySide(const Tile& rows);
  // Rows [begin, end), with `storage` for the candidates of one group.
  void RankRows(int64_t begin, int64_t end, char* storage);
  // Leaves the best k of a part of each row of a group in that row's and that part's storage.
  void RankPart(int64_t first_row, int64_t part, char* storages);
  void JoinParts(int64_t row, char* storages);
  // Makes a candidate of each of the row's positions [begin, end), in those places of `storage`.
  void List(int64_t row, int64_t begin, int64_t end, char* storage);
  // Sorts the candidates in places [begin, end), which are to have those ranks, and writes them.
  void SortAndWrite(int64_t row, int64_t begin, int64_t end, char* storage);

 private:
  const char* Input(int64_t offset) const;
  const char* Row(int64_t row) const;
  simd::Selector MakeSelector(void* storage) const;
  const void* Keys(const void* elements, int64_t count);
  void OfferBlock(const void* elements, int64_t count, int64_t first, simd::Selector& selector);
  bool ForBlocks(int64_t begin, int64_t end, int64_t size,
                 absl::FunctionRef<void(int64_t first, int64_t count)> body) const;
  bool Offer(const char* data, int64_t stride, int64_t begin, int64_t end,
             simd::Selector& selector);
  void FilterLazily(int64_t first_row, int64_t begin, int64_t end, char* storage, int64_t pitch,
                    absl::FunctionRef<void(int64_t row, simd::Selector&)> finish);
  void Write(int64_t row, simd::Selector& selector) { Write(row, selector, 0, plan_.k); }
  void Write(int64_t row, simd::Selector& selector, int64_t first_rank, int64_t ranks);

  const TopKPlan& plan_;
  const KernelArgs& args_;
  const RankingLayout& layout_;
  Context& context_;
  const int bytes_;
  const simd::KeyRule rule_;
  LazyTensor* const lazy_;
  alignas(64) char packed_[kTileKeys * 8];
  alignas(64) char narrow_[kTileKeys * 4 + 64];
  alignas(64) char keys_[kTileKeys * 8];
};

}  // namespace tensormill::cpu
