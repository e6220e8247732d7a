// Reduce: picks a fold for the kind and types, and turns its states into results.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/core/wide_integer.h"
#include "kernels/cpu/exact_folds.h"
#include "kernels/cpu/fused/consumers.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/simd/arithmetic.h"
#include "kernels/cpu/simd/cast.h"
#include "kernels/cpu/sweep.h"
#include "kernels/cpu/tile_io.h"

namespace tensormill::cpu {
namespace {

using enum ReduceKind;
using simd::States;
using simd::Total;

// What a fold's states are.
enum class Method : uint8_t {
  kKeys,
  kDoubles,
  kIntegers,     // that wrap as the result does, or cannot overflow
  kWideSums,     // Int128
  kWideSquares,  // UInt128
  kLongSquares,  // long double
};

struct Reduction {
  Method method;
  simd::Fold fold;
};

Total TotalOf(const ReducePlan& plan) {
  switch (plan.kind) {
    case kProd:
      return Total::kProduct;
    case kL1:
      return Total::kAbsoluteSum;
    case kL2:
    case kSumSquare:
      return Total::kSquares;
    case kLogSumExp:
      return Total::kExponentials;
    default:
      return plan.kind == kMean && plan.skip_nan ? Total::kSumAndCount : Total::kSum;
  }
}

// Whether an integer total is sure to stay below 2^52, where doubles divide and take roots exactly
// enough to be truncated.
bool StaysSmall(const ReducePlan& plan, Total total) {
  if (total == Total::kProduct) return false;
  const int bits = 8 * ElementBytes(plan.input_type) * (total == Total::kSquares ? 2 : 1);
  return bits < 52 && plan.reduced.Count() < int64_t{1} << (52 - bits);
}

Reduction Choose(const ReducePlan& plan) {
  const DType input = plan.input_type;
  if (plan.kind == kMin || plan.kind == kMax) {
    const simd::KeyRule keys = simd::Ranking(input, plan.kind == kMin, !plan.skip_nan);
    return {Method::kKeys, simd::LargestKeyFold(keys)};
  }
  if (plan.kind == kAny || plan.kind == kAll) {
    // Looks for the largest or the smallest magnitude. A NaN decides nothing but "any".
    simd::KeyRule keys =
        simd::Ranking(input, plan.kind == kAll, plan.kind == kAny && !plan.skip_nan);
    keys.absolute = true;
    return {Method::kKeys, simd::LargestKeyFold(keys)};
  }

  const Total total = TotalOf(plan);
  if (!IsFloat(input)) {
    const bool small = StaysSmall(plan, total);
    if (small || !IsFloat(plan.output_type)) {
      if (!small && plan.kind == kMean) return {Method::kWideSums, WideSumFold(input)};
      if (!small && plan.kind == kL2) return {Method::kWideSquares, WideSquaresFold(input)};
      const std::optional<simd::Fold> fold =
          simd::IntegerFold(total, input, small ? 8 : ElementBytes(plan.output_type));
      return {Method::kIntegers,
              fold.value_or(plan.kind == kProd ? WrappingProductFold() : WrappingSquaresFold())};
    }
  }
  if (plan.kind == kL2 && input == DType::kFloat64) {
    return {Method::kLongSquares, LongSquaresFold(plan.skip_nan)};
  }
  const bool precise = !HoldsExactly(DType::kFloat32, input) || plan.output_type == DType::kFloat64;
  return {Method::kDoubles, simd::FloatFold(total, input, precise, plan.skip_nan)};
}

Sweep SweepOf(const ReducePlan& plan, const Reduction& reduction, const FusedPlan* fused,
              int threads) {
  // For any and all, a bool's byte serves as it is.
  const DType input = reduction.method == Method::kKeys ? reduction.fold.type : plan.input_type;
  return {plan.kept, plan.reduced, input, reduction.fold, fused, threads};
}

// Replaces 16-byte states by the 8-byte results of `finish`.
template <typename State, typename Function>
void Narrow(States states, int64_t count, const Function& finish) {
  for (int64_t i = 0; i < count; ++i) {
    const auto result = finish(states.As<State>()[i]);
    std::memcpy(states.planes[0] + i * sizeof(result), &result, sizeof(result));
  }
}

// The functions below leave their results in the first plane, and return the results' type.

DType FinishKeys(const ReducePlan& plan, const simd::Fold& fold, States states, int64_t count) {
  const simd::KeyRule& rule = fold.keys;
  if (!rule.absolute) {
    simd::RestoreElements(rule, states.planes[0], count);
    return plan.input_type;
  }
  // "Any" holds if the best key is above zero's, and "all" if it is below.
  const DType type = simd::KeyType(rule.type);
  alignas(8) const char nothing[simd::kMaxVectorBytes] = {};
  alignas(8) char zero[8];
  fold.rows(fold, {nothing, 1, 1, 0}, 0, {{zero, nullptr}});
  alignas(64) char zeros[simd::kMaxFoldStates * sizeof(zero)];
  alignas(64) char answers[simd::kMaxFoldStates];
  Box fill(ElementBytes(type));
  fill.Add(count, 0, 1);
  fill.Copy(zero, zeros);
  simd::Map(plan.kind == kAny ? MapKind::kGreater : MapKind::kLess, type, states.planes[0], zeros,
            answers, count);
  std::memcpy(states.planes[0], answers, count);
  return DType::kBool;
}

DType FinishDoubles(const ReducePlan& plan, States states, int64_t count) {
  auto* totals = states.As<double>();
  const auto* seconds = states.As<double>(1);
  if (plan.kind == kMean && plan.skip_nan) {
    simd::Map(MapKind::kDivide, DType::kFloat64, totals, seconds, totals, count);
  } else if (plan.kind == kMean) {
    const auto divisor = static_cast<double>(plan.reduced.Count());
    const double shift = -0.0;
    simd::Scale(ReorderPlan::Arithmetic::kDivide, DType::kFloat64, totals, {&divisor, &shift, true},
                totals, count);
  } else if (plan.kind == kL2) {
    simd::SquareRoots(totals, count);
  } else if (plan.kind == kLogSum) {
    for (int64_t i = 0; i < count; ++i) totals[i] = std::log(totals[i]);
  } else if (plan.kind == kLogSumExp) {
    for (int64_t i = 0; i < count; ++i) totals[i] += std::log(seconds[i]);
  }
  return DType::kFloat64;
}

DType Finish(const ReducePlan& plan, const Reduction& reduction, States states, int64_t count) {
  auto* bits = states.As<uint64_t>();
  switch (reduction.method) {
    case Method::kKeys:
      return FinishKeys(plan, reduction.fold, states, count);
    case Method::kIntegers:
      if (plan.kind != kMean && plan.kind != kL2) return DType::kInt64;
      simd::Cast(DType::kInt64, bits, DType::kFloat64, bits, count);
      return FinishDoubles(plan, states, count);
    case Method::kDoubles:
      return FinishDoubles(plan, states, count);
    case Method::kWideSums:
      Narrow<Int128>(states, count,
                     [n = plan.reduced.Count()](Int128 sum) { return TruncatedMeanBits(sum, n); });
      return DType::kUInt64;
    case Method::kWideSquares:
      Narrow<UInt128>(states, count, [most = IntegerMax(plan.output_type)](UInt128 sum) {
        return std::min(FloorSqrt(sum), most);
      });
      return DType::kUInt64;
    case Method::kLongSquares:
      Narrow<long double>(states, count,
                          [](long double sum) { return static_cast<double>(std::sqrt(sum)); });
      return DType::kFloat64;
  }
  __builtin_unreachable();
}

}  // namespace

int64_t WorkspaceBytes(const ReducePlan& plan, int threads) {
  return WorkspaceBytes(plan, nullptr, threads);
}

const char* Run(const ReducePlan& plan, const KernelArgs& args, Context& context) {
  return Run(plan, nullptr, args, context);
}

int64_t WorkspaceBytes(const ReducePlan& plan, const FusedPlan* fused, int threads) {
  return SweepOf(plan, Choose(plan), fused, threads).WorkspaceBytes();
}

const char* Run(const ReducePlan& plan, const FusedPlan* fused, const KernelArgs& args,
                Context& context) {
  const Reduction reduction = Choose(plan);
  const Sweep sweep = SweepOf(plan, reduction, fused, context.threads());
  sweep.Run(args, context, [&](const Tile& kept, States states, LazyTensor* /*lazy*/) {
    const DType type = Finish(plan, reduction, states, kept.count);
    TileWriter(args.out[0], plan.output_type, plan.kept.strides[ReducePlan::kOutput])
        .Write(kept, type, states.planes[0]);
  });
  return sweep.by_columns() ? "simd.reduce_columns" : "simd.reduce_rows";
}

}  // namespace tensormill::cpu
