// The functions of Unary.
#pragma once

#include <cstdint>

namespace tensormill {

enum class UnaryKind : uint8_t {
  kAbs,
  kNeg,
  kSqrt,
  kReciprocal,
  kExp,
  kLog,
  kSigmoid,
  kTanh,
  kRelu,
  kFloor,
  kCeil,
  kRound,
  kNot
};

}  // namespace tensormill
