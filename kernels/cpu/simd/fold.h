// Folds: kernels that reduce the rows or the columns of a matrix to one state each.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/core/dtype.h"
#include "kernels/cpu/simd/keys.h"

namespace tensormill::cpu::simd {

inline constexpr int64_t kMaxVectorBytes = 64;
inline constexpr int64_t kMaxFoldStates = 4096;
inline constexpr int64_t kMaxStateBytes = 16;
// For a fold of columns. This many bytes add up in 16 bits, and floats within the sums' tolerance.
inline constexpr int64_t kMaxFoldRows = 256;

// Rows are dense, and kMaxVectorBytes can be read from the start of each, however short it is.
struct Matrix {
  const char* data;
  int64_t rows;
  int64_t length;
  int64_t stride_bytes;
};

// Two arrays, each with one half of every state. Many folds use only the first.
struct States {
  template <typename T>
  T* As(int plane = 0) const {
    return reinterpret_cast<T*>(planes[plane]);
  }

  char* planes[2];
};

struct Fold {
  // Overwrites the states. `position` is that of the first element folded into each.
  using Kernel = void (*)(const Fold& fold, const Matrix& matrix, int64_t position, States states);

  States Skip(States states, int64_t count) const {
    return {{states.planes[0] + count * state_bytes[0], states.planes[1] + count * state_bytes[1]}};
  }

  DType type;  // of a matrix's elements
  int state_bytes[2];
  Kernel rows;
  Kernel columns;
  // `later` are the states of elements that come after those of `states`.
  void (*merge)(const Fold& fold, States states, States later, int64_t count);

  bool has_positions;
  bool last_tie;
  bool skip_nan;
  KeyRule keys;
};

enum class Total : uint8_t {
  kSum,
  kAbsoluteSum,
  kSquares,
  kProduct,
  kSumAndCount,   // of what is not NaN
  kExponentials,  // the largest element m, and the sum of exp(x - m)
};

// For an input of any type. States are doubles, and `precise` asks for doubles throughout.
Fold FloatFold(Total total, DType input, bool precise, bool skip_nan);
// For integers and bools, and the first four totals. States are 64-bit integers, right in their
// low `result_bytes`. There is none where lanes would have to multiply in 64 bits.
std::optional<Fold> IntegerFold(Total total, DType input, int result_bytes);

// States are the largest keys, as wide as the input. Here a negative float's key is one less than
// MakeKeys gives, so that -0 has its own.
Fold LargestKeyFold(const KeyRule& keys);
// States are the largest of MakeKeys' keys, and its position as an int64_t in the second plane.
Fold LargestKeyPositionFold(const KeyRule& keys, bool last_tie);

}  // namespace tensormill::cpu::simd
