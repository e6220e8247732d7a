// Matmul a block at a time. The same block always gives the same bits.
#pragma once

#include <cstdint>

#include "kernels/core/job.h"
#include "kernels/cpu/context.h"
#include "kernels/cpu/producer.h"
#include "kernels/cpu/simd/products.h"

namespace tensormill::cpu {

template <>
class Producer<MatmulPlan> {
 public:
  // `plan` must outlive this.
  Producer(const MatmulPlan& plan, const KernelArgs& args, Context& context);

  void Produce(const Block& block, void* out) { Produce(block, out, block.columns); }
  // The rows of `out` start `pitch` elements apart.
  void Produce(const Block& block, void* out, int64_t pitch);

  enum class Method : uint8_t { kOneDnn, kDots, kRows, kPlain };

 private:
  static constexpr int64_t kPackedBytes = 128 << 10;
  static constexpr int64_t kMostSums = 16 << 10;

  // One of the two factors, and how its tiles are given to the method.
  struct Side {
    MatmulPlan::Factor factor;
    bool packs;        // if not, it is read in place
    bool along_depth;  // in the packed copy
    int64_t tile_lines;
    // What `packed` holds. A small factor is asked for again and again.
    const char* source = nullptr;
    int64_t lines = 0;
    int64_t depth = 0;
    alignas(64) char packed[kPackedBytes];
  };

  // Lines of a side.
  struct Part {
    const char* data;
    int64_t lines;
  };

  void Multiply(Part left, Part right, char* out, int64_t pitch);
  void MultiplyTile(Part left, Part right, char* out, int64_t pitch);
  void Apply(const simd::Product& product) const;
  simd::Lines Read(Side& side, Part part, int64_t first, int64_t depth);
  void Write(DType type, const void* sums, int64_t lefts, int64_t rights, char* out, int64_t pitch);

  const MatmulPlan& plan_;
  const char* const a_;
  const char* const b_;
  Context& context_;
  // Whether b is on the left, so that tiles of sums come out transposed.
  bool swapped_;
  Method method_;
  bool joins_runs_;     // in `totals_`
  bool sums_in_place_;  // in the output
  int64_t step_;        // of the depth
  int64_t unpolled_bytes_ = 0;
  Side left_;
  Side right_;
  alignas(64) char staging_[kPackedBytes];
  alignas(64) char sums_[kMostSums * sizeof(double)];
  alignas(64) double totals_[kMostSums];
};

}  // namespace tensormill::cpu
