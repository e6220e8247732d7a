// Keys: signed integers, as wide as the elements they stand for, of which the largest is the best.
// They let min, max, any, all, every arg op, every match condition and TopK share their kernels.
#pragma once

#include <cstdint>

#include "kernels/core/dtype.h"

namespace tensormill::cpu::simd {

struct KeyRule {
  DType type;  // of the elements; never bool
  bool smallest;
  bool absolute;
  int64_t nan_key;

  // If set, a key becomes MaxKey where (low <= key && key <= high) != outside, and else ~MaxKey.
  bool matches;
  bool outside;
  int64_t low;
  int64_t high;
};

// Neither it nor its negative is the key of any float but NaN.
constexpr int64_t MaxKey(DType type) { return INT64_MAX >> (64 - 8 * ElementBytes(type)); }

constexpr DType KeyType(DType type) {
  const int bytes = ElementBytes(type);
  return bytes == 1   ? DType::kInt8
         : bytes == 2 ? DType::kInt16
         : bytes == 4 ? DType::kInt32
                      : DType::kInt64;
}

// Orders elements of `type`, with bools read as uint8.
constexpr KeyRule Ranking(DType type, bool smallest, bool nan_wins) {
  return {.type = type == DType::kBool ? DType::kUInt8 : type,
          .smallest = smallest,
          .nan_key = nan_wins ? MaxKey(type) : -MaxKey(type)};
}

// -0 and +0 get the same key. Ignores `matches`. `keys` may be `elements`.
void MakeKeys(const KeyRule& rule, const void* elements, void* keys, int64_t count);
// Turns the keys of LargestKeyFold back into elements, in place. The rule is not `absolute`.
void RestoreElements(const KeyRule& rule, void* keys, int64_t count);

}  // namespace tensormill::cpu::simd
