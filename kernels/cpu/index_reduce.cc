// IndexReduce: every kind is a search for the largest key. Positions then become indices, and
// values are read back from the input.
#include <algorithm>
#include <cstring>

#include "kernels/core/convert.h"
#include "kernels/cpu/fused/consumers.h"
#include "kernels/cpu/fused/lazy_tensor.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/simd/cast.h"
#include "kernels/cpu/sweep.h"
#include "kernels/cpu/tile_io.h"

namespace tensormill::cpu {
namespace {

using enum IndexReduceKind;
using enum IndexReducePlan::Tensor;

// The key of the element nearest to `bound` that is not outside it. `inward` is +1 or -1.
int64_t BoundKey(const simd::KeyRule& rule, MatchRange::Bound bound, int inward) {
  alignas(8) char element[8];
  int step = 0;
  if (IsFloat(rule.type)) {
    StoreAs(rule.type, element, 0, bound.real);
    const auto rounded = LoadAs<double>(rule.type, element, 0);
    if (inward > 0 ? rounded < bound.real : rounded > bound.real) step = inward;
  } else {
    StoreBits(ElementBytes(rule.type), element, 0, BitCast<uint64_t>(bound));
  }
  alignas(8) char key[8];
  simd::MakeKeys(rule, element, key, 1);
  int64_t wide = 0;
  simd::Cast(simd::KeyType(rule.type), key, DType::kInt64, &wide, 1);
  return wide + step;
}

simd::KeyRule MatchRule(DType type, const MatchRange& match) {
  simd::KeyRule rule = simd::Ranking(type, false, true);
  rule.low = BoundKey(rule, match.low, 1);
  rule.high = BoundKey(rule, match.high, -1);
  rule.matches = true;
  rule.outside = match.outside;
  if (IsFloat(type) && match.nan_matches != match.outside) {  // NaN must fall inside the range
    if (rule.low > rule.high) rule.low = rule.high = rule.nan_key;
    rule.nan_key = rule.low;
  }
  return rule;
}

simd::Fold FoldOf(const IndexReducePlan& plan) {
  if (IsMatch(plan.kind)) {
    return simd::LargestKeyPositionFold(MatchRule(plan.input_type, plan.match),
                                        plan.kind == kLastMatch);
  }
  simd::KeyRule rule =
      simd::Ranking(plan.input_type, plan.kind == kMin || plan.kind == kAbsMin, !plan.skip_nan);
  rule.absolute = plan.kind == kAbsMax || plan.kind == kAbsMin;
  return simd::LargestKeyPositionFold(rule, plan.last_tie);
}

// Adds what `loop` gives at each position.
void AddOffsets(const Loop<1>& loop, const int64_t* positions, int64_t count, int64_t* offsets) {
  if (loop.rank > 1) {
    for (int64_t i = 0; i < count; ++i) offsets[i] += loop.Offset(0, positions[i]);
    return;
  }
  const int64_t stride = loop.InnerStride(0);
  for (int64_t i = 0; i < count; ++i) offsets[i] += positions[i] * stride;
}

void Finish(const IndexReducePlan& plan, const KernelArgs& args, const Tile& kept,
            simd::States states, LazyTensor* lazy) {
  const int64_t count = kept.count;
  const int bytes = ElementBytes(plan.input_type);
  auto* positions = states.As<int64_t>(1);
  // A miss is the only negative key of a match, so its sign, widened, masks the results.
  alignas(64) int64_t keys[simd::kMaxFoldStates];
  if (IsMatch(plan.kind) || (lazy != nullptr && args.out[1] != nullptr)) {
    simd::Cast(simd::KeyType(plan.input_type), states.planes[0], DType::kInt64, keys, count);
  }

  alignas(64) int64_t offsets[simd::kMaxFoldStates];
  if (args.out[1] != nullptr) {
    const Strides strides = plan.kept.strides[kInput];
    kept.ListOffsets(strides, offsets);
    AddOffsets(plan.reduced, positions, count, offsets);
    char* values = states.planes[0];
    const int64_t first = kept.Offset(strides);
    if (lazy != nullptr) {
      for (int64_t i = 0; i < count; ++i) offsets[i] += first;
      lazy->Recall(offsets, keys, FoldOf(plan).keys, count, values);
    } else {
      simd::GatherRuns(static_cast<const char*>(args.in[0]) + first * bytes,
                       {offsets, DType::kInt64, count, bytes}, bytes, values, bytes);
    }
    for (int64_t i = 0; IsMatch(plan.kind) && i < count; ++i) {
      if (keys[i] < 0) StoreBits(bytes, values, i, 0);
    }
    TileWriter(args.out[1], plan.input_type, plan.kept.strides[kOutput])
        .Write(kept, plan.input_type, values);
  }
  if (args.out[0] == nullptr) return;

  const Strides labels = plan.kept.strides[kLabel];
  int64_t* indices = positions;
  if (plan.label.rank > 1 || plan.label.InnerStride(0) != 1 ||
      std::any_of(labels, labels + kept.rank, [](int64_t label) { return label != 0; })) {
    indices = offsets;
    kept.ListOffsets(labels, indices);
    AddOffsets(plan.label, positions, count, indices);
    const int64_t first = kept.Offset(labels);
    for (int64_t i = 0; i < count; ++i) indices[i] += first;
  }
  for (int64_t i = 0; IsMatch(plan.kind) && i < count; ++i) indices[i] |= keys[i] >> 63;
  TileWriter(args.out[0], plan.index_type, plan.kept.strides[kOutput])
      .Write(kept, DType::kInt64, indices);
}

}  // namespace

int64_t WorkspaceBytes(const IndexReducePlan& plan, int threads) {
  return WorkspaceBytes(plan, nullptr, threads);
}

const char* Run(const IndexReducePlan& plan, const KernelArgs& args, Context& context) {
  return Run(plan, nullptr, args, context);
}

int64_t WorkspaceBytes(const IndexReducePlan& plan, const FusedPlan* fused, int threads) {
  return Sweep(plan.kept, plan.reduced, plan.input_type, FoldOf(plan), fused, threads)
      .WorkspaceBytes();
}

const char* Run(const IndexReducePlan& plan, const FusedPlan* fused, const KernelArgs& args,
                Context& context) {
  const Sweep sweep(plan.kept, plan.reduced, plan.input_type, FoldOf(plan), fused,
                    context.threads());
  sweep.Run(args, context, [&](const Tile& kept, simd::States states, LazyTensor* lazy) {
    Finish(plan, args, kept, states, lazy);
  });
  return sweep.by_columns() ? "simd.search_columns" : "simd.search_rows";
}

}  // namespace tensormill::cpu
