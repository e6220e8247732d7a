// kernels/gpu/vendor/kernel.h for the CPU. One block runs at a time in the whole process, and its
// threads take turns, so shared memory is static and atomics are plain.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>
#include <utility>

#include "kernels/core/half.h"
#include "kernels/core/wide_integer.h"
#include "kernels/gpu/vendor/status.h"

#define TM_DEVICE inline
#define TM_DEVICE_CALL inline __attribute__((noinline))
#define TM_SHARED static
#define TM_UNROLL
#define TM_UNROLL_BY_FOUR
#define TM_NO_UNROLL

namespace tensormill::gpu {

namespace emulated {

extern int thread_index;
[[noreturn]] void Abort(const char* why);
vendor::Status QueueKernel(vendor::Stream stream, int64_t first_block, int blocks,
                           std::function<void(int64_t)> body);

// The CPU would forgive what a GPU does not.
inline void CheckAlignment(const void* address, size_t bytes) {
  if (reinterpret_cast<uintptr_t>(address) % bytes != 0) Abort("misaligned access");
}

}  // namespace emulated

inline int ThreadIndex() { return emulated::thread_index; }
void SyncBlock();
uint32_t ShuffleXor(uint32_t value, int mask);

inline uint32_t ByteOf(uint32_t word, int i) { return word >> 8 * i & 0xFF; }
inline float HalfToFloat(uint16_t bits) { return Float16ToFloat(bits); }
inline uint16_t FloatToHalf(float value) { return FloatToFloat16(value); }
inline uint16_t FloatToBrainHalf(float value) { return FloatToBFloat16(value); }
inline float RoughReciprocal(float value) { return 1 / value; }

inline uint32_t BitCount(uint32_t bits) { return __builtin_popcount(bits); }
inline uint32_t MultiplyHigh(uint32_t a, uint32_t b) { return uint64_t{a} * b >> 32; }
inline uint64_t MultiplyHigh(uint64_t a, uint64_t b) { return UInt128{a} * b >> 64; }

template <typename T>
T Load(const void* address) {
  emulated::CheckAlignment(address, sizeof(T));
  T value;
  std::memcpy(&value, address, sizeof(T));
  return value;
}
template <typename T>
void Store(void* address, T value) {
  emulated::CheckAlignment(address, sizeof(T));
  std::memcpy(address, &value, sizeof(T));
}

template <typename T>
T AtomicAdd(T* address, T value) {
  return std::exchange(*address, *address + value);
}
// Flushes subnormals, as NVIDIA's does.
inline float AtomicAdd(float* address, float value) {
  const auto flushed = [](float x) { return x > -0x1p-126F && x < 0x1p-126F ? x * 0 : x; };
  return std::exchange(*address, flushed(flushed(*address) + flushed(value)));
}
template <typename T>
T AtomicMax(T* address, T value) {
  return std::exchange(*address, std::max(*address, value));
}
template <typename T>
T AtomicCompareAndSwap(T* address, T expected, T value) {
  return std::exchange(*address, *address == expected ? value : *address);
}

namespace vendor {

template <typename Body>
Status Launch(Stream stream, int64_t first_block, int blocks, const Body& body) {
  static_assert(std::is_trivially_copyable_v<Body> && sizeof(Body) <= 4000, "a GPU's limits");
  return emulated::QueueKernel(stream, first_block, blocks, body);
}

}  // namespace vendor
}  // namespace tensormill::gpu
