#include "kernels/cpu/simd/convolution.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/convolution.cc"
#include "hwy/foreach_target.h"
// These are read once for each target.
#include "kernels/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensormill::cpu::simd::HWY_NAMESPACE {
namespace {

HWY_INLINE Vec<float> LoadFloats(const float* from) { return hn::LoadU(Tag<float>(), from); }
HWY_INLINE Vec<float> LoadFloats(const uint8_t* from) {
  return hn::ConvertTo(Tag<float>(), LoadWidened<int32_t>(from));
}

template <typename T>
HWY_INLINE void AddPart(const Lines<T>& source, const Convolved line, float* sums) {
  const Tag<float> d;
  constexpr int64_t kStep = kLanes<float>;
  constexpr int kVectors = kConvolvedLanes / kStep;
  Vec<float> parts[kVectors];
#pragma GCC unroll 8
  for (Vec<float>& part : parts) part = hn::Zero(d);
  const int end = std::min(line.end, source.end);
  for (int64_t at = std::max(line.first, source.first); at < end; ++at) {
    const T* values = source.data + (at - source.first) * source.stride;
    const Vec<float> weight = Splat(line.weights[at - line.first]);
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      parts[v] = hn::MulAdd(LoadFloats(values + v * kStep), weight, parts[v]);
    }
  }
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) {
    Vec<float> sum = parts[v];
    if (line.first < source.first) sum = hn::Add(sum, LoadFloats(sums + v * kStep));
    if (line.end == end) sum = hn::Min(hn::Max(sum, hn::Zero(d)), Splat(255.0F));
    hn::StoreU(sum, d, sums + v * kStep);
  }
}

void ConvolveBytesOn(Lines<uint8_t> source, const Convolved* lines, int count, float* sums) {
  for (int i = 0; i < count; ++i, sums += kConvolvedLanes) AddPart(source, lines[i], sums);
}

void ConvolveFloatsOn(Lines<float> source, Convolved line, int length, float* sums) {
  for (int i = 0; i < length; i += kConvolvedLanes, source.data += kConvolvedLanes) {
    AddPart(source, line, sums + i);
  }
}

}  // namespace
}  // namespace tensormill::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensormill::cpu::simd {

HWY_EXPORT(ConvolveBytesOn);
HWY_EXPORT(ConvolveFloatsOn);

void ConvolveBytes(const Lines<uint8_t>& source, const Convolved* lines, int count, float* sums) {
  HWY_DYNAMIC_DISPATCH(ConvolveBytesOn)(source, lines, count, sums);
}

void ConvolveFloats(const Lines<float>& source, const Convolved& line, int length, float* sums) {
  HWY_DYNAMIC_DISPATCH(ConvolveFloatsOn)(source, line, length, sums);
}

}  // namespace tensormill::cpu::simd
#endif
