#include "kernels/ops/fused/writer.h"

#include <algorithm>
#include <cstdlib>

#include "kernels/core/status_macros.h"
#include "kernels/plan/axes.h"

namespace tensormill::plan {
namespace {

static_assert(FusedPlan::kFirstLeaf + Formula::kMaxLeaves <= kMaxKernelInputs);

bool SameWalk(const Loop<1>& a, const Loop<1>& b) {
  return a.rank == b.rank && std::equal(a.sizes, a.sizes + a.rank, b.sizes) &&
         std::equal(a.strides[0], a.strides[0] + a.rank, b.strides[0]);
}

}  // namespace

bool SuitsFormula(const Loop<1>& loop) {
  const auto is_closer = [inner = std::abs(loop.InnerStride(0))](int64_t stride) {
    return stride != 0 && std::abs(stride) < inner;
  };
  return loop.rank <= Formula::kMaxLeafRank &&
         std::none_of(loop.strides[0], loop.strides[0] + loop.rank, is_closer);
}

FormulaWriter::FormulaWriter(int64_t count) {
  FusedPlan& plan = kernel_.plan.fused;
  plan.outer = count;
  plan.length = plan.inner = 1;
}

bool FormulaWriter::ok() const {
  const FusedPlan& plan = kernel_.plan.fused;
  int kept = 0;
  for (int value = Formula::kProduced; value < plan.formula.result(); ++value) {
    kept += plan.formula.IsKept(value) ? 1 : 0;
  }
  return ok_ && kept <= Formula::kMaxKept &&
         (plan.formula.instruction_count > 0 || plan.producer != FusedPlan::Producer::kNone);
}

int FormulaWriter::Fail() {
  ok_ = false;
  return 0;
}

int FormulaWriter::Leaf(Operand start, DType type, const Loop<1>& loop) {
  Operand* starts = kernel_.in + FusedPlan::kFirstLeaf;
  int& count = formula().leaf_count;
  for (int leaf = 0; leaf < count; ++leaf) {
    if (starts[leaf].buffer == start.buffer && starts[leaf].offset_bytes == start.offset_bytes &&
        formula().types[leaf] == type && SameWalk(formula().leaves[leaf], loop)) {
      return leaf;
    }
  }
  if (count == Formula::kMaxLeaves || !SuitsFormula(loop)) return Fail();
  starts[count] = start;
  formula().types[count] = type;
  formula().leaves[count] = loop;
  return count++;
}

absl::StatusOr<int> FormulaWriter::Leaf(const Value& value, const Dims& shape, Builder& builder) {
  const auto broadcast = [&](const Value& x) {
    return Value{{x.dtype(), shape}, *BroadcastStrides(x.shape(), x.strides, shape), x.start};
  };
  const auto loop_of = [&](const Value& x) { return MergeAxes(Zip(shape, x.strides)); };
  Value view = broadcast(value);
  if (!SuitsFormula(loop_of(view))) {
    TM_ASSIGN_OR_RETURN(view, builder.Dense(value, value.dtype()));
    view = broadcast(view);
  }
  if (!SuitsFormula(loop_of(view))) {
    TM_ASSIGN_OR_RETURN(view, builder.Copy(view, view.dtype()));
  }
  return Leaf(view.start, view.dtype(), loop_of(view));
}

int FormulaWriter::Produced(FusedPlan::Producer producer, DType type, Operand first,
                            Operand second) {
  if (kernel_.plan.fused.producer != FusedPlan::Producer::kNone) return Fail();
  kernel_.plan.fused.producer = producer;
  kernel_.in[0] = first;
  kernel_.in[1] = second;
  formula().types[Formula::kProduced] = type;
  return Formula::kProduced;
}

int FormulaWriter::Add(Instruction instruction, DType type) {
  int& count = formula().instruction_count;
  if (count == Formula::kMaxInstructions) return Fail();
  formula().instructions[count] = instruction;
  formula().types[Formula::kFirstResult + count] = type;
  return Formula::kFirstResult + count++;
}

int FormulaWriter::Cast(int value, DType type, CastMode mode) {
  if (formula().types[value] == type) return value;
  return Add(
      {.kind = Instruction::Kind::kCast, .operands = {static_cast<uint8_t>(value)}, .cast = mode},
      type);
}

int FormulaWriter::Map(MapKind kind, int a, int b, DType compute_type, DType type) {
  return Add({.kind = Instruction::Kind::kMap,
              .operands = {static_cast<uint8_t>(a), static_cast<uint8_t>(b)},
              .compute_type = compute_type,
              .map = kind},
             type);
}

void FormulaWriter::Emit(const Value& result, Builder& builder) const {
  builder.Emit(KernelKind::kFused, {}, {});
  Kernel& emitted = builder.draft().program.kernels.back();
  emitted = kernel_;
  emitted.out[0] = result.start;
}

}  // namespace tensormill::plan
