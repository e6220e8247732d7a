#include "kernels/cpu/simd/runs.h"

#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/runs.cc"
#include "hwy/foreach_target.h"
// These are read once for each target.
#include "hwy/highway.h"
#include "kernels/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensormill::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int kWordBits = 64;

// A bit for each of 64 bytes, set unless it is zero.
HWY_INLINE uint64_t NonzeroBits(const uint8_t* bytes) {
  const Tag<uint8_t> d;
  uint64_t zeros = 0;
#pragma GCC unroll 4
  for (int64_t i = 0; i < kWordBits; i += kLanes<uint8_t>) {
    zeros |= MaskBits(d, hn::Eq(hn::LoadU(d, bytes + i), hn::Zero(d))) << i;
  }
  return ~zeros;
}

int32_t FindRunsOn(const uint8_t* bytes, int32_t count, int32_t* edges) {
  int32_t* next = edges;
  uint64_t previous = 0;  // the bit before this word
  const auto add_edges = [&](uint64_t bits, int32_t first) {
    for (uint64_t changes = bits ^ (bits << 1 | previous); changes != 0; changes &= changes - 1) {
      *next++ = first + __builtin_ctzll(changes);
    }
    previous = bits >> (kWordBits - 1);
  };
  int32_t i = 0;
  for (; count - i >= kWordBits; i += kWordBits) add_edges(NonzeroBits(bytes + i), i);
  // The zeros after the rest end a run that is still open.
  uint8_t rest[kWordBits] = {};
  if (i < count) std::memcpy(rest, bytes + i, count - i);
  add_edges(NonzeroBits(rest), i);
  return static_cast<int32_t>((next - edges) / 2);
}

}  // namespace
}  // namespace tensormill::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensormill::cpu::simd {

HWY_EXPORT(FindRunsOn);

int32_t FindRuns(const uint8_t* bytes, int32_t count, int32_t* edges) {
  return HWY_DYNAMIC_DISPATCH(FindRunsOn)(bytes, count, edges);
}

}  // namespace tensormill::cpu::simd
#endif
