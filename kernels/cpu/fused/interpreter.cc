#include "kernels/cpu/fused/interpreter.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "kernels/cpu/box.h"
#include "kernels/cpu/simd/arithmetic.h"
#include "kernels/cpu/simd/cast.h"
#include "kernels/cpu/simd/functions.h"

namespace tensormill::cpu {
namespace {

using Instruction = Formula::Instruction;

// A leaf's row of this length is worth a piece of its own, which needs no packing.
constexpr int64_t kLongRowElements = 256;

DType LanesOf(const Formula& formula, const Instruction& instruction, DType result) {
  if (instruction.kind == Instruction::Kind::kUnary) return instruction.compute_type;
  if (instruction.kind != Instruction::Kind::kMap) return result;
  if (instruction.map == MapKind::kPow) return instruction.compute_type;
  return simd::MapLanes(instruction.map, formula.types[instruction.operands[0]],
                        formula.types[instruction.operands[1]], instruction.compute_type, result);
}

// Whether instruction `i` and the next are x * a + b or x / a + b, which have one loop.
bool ScalesAndShifts(const Formula& formula, int i) {
  if (i + 1 == formula.instruction_count) return false;
  const Instruction& scale = formula.instructions[i];
  const Instruction& shift = formula.instructions[i + 1];
  const int scaled = Formula::kFirstResult + i;
  const auto is_plain = [&](int value) { return formula.types[value] == scale.compute_type; };
  return scale.kind == Instruction::Kind::kMap && shift.kind == scale.kind &&
         (scale.map == MapKind::kMultiply || scale.map == MapKind::kDivide) &&
         shift.map == MapKind::kAdd && IsFloat(scale.compute_type) &&
         shift.compute_type == scale.compute_type && shift.operands[0] == scaled &&
         shift.operands[1] != scaled && !formula.IsKept(scaled) && is_plain(scale.operands[1]) &&
         is_plain(scaled) && is_plain(shift.operands[1]) && is_plain(scaled + 1);
}

// These functions fetch ahead as they go, which is more even.
bool FetchesByItself(const Formula& formula) {
  const Instruction& first = formula.instructions[0];
  using enum UnaryKind;
  return formula.instruction_count == 1 && first.kind == Instruction::Kind::kUnary &&
         ElementBytes(formula.result_type()) >= 4 &&
         (first.unary == kExp || first.unary == kLog || first.unary == kSigmoid ||
          first.unary == kTanh);
}

bool ChoosesRows(const Formula& formula) {
  const Instruction& first = formula.instructions[0];
  const auto is_leaf = [](int value) { return value < Formula::kProduced; };
  if (formula.instruction_count != 1 || first.kind != Instruction::Kind::kWhere ||
      !std::ranges::all_of(first.operands, is_leaf)) {
    return false;
  }
  const Loop<1>& conditions = formula.leaves[first.operands[2]];
  return conditions.InnerStride(0) == 0 && conditions.InnerSize() >= kLongRowElements / 4;
}

}  // namespace

Interpreter::Interpreter(const Formula& formula, const void* const* leaves)
    : formula_(formula), chooses_rows_(ChoosesRows(formula)) {
  for (int leaf = 0; leaf < formula.leaf_count; ++leaf) {
    leaves_[leaf] = static_cast<const char*>(leaves[leaf]);
  }
  const auto fit = [this](DType type) {
    piece_ = std::min(piece_, kPieceBytes / ElementBytes(type));
  };
  std::ranges::for_each(formula.types, fit);
  for (int i = 0; i < formula.instruction_count; ++i) {
    fit(LanesOf(formula, formula.instructions[i], formula.types[Formula::kFirstResult + i]));
    scales_[i] = ScalesAndShifts(formula, i);
  }
  share_ = piece_ / std::max(formula.instruction_count, 1) + 1;
}

// Pieces end where the leaves' rows do.
int64_t Interpreter::PieceLength(int64_t first, int64_t count) const {
  int64_t length = std::min(count, piece_);
  for (const Loop<1>& loop : std::span(formula_.leaves, formula_.leaf_count)) {
    if (loop.rank == 1) continue;
    const int64_t row = loop.InnerSize();
    const int64_t rest = row - first % row;
    if (rest >= length) continue;
    length = row >= kLongRowElements || rest < row ? rest : length / row * row;
  }
  return length;
}

const char* Interpreter::ReadLeaf(int leaf, int64_t first, int64_t count) {
  const Loop<1>& loop = formula_.leaves[leaf];
  const int64_t bytes = ElementBytes(formula_.types[leaf]);
  Packed& packed = packed_[leaf];
  if (loop.rank == 1 && loop.InnerStride(0) == 1) return leaves_[leaf] + first * bytes;
  if (loop.rank == 1 && loop.InnerStride(0) == 0 && count <= packed.count) return buffers_[leaf];

  // A range of positions is a few boxes, each as large as can start where the last one ended.
  for (int64_t done = 0; done < count;) {
    const int64_t at = first + done;
    int axis = loop.rank - 1;
    int64_t unit = 1;
    while (axis > 0 && unit * loop.sizes[axis] < count - done &&
           at % (unit * loop.sizes[axis]) == 0) {
      unit *= loop.sizes[axis--];
    }
    const int64_t steps =
        std::min((count - done) / unit, loop.sizes[axis] - at / unit % loop.sizes[axis]);
    const int64_t offset = loop.Offset(0, at);
    const bool whole = steps * unit == count;
    if (whole && unit == 1 && loop.InnerStride(0) == 1) return leaves_[leaf] + offset * bytes;
    // A broadcast leaf is asked for the same elements again and again.
    if (whole && packed.axis == axis && packed.offset == offset && count <= packed.count) break;
    packed = whole ? Packed{offset, axis, count} : Packed{};

    Box box(bytes);
    int64_t spacing = 1;
    for (int inner = loop.rank - 1; inner > axis; spacing *= loop.sizes[inner--]) {
      box.Add(loop.sizes[inner], loop.strides[0][inner], spacing);
    }
    box.Add(steps, loop.strides[0][axis], unit);
    box.Copy(leaves_[leaf] + offset * bytes, buffers_[leaf] + done * bytes);
    done += steps * unit;
  }
  return buffers_[leaf];
}

// What is not chosen is not read.
void Interpreter::ChooseRows(int64_t first, int64_t count, char* out) {
  const uint8_t* operands = formula_.instructions[0].operands;
  const Loop<1>& conditions = formula_.leaves[operands[2]];
  const int64_t bytes = ElementBytes(formula_.result_type());
  for (const int64_t end = first + count; first < end;) {
    const int leaf = operands[leaves_[operands[2]][conditions.Offset(0, first)] != 0 ? 0 : 1];
    const int64_t length =
        std::min({end - first, piece_, conditions.InnerSize() - first % conditions.InnerSize()});
    std::memcpy(out, ReadLeaf(leaf, first, length), length * bytes);
    first += length;
    out += length * bytes;
  }
}

void Interpreter::Run(int64_t first, int64_t count, const char* produced, char* out) {
  if (chooses_rows_) return ChooseRows(first, count, out);
  const int64_t produced_bytes = ElementBytes(formula_.types[Formula::kProduced]);
  const int64_t result_bytes = ElementBytes(formula_.result_type());
  for (int64_t done = 0, length = 0; done < count; done += length) {
    length = PieceLength(first + done, count - done);
    stream_count_ = 0;
    for (int leaf = 0; leaf < formula_.leaf_count; ++leaf) {
      values_[leaf] = ReadLeaf(leaf, first + done, length);
      if (values_[leaf] == buffers_[leaf]) continue;
      streams_[stream_count_++] = {values_[leaf], ElementBytes(formula_.types[leaf])};
    }
    if (produced != nullptr) values_[Formula::kProduced] = produced + done * produced_bytes;
    streams_[stream_count_++] = {out + done * result_bytes, result_bytes};
    if (FetchesByItself(formula_)) stream_count_ = 0;
    Compute(length, out + done * result_bytes);
  }
}

void Interpreter::RunAt(const int64_t* positions, int64_t count, const char* produced, char* out) {
  stream_count_ = 0;
  constexpr int64_t kMost = kPieceBytes / sizeof(int64_t);
  const int64_t produced_bytes = ElementBytes(formula_.types[Formula::kProduced]);
  for (int64_t done = 0; done < count; done += kMost) {
    const int64_t length = std::min(kMost, count - done);
    for (int leaf = 0; leaf < formula_.leaf_count; ++leaf) {
      int64_t offsets[kMost];
      for (int64_t i = 0; i < length; ++i) {
        offsets[i] = formula_.leaves[leaf].Offset(0, positions[done + i]);
      }
      const int bytes = ElementBytes(formula_.types[leaf]);
      simd::GatherRuns(leaves_[leaf], {offsets, DType::kInt64, length, bytes}, bytes,
                       buffers_[leaf], bytes);
      values_[leaf] = buffers_[leaf];
      packed_[leaf] = {};
    }
    if (produced != nullptr) values_[Formula::kProduced] = produced + done * produced_bytes;
    Compute(length, out + done * ElementBytes(formula_.result_type()));
  }
}

// Only the first instruction of most formulas reads memory, which would then rest while the others
// run. So each fetches a share of the next piece.
void Interpreter::FetchAhead(int64_t begin, int64_t end) const {
  for (const auto& [data, bytes] : std::span(streams_, stream_count_)) {
    const uintptr_t later = reinterpret_cast<uintptr_t>(data) + kPieceBytes;
    for (int64_t at = begin * bytes; at < end * bytes; at += 64) {
      __builtin_prefetch(reinterpret_cast<const void*>(later + at));
    }
  }
  asm volatile("");  // or GCC takes this function for one with no effect, and drops it
}

void Interpreter::Compute(int64_t count, char* out) {
  if (formula_.instruction_count == 0) {
    std::memcpy(out, values_[Formula::kProduced], count * ElementBytes(formula_.result_type()));
  }
  for (int i = 0; i < formula_.instruction_count; ++i) {
    const int first = i;
    if (scales_[first]) ++i;
    FetchAhead(first * share_, std::min((i + 1) * share_, count));
    const int value = Formula::kFirstResult + i;
    char* place = i + 1 == formula_.instruction_count ? out : buffers_[value];
    if (scales_[first]) {
      ScaleAndShift(formula_.instructions[first], formula_.instructions[i], count, place);
    } else {
      Execute(formula_.instructions[i], formula_.types[value], count, place);
    }
    values_[value] = place;
  }
}

void Interpreter::ScaleAndShift(const Instruction& scale, const Instruction& shift, int64_t count,
                                char* out) {
  const DType source = formula_.types[scale.operands[0]];
  const DType type = simd::ScalesFrom(source, scale.compute_type) ? source : scale.compute_type;
  const auto is_uniform = [&](int value) {
    return value < Formula::kMaxLeaves && formula_.leaves[value].rank == 1 &&
           formula_.leaves[value].InnerStride(0) == 0;
  };
  using Arithmetic = ReorderPlan::Arithmetic;
  simd::Scale(scale.map == MapKind::kDivide ? Arithmetic::kDivide : Arithmetic::kMultiply, type,
              OperandAs(scale, 0, type, count),
              {values_[scale.operands[1]], values_[shift.operands[1]],
               is_uniform(scale.operands[1]) && is_uniform(shift.operands[1])},
              out, count);
}

const char* Interpreter::OperandAs(const Instruction& instruction, int operand, DType type,
                                   int64_t count) {
  const int value = instruction.operands[operand];
  if (formula_.types[value] == type) return values_[value];
  simd::Cast(formula_.types[value], values_[value], type, converted_[operand], count);
  return converted_[operand];
}

void Interpreter::Execute(const Instruction& instruction, DType type, int64_t count, char* out) {
  const uint8_t* operands = instruction.operands;
  if (instruction.kind == Instruction::Kind::kCast) {
    return simd::Cast(formula_.types[operands[0]], values_[operands[0]], type, out, count,
                      instruction.cast);
  }
  if (instruction.kind == Instruction::Kind::kWhere) {
    return simd::Choose(ElementBytes(type), values_[operands[2]], values_[operands[0]],
                        values_[operands[1]], out, count);
  }
  const bool unary = instruction.kind == Instruction::Kind::kUnary;
  const DType lanes = LanesOf(formula_, instruction, type);
  const DType computed = !unary && IsComparison(instruction.map) ? DType::kBool : lanes;
  char* place = computed == type ? out : converted_[2];
  const char* a = OperandAs(instruction, 0, lanes, count);
  if (unary) {
    simd::Apply(instruction.unary, lanes, a, place, count);
  } else if (instruction.map == MapKind::kPow) {
    simd::Power(lanes, a, OperandAs(instruction, 1, lanes, count), place, count);
  } else {
    simd::Map(instruction.map, lanes, a, OperandAs(instruction, 1, lanes, count), place, count);
  }
  if (place != out) simd::Cast(computed, place, type, out, count);
}

}  // namespace tensormill::cpu
