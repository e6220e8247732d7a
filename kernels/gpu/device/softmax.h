// Softmax as the first part of a fused kernel.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/core/job.h"
#include "kernels/gpu/device/launcher.h"
#include "kernels/gpu/device/stored_tensor.h"

namespace tensormill::gpu {

// Queues the work that writes those rows of the result densely to `out`, with the bits that they
// have in the whole. Needs plan.AlongRows().
void LaunchRows(const SoftmaxPlan& plan, const KernelArgs& args, int64_t first_row, int64_t rows,
                void* out, Launcher& launcher);

// What turns a row's elements into its results.
struct alignas(8) RowFactors {
  float peak;
  float factor;  // a scale, or in the log form a shift
};

// Results that are computed where they are needed, with the bits that LaunchRows gives.
class LazySoftmax {
 public:
  static bool Serves(const SoftmaxPlan& plan) {
    return plan.input_type == DType::kFloat32 && plan.output_type == DType::kFloat32 &&
           plan.input_stride == 1 && plan.lines.rank == 1;
  }

  LazySoftmax() = default;
  // Queues the pass that measures the rows.
  LazySoftmax(const SoftmaxPlan& plan, const KernelArgs& args, Launcher& launcher);

  // The bits of the results at positions `first`, `first + step` and so on, which are in one row.
  template <int kCount>
  TM_DEVICE void Load(int64_t first, int64_t step, FirstFew valid,
                      uint32_t (&words)[kCount]) const {
    const int64_t column = length_.Split(first);
    const RowFactors row = factors_[first];
    const StoredTensor input{reinterpret_cast<const char*>(input_), sizeof(float)};
    input.Load(first * row_stride_ + column, step, valid, words);
    const auto each = [&](auto result) {
      TM_UNROLL
      for (int i = 0; i < kCount; ++i)
        words[i] = BitCast<uint32_t>(result(BitCast<float>(words[i]) - row.peak));
    };
    if (log_) return each([&](float below) { return below + row.factor; });
    each([&](float below) { return std::exp(below) * row.factor; });
  }

 private:
  const float* input_;
  RowFactors* factors_;
  Divisor length_;
  int64_t row_stride_;
  bool log_;
};

}  // namespace tensormill::gpu
