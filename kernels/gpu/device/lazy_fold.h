// The folds of fold.h over a LazyTensor, and one more form that suits only such an input.
#pragma once

#include <cstdint>

#include "kernels/gpu/device/fold.h"
#include "kernels/gpu/device/lazy_tensor.h"
#include "kernels/gpu/device/runs.h"

namespace tensormill::gpu {

// For a lazy tensor (outer, length, inner) with outputs enough to fill the device. A thread takes a
// run of outputs whole, so that its elements are neighbours, as a resize likes them. With no
// steps to interpret, it has a kernel of its own, whose accumulators stay in registers.
template <typename Op, bool kOnlyResizes>
struct FoldRuns {
  static constexpr int kCount = 8;

  TM_DEVICE void operator()(int64_t block) const {
    const Runs::Run run = runs.OfThread(block);
    const int64_t output = run.group * runs.span() + run.first;
    int64_t outer = output;
    int64_t position = inner.Split(outer);
    position += outer * series.times * inner.value();
    typename Op::Lane lanes[kCount];
    TM_UNROLL
    for (int i = 0; i < kCount; ++i) lanes[i] = op.Start();
    const auto add = [&](int step, typename Op::Word(&words)[kCount]) {
      typename Op::Term terms[kCount];
      op.template Prepare<0>(words, terms);
      TM_UNROLL
      for (int i = 0; i < kCount; ++i) op.Add(lanes[i], terms[i], step);
    };
    if constexpr (kOnlyResizes) {
      lazy.SweepResized<kCount>(position, run.valid, series, add);
    } else {
      lazy.Sweep<kCount>(position, runs.step(), run.valid, series, add);
    }
    TM_NO_UNROLL
    for (int done = 0; run.valid(done); ++done) {
      op.Finish(op.Close(lanes[0], 0, 1), output + done * runs.step());
      TM_UNROLL
      for (int i = 0; i + 1 < kCount; ++i) lanes[i] = lanes[i + 1];
    }
  }

  Op op;
  LazyTensor<uint32_t> lazy;
  Runs runs;
  Divisor inner;
  LazyTensor<uint32_t>::Series series;
};

template <typename Op>
inline constexpr int kResidentBlocks<FoldRuns<Op, false>> = 3;

// `input` has only the loops. Its reduced one has one axis.
template <typename Op>
void Fold(const Op& op, const FoldInput& input, const LazyTensor<uint32_t>& lazy,
          Launcher& launcher) {
  const int64_t inner = input.reduced.InnerStride(0);
  const int64_t length = input.reduced.Count();
  const Runs runs = lazy.Deal(input.kept.Count() / inner, inner, FoldRuns<Op, false>::kCount);
  if (inner >= 4 * kBlockThreads && length <= Op::kMaxSteps &&
      runs.blocks() >= launcher.resident_blocks() / 4) {
    const auto series = lazy.Repeat(length, inner);
    if (!lazy.OnlyResizes(series)) {
      return LaunchBlocks(launcher, runs.blocks(),
                          FoldRuns<Op, false>{op, lazy, runs, Divisor(inner), series});
    }
    return LaunchBlocks(launcher, runs.blocks(),
                        FoldRuns<Op, true>{op, lazy, runs, Divisor(inner), series});
  }
  const FoldProblem problem{nullptr,       input.element_bytes, input.kept,
                            input.reduced, Op::kMaxSteps,       false};
  LaunchFold<0>(op, ShapeFold(problem, launcher.resident_blocks()), lazy, launcher);
}

}  // namespace tensormill::gpu
