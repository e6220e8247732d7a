// Elementwise arithmetic as a short program, which back ends interpret for many elements at a time.
#pragma once

#include <cstdint>

#include "kernels/core/convert.h"
#include "kernels/core/dtype.h"
#include "kernels/core/loop.h"
#include "kernels/ops/map/kernel.h"
#include "kernels/ops/unary/kind.h"

namespace tensormill {

// Gives one element for each position of a dense tensor that need not exist. Values are numbered:
// the leaves, which are tensors in memory, then the producer's element, then each instruction's
// result. Every value is rounded to its type, so the bits are those of separate kernels.
struct Formula {
  static constexpr int kMaxLeaves = 8;
  static constexpr int kMaxLeafRank = 4;
  static constexpr int kMaxInstructions = 24;
  static constexpr int kMaxKept = 6;  // see IsKept
  static constexpr int kProduced = kMaxLeaves;
  static constexpr int kFirstResult = kProduced + 1;
  static constexpr int kMaxValues = kFirstResult + kMaxInstructions;

  struct Instruction {
    enum class Kind : uint8_t {
      kCast,
      kMap,    // as a MapPlan, and also kPow
      kUnary,  // kSqrt, kExp to kTanh, or kFloor to kRound, in a float type and then cast
      kWhere,  // the first if the third, a bool, is true, and else the second; they have its type
    };

    TM_PORTABLE int arity() const { return kind == Kind::kWhere ? 3 : kind == Kind::kMap ? 2 : 1; }

    Kind kind;
    uint8_t operands[3];
    DType compute_type;  // for kMap and kUnary
    MapKind map;
    UnaryKind unary;
    CastMode cast;
  };

  // Whether a value that is no leaf is needed later than by the very next instruction.
  bool IsKept(int value) const {
    for (int i = value - kProduced + 1; i < instruction_count; ++i) {
      for (int operand = 0; operand < instructions[i].arity(); ++operand) {
        if (instructions[i].operands[operand] == value) return true;
      }
    }
    return false;
  }

  // The last instruction's, or with none the producer's.
  TM_PORTABLE int result() const { return kProduced + instruction_count; }
  TM_PORTABLE DType result_type() const { return types[result()]; }

  int leaf_count;
  int instruction_count;
  Loop<1> leaves[kMaxLeaves];  // each has a step for every position
  Instruction instructions[kMaxInstructions];
  DType types[kMaxValues];  // kBool for a value that does not exist
};

}  // namespace tensormill
