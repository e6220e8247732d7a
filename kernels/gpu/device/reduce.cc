// Reduce: picks the cheapest accumulator that keeps the contract.
#include "kernels/gpu/device/consumers.h"
#include "kernels/gpu/device/fold.h"
#include "kernels/gpu/device/kernels.h"
#include "kernels/gpu/device/lazy_fold.h"
#include "kernels/gpu/device/reduce_ops.h"

namespace tensormill::gpu {
namespace {

template <typename Word>
Extreme<Word> ExtremeOf(const ReducePlan& plan, const KernelArgs& args) {
  if (plan.kind == ReduceKind::kAny || plan.kind == ReduceKind::kAll) {
    // Any looks for what is not zero, and all for a zero.
    MatchRange zero{};
    zero.outside = plan.kind == ReduceKind::kAny;
    zero.nan_matches = zero.outside && !plan.skip_nan;
    return {plan, args, Ranking<Word>(plan.input_type, zero)};
  }
  RankingRule rule;
  rule.smallest = plan.kind == ReduceKind::kMin;
  rule.nan_wins = !plan.skip_nan;
  rule.zeros_tie = false;
  return {plan, args, Ranking<Word>(plan.input_type, rule)};
}

bool IsFloat32Enough(const ReducePlan& plan) {
  return IsFloat(plan.input_type) && plan.input_type != DType::kFloat64 &&
         plan.output_type != DType::kFloat64;
}

const char* LaunchSumOrProduct(const ReducePlan& plan, const KernelArgs& args,
                               const FoldInput& input, Launcher& launcher) {
  const bool adds = plan.kind != ReduceKind::kProd;
  if (adds && input.element_bytes == 1) return Fold<1>(ByteSum(plan, args), input, launcher);
  if (!IsFloat(plan.output_type)) {
    return plan.kind == ReduceKind::kSum ? Fold(WrappingSum(plan, args), input, launcher)
                                         : Fold(IntegerFold(plan, args), input, launcher);
  }
  if (plan.kind == ReduceKind::kL2 && plan.input_type == DType::kFloat64) {
    return Fold(DoubleNorm(plan, args), input, launcher);
  }
  const bool counts = plan.kind == ReduceKind::kMean && plan.skip_nan;
  if (adds && IsFloat32Enough(plan) && !counts) {
    const bool may_overflow = plan.kind == ReduceKind::kL2 && plan.input_type != DType::kFloat16;
    return may_overflow ? Fold<4>(FloatNorm(plan, args), input, launcher)
                        : Fold<2, 4>(FloatSum(plan, args), input, launcher);
  }
  return Fold(RealFold(plan, args), input, launcher);
}

}  // namespace

const char* Launch(const ReducePlan& plan, const KernelArgs& args, Launcher& launcher) {
  const FoldInput input(plan, args);
  switch (plan.kind) {
    case ReduceKind::kMin:
    case ReduceKind::kMax:
    case ReduceKind::kAny:
    case ReduceKind::kAll:
      if (input.element_bytes == 8) return Fold(ExtremeOf<uint64_t>(plan, args), input, launcher);
      return Fold<1, 2, 4>(ExtremeOf<uint32_t>(plan, args), input, launcher);
    case ReduceKind::kLogSumExp:
      if (IsFloat32Enough(plan)) {
        return Fold<4>(LogSumExp<float, uint32_t>(plan, args), input, launcher);
      }
      return Fold(LogSumExp<double, uint64_t>(plan, args), input, launcher);
    default:
      return LaunchSumOrProduct(plan, args, input, launcher);
  }
}

template <int kBytes, DType kType>
inline constexpr int kResidentBlocks<FoldRows<FloatSum, kBytes, PackedFormula<kType>>> = 3;
template <int kBytes, DType kType>
inline constexpr int kResidentBlocks<FoldColumns<FloatSum, kBytes, PackedFormula<kType>>> = 3;

template <DType kType>
bool Consume(const ReducePlan& plan, const PackedFormula<kType>& formula, const KernelArgs& args,
             Launcher& launcher) {
  const bool adds = plan.kind == ReduceKind::kSum || plan.kind == ReduceKind::kL1 ||
                    plan.kind == ReduceKind::kSumSquare ||
                    (plan.kind == ReduceKind::kL2 && kType == DType::kFloat16) ||
                    (plan.kind == ReduceKind::kMean && !plan.skip_nan);
  if (!adds || !IsFloat32Enough(plan)) return false;
  constexpr int kBytes = ElementBytes(kType);
  constexpr int kMaxSteps = FloatSum::kMaxSteps - 2 * kChunkBytes / kBytes;  // see CoverRow
  const FoldInput input(plan, args);
  const FoldShape shape = ShapeFold({nullptr, kBytes, input.kept, input.reduced, kMaxSteps, true},
                                    launcher.resident_blocks());
  if (shape.lanes == 1) return false;
  LaunchFold<kBytes>(FloatSum(plan, args), shape, formula, launcher);
  return true;
}

template bool Consume(const ReducePlan&, const PackedFormula<DType::kFloat32>&, const KernelArgs&,
                      Launcher&);
template bool Consume(const ReducePlan&, const PackedFormula<DType::kFloat16>&, const KernelArgs&,
                      Launcher&);

bool Consume(const ReducePlan& plan, const LazyTensor<uint32_t>& lazy, const KernelArgs& args,
             Launcher& launcher) {
  const auto fold = [&](const auto& op) {
    Fold(op, FoldInput(plan, args), lazy, launcher);
    return true;
  };
  switch (plan.kind) {
    case ReduceKind::kMin:
    case ReduceKind::kMax:
    case ReduceKind::kAny:
    case ReduceKind::kAll:
      return fold(ExtremeOf<uint32_t>(plan, args));
    case ReduceKind::kProd:
    case ReduceKind::kLogSumExp:
      return false;
    default:
      if (ElementBytes(plan.input_type) == 1) return fold(ByteSum(plan, args));
      const bool counts = plan.kind == ReduceKind::kMean && plan.skip_nan;
      if (!IsFloat32Enough(plan) || counts) return false;
      return plan.kind == ReduceKind::kL2 ? fold(FloatNorm(plan, args))
                                          : fold(FloatSum(plan, args));
  }
}

}  // namespace tensormill::gpu
