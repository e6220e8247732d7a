#include "kernels/gpu/device/steps.h"

#include "kernels/gpu/device/walk.h"

namespace tensormill::gpu {
namespace {

Domain InstructionDomain(const Formula& formula, int index) {
  using Kind = Formula::Instruction::Kind;
  const Formula::Instruction& instruction = formula.instructions[index];
  const DType a = formula.types[instruction.operands[0]];
  const DType result = formula.types[Formula::kFirstResult + index];
  const auto fits = [](DType t) { return t == DType::kInt32 || HoldsExactly(DType::kFloat32, t); };
  if (instruction.kind == Kind::kWhere) return Domain::kInt32;
  if (instruction.kind == Kind::kCast) {
    if (!IsFloat(a) && IsInteger(result) && !instruction.cast.saturate) return Domain::kInt32;
    // Only large int32s round on their way into a float, and only bfloat16 would round them again.
    const bool once = a != DType::kInt32 || result != DType::kBFloat16;
    return fits(a) && fits(result) && once ? Domain::kFloat32 : Domain::kWide;
  }
  if (instruction.compute_type == DType::kFloat32)
    return fits(result) ? Domain::kFloat32 : Domain::kWide;
  if (instruction.kind == Kind::kUnary || instruction.map == MapKind::kPow) return Domain::kWide;
  return DomainOf(instruction.map, a, formula.types[instruction.operands[1]],
                  instruction.compute_type, result);
}

bool IsByNumber(const Formula& formula, const Steps::Step& step) {
  if (step.kind != Steps::Step::Kind::kMap || step.domain != Domain::kFloat32) return false;
  if (step.map == MapKind::kDivide || step.map == MapKind::kPow) return false;
  if (step.operands[0] != Steps::kLatest || step.operands[1] >= Formula::kMaxLeaves) return false;
  return Walk(formula.leaves[step.operands[1]], 0).IsConstant() &&
         step.types[0] == DType::kFloat32 && step.types[1] == DType::kFloat32 &&
         (step.result_type == DType::kFloat32 || step.gives_flag) && step.slot == Steps::kNoSlot;
}

}  // namespace

bool IsNarrow(const Formula& formula) {
  for (const DType type : formula.types) {
    if (ElementBytes(type) == 8) return false;
  }
  for (int i = 0; i < formula.instruction_count; ++i) {
    if (InstructionDomain(formula, i) == Domain::kWide) return false;
  }
  return true;
}

Steps::Steps(const Formula& formula, bool computed) : count(formula.instruction_count), list{} {
  uint8_t slots[Formula::kMaxValues] = {};
  for (int value = Formula::kProduced, used = 0; value < Formula::kMaxValues; ++value) {
    slots[value] = formula.IsKept(value) ? used++ : kNoSlot;
  }
  produced_slot = slots[Formula::kProduced];

  for (int i = 0; i < count; ++i) {
    const Formula::Instruction& instruction = formula.instructions[i];
    Step& step = list[i] = {instruction, InstructionDomain(formula, i)};
    step.result_type = formula.types[Formula::kFirstResult + i];
    step.slot = slots[Formula::kFirstResult + i];
    step.gives_flag =
        step.kind == Step::Kind::kMap && IsComparison(step.map) && !IsFloat(step.result_type);
    step.types[1] = DType::kFloat32;
    for (int operand = 0; operand < instruction.arity(); ++operand) {
      const int value = instruction.operands[operand];
      const bool in_memory = value < (computed ? Formula::kProduced : Formula::kFirstResult);
      const bool latest = !in_memory && value == Formula::kFirstResult + i - 1;
      step.operands[operand] = latest ? kLatest : in_memory ? value : kFirstSlot + slots[value];
      if (operand < 2) step.types[operand] = formula.types[value];
    }
    step.by_number = IsByNumber(formula, step);
  }
}

}  // namespace tensormill::gpu
