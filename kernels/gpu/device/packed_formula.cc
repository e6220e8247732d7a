#include "kernels/gpu/device/packed_formula.h"

namespace tensormill::gpu {
namespace {

using Kind = Formula::Instruction::Kind;

// A thread takes one pack, which leaves room for the most threads.
template <DType kType>
struct PackedStore {
  using Values = PackedFormula<kType>;
  using Number = typename Values::Number;
  static constexpr int kLanes = Values::kLanes;
  static constexpr int kBlockPositions = kLanes * kBlockThreads;

  TM_DEVICE void operator()(int64_t block) const {
    const int first = static_cast<int>(ItemOfThread(block)) * kLanes;
    const bool whole = first + kLanes <= count;
    Chunk<4> x[1] = {};
    values.Evaluate({first}, whole, x);
    if (type == kType && whole)
      return Store(static_cast<typename Values::Bits*>(out) + first, x[0]);
    const auto write = [&](auto encode) { Write(first, whole, x[0], encode); };
    if (type == kType)
      return Write(first, false, x[0], [](Number value) { return Values::Encode(value); });
    if (type == DType::kBool) return write([](Number flag) -> uint8_t { return flag != 0; });
    if constexpr (kType == DType::kFloat32) {
      if (type == DType::kFloat16) return write([](float value) { return FloatToHalf(value); });
      if (type == DType::kBFloat16) {
        return write([](float value) { return FloatToBrainHalf(value); });
      }
      write([](float value) { return BitCast<uint64_t>(double{value}); });
    }
  }

  template <typename Encode>
  TM_DEVICE void Write(int first, bool whole, const Chunk<4>& x, Encode encode) const {
    using Bits = decltype(encode(Number{}));
    constexpr int kWidth = sizeof(Bits);
    constexpr int kEach = kLanes * kWidth > kChunkBytes ? kChunkBytes / kWidth : kLanes;
    const auto result = [&](int i) { return encode(Values::Decode(x, i)); };
    Bits* results = static_cast<Bits*>(out) + first;
    if constexpr (kEach * kWidth >= 4) {
      if (whole) {
        TM_UNROLL
        for (int done = 0; done < kLanes; done += kEach) {
          Chunk<kEach * kWidth / 4> chunk{};
          TM_UNROLL
          for (int i = 0; i < kEach; ++i) Insert<kWidth>(chunk, i, result(done + i));
          Store(results + done, chunk);
        }
        return;
      }
    }
    TM_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      if (first + i < count) results[i] = result(i);
    }
  }

  void* out;
  int count;
  DType type;  // of the results
  Values values;
};

bool IsPackedStep(const Formula& formula, int index, DType type) {
  const Formula::Instruction& step = formula.instructions[index];
  for (int operand = 0; operand < step.arity(); ++operand) {
    const int value = step.operands[operand];
    const bool is_latest = index > 0 && value == Formula::kFirstResult + index - 1;
    if (value >= Formula::kProduced && (!is_latest || operand == 2)) return false;
    if (operand < 2 && formula.types[value] != type) return false;
  }
  const DType result = formula.types[Formula::kFirstResult + index];
  const bool last = index + 1 == formula.instruction_count;
  if (step.kind == Kind::kWhere) return type != DType::kInt64;
  if (step.kind == Kind::kCast) {
    return result == type || (last && type == DType::kFloat32 && IsFloat(result));
  }
  if (IsFloat(step.compute_type) != IsFloat(type) || step.compute_type == DType::kFloat64) {
    return false;
  }
  if (step.kind == Kind::kUnary) return result == type;
  if (step.map == MapKind::kPow || (step.map == MapKind::kDivide && !IsFloat(type))) return false;
  return result == type || (last && IsComparison(step.map) && result == DType::kBool);
}

}  // namespace

template <DType kType>
inline constexpr int kResidentBlocks<PackedStore<kType>> = ElementBytes(kType) < 4 ? 6 : 8;

std::optional<DType> PackedTypeOf(const Formula& formula, const void* const* leaves,
                                  int64_t count) {
  if (formula.instruction_count == 0 || count > INT32_MAX / 2) return std::nullopt;
  const DType type = formula.types[formula.instructions[0].operands[0]];
  const bool common = (IsFloat(type) && type != DType::kFloat64) || type == DType::kUInt8;
  if (!common && type != DType::kInt64) return std::nullopt;
  for (int leaf = 0; leaf < formula.leaf_count; ++leaf) {
    const Walk walk(formula.leaves[leaf], 0);
    const int lanes = kChunkBytes / ElementBytes(type);
    const bool at_once =
        IsPackedLeaf(walk, leaves[leaf], formula.types[leaf], lanes) || walk.IsUniform(lanes);
    if (!walk.narrow() || (!at_once && lanes > 2)) return std::nullopt;
  }
  for (int index = 0; index < formula.instruction_count; ++index) {
    if (!IsPackedStep(formula, index, type)) return std::nullopt;
  }
  return type;
}

bool StorePacked(const Formula& formula, const void* const* leaves, int64_t count, void* out,
                 Launcher& launcher) {
  const std::optional<DType> type = PackedTypeOf(formula, leaves, count);
  if (!type || !IsAligned(out, kChunkBytes)) return false;
  const auto launch = [&](auto constant) {
    using Kernel = PackedStore<decltype(constant)::value>;
    if (*type != constant.value) return;
    LaunchBlocks(
        launcher, DivideUp(count, Kernel::kBlockPositions),
        Kernel{out, static_cast<int>(count), formula.result_type(), {formula, leaves, count}});
  };
  launch(std::integral_constant<DType, DType::kFloat32>());
  launch(std::integral_constant<DType, DType::kFloat16>());
  launch(std::integral_constant<DType, DType::kBFloat16>());
  launch(std::integral_constant<DType, DType::kUInt8>());
  launch(std::integral_constant<DType, DType::kInt64>());
  return true;
}

}  // namespace tensormill::gpu
