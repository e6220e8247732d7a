// Writes a fused kernel's formula, value by value.
#pragma once

#include <initializer_list>

#include "absl/status/statusor.h"
#include "kernels/core/job.h"
#include "kernels/plan/builder.h"

namespace tensormill::plan {

// Whether a formula can read a tensor in this order without wasting most of each cache line.
bool SuitsFormula(const Loop<1>& loop);

// Each method returns the number of a value. The last instruction's value is the result.
class FormulaWriter {
 public:
  using Instruction = Formula::Instruction;

  // The kernel starts as a store of `count` elements, with no outputs.
  explicit FormulaWriter(int64_t count);

  int Leaf(Operand start, DType type, const Loop<1>& loop);
  // Broadcasts `value` to `shape`, which it must fit, through a copy if the view does not suit.
  absl::StatusOr<int> Leaf(const Value& value, const Dims& shape, Builder& builder);
  // The caller fills in the producer's plan.
  int Produced(FusedPlan::Producer producer, DType type, Operand first, Operand second);

  int Add(Instruction instruction, DType type);
  int Cast(int value, DType type, CastMode mode = {});
  int Map(MapKind kind, int a, int b, DType compute_type, DType type);

  // False if a limit of Formula has been passed, a leaf does not suit, there are two producers, or
  // there is nothing to compute.
  bool ok() const;
  Kernel& kernel() { return kernel_; }
  // Adds the kernel, which stores its result in `result`.
  void Emit(const Value& result, Builder& builder) const;

 private:
  Formula& formula() { return kernel_.plan.fused.formula; }
  int Fail();

  Kernel kernel_{.kind = KernelKind::kFused};
  bool ok_ = true;
};

}  // namespace tensormill::plan
