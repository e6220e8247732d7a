#include "kernels/gpu/device/steps.h"

#include <utility>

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
    for (int operand = 0; operand < 3; ++operand) {
      // An operand that is not needed costs least as the latest value.
      const int value = operand < instruction.arity() ? instruction.operands[operand] : -1;
      const bool in_memory = value < (computed ? Formula::kProduced : Formula::kFirstResult);
      const bool latest = value < 0 || (!in_memory && value == Formula::kFirstResult + i - 1);
      step.operands[operand] = latest ? kLatest : in_memory ? value : kFirstSlot + slots[value];
      if (value >= 0) step.types[operand] = formula.types[value];
    }
    if (step.kind == Step::Kind::kMap &&
        (step.map == MapKind::kGreater || step.map == MapKind::kGreaterEqual)) {
      step.map = step.map == MapKind::kGreater ? MapKind::kLess : MapKind::kLessEqual;
      std::swap(step.operands[0], step.operands[1]);
      std::swap(step.types[0], step.types[1]);
    }
  }
}

}  // namespace tensormill::gpu
