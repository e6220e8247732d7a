#include "kernels/cpu/simd/pixels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/pixels.cc"
#include "hwy/foreach_target.h"
// These are read once for each target.
#include "kernels/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensormill::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int kFloats = kLanes<float>;

HWY_INLINE Vec<float> LoadLevels(const uint8_t* bytes) {
  return hn::ConvertTo(Tag<float>(), LoadWidened<int32_t>(bytes));
}

void BlendRowsOn(const uint8_t* first, int64_t stride, int shift, Taps taps, int count,
                 float* blended) {
  const auto row = [&](int y) { return first + (y >> shift) * stride; };
  const uint8_t* top = row(taps.first);
  const uint8_t* bottom = row(taps.last);
  int i = 0;
  for (; i + kFloats <= count; i += kFloats) {
    Vec<float> blend = LoadLevels(top + i);
    if (top != bottom) {
      blend = hn::MulAdd(LoadLevels(bottom + i), Splat(taps.last_weight),
                         hn::Mul(blend, Splat(taps.first_weight)));
      // Whole numbers add up exactly, however many rows there are.
      Vec<int32_t> middle = Splat(0);
      for (int y = taps.first + 1; y < taps.last; ++y) {
        middle = hn::Add(middle, LoadWidened<int32_t>(row(y) + i));
      }
      blend = hn::MulAdd(hn::ConvertTo(Tag<float>(), middle), Splat(taps.middle_weight), blend);
    }
    hn::StoreU(blend, Tag<float>(), blended + i);
  }
  for (; i < count; ++i) {
    int middle = 0;
    for (int y = taps.first + 1; y < taps.last; ++y) middle += row(y)[i];
    blended[i] = taps.first_weight * static_cast<float>(top[i]) +
                 taps.middle_weight * static_cast<float>(middle) +
                 taps.last_weight * static_cast<float>(bottom[i]);
  }
}

// A vector's places lie close together, so looking them up in the few vectors that they span is
// several times as fast as the hardware's gather.
void BlendColumnsOn(const float* row, const ColumnPairs& pairs, int count, float* samples) {
  const Tag<float> d;
  const Tag<int32_t> di;
  for (int i = 0; i < count; i += kFloats) {
    const int start = pairs.first[i];
    const int span = pairs.last[i + kFloats - 1] - start;
    if (span >= kFloats * kFloats / 2) {
      for (int j = i; j < i + kFloats; ++j) {
        const float left = row[pairs.first[j]];
        samples[j] = left + (row[pairs.last[j]] - left) * pairs.last_weight[j];
      }
      continue;
    }
    const auto first = hn::Sub(hn::Load(di, pairs.first + i), Splat(start));
    const auto last = hn::Sub(hn::Load(di, pairs.last + i), Splat(start));
    const auto first_lanes = hn::IndicesFromVec(d, hn::And(first, Splat(kFloats - 1)));
    const auto last_lanes = hn::IndicesFromVec(d, hn::And(last, Splat(kFloats - 1)));
    Vec<float> window = hn::LoadU(d, row + start);
    Vec<float> left = hn::TableLookupLanes(window, first_lanes);
    Vec<float> right = hn::TableLookupLanes(window, last_lanes);
    for (int from = kFloats; from <= span; from += kFloats) {
      window = hn::LoadU(d, row + start + from);
      left = hn::IfThenElse(hn::RebindMask(d, hn::Lt(first, Splat(from))), left,
                            hn::TableLookupLanes(window, first_lanes));
      right = hn::IfThenElse(hn::RebindMask(d, hn::Lt(last, Splat(from))), right,
                             hn::TableLookupLanes(window, last_lanes));
    }
    const Vec<float> weight = hn::Load(d, pairs.last_weight + i);
    hn::StoreU(hn::MulAdd(hn::Sub(right, left), weight, left), d, samples + i);
  }
}

void PadLevelsOn(float level, int count, float* levels) {
#pragma omp simd
  for (int i = 0; i < count; ++i) levels[i] = level;
}

void MixChannelOn(ImagePlan::Channel channel, const float* const* samples, int sample_count,
                  int count, float* levels) {
  const float* a = samples[0];
  const float* b = samples[sample_count / 3];
  const float* c = samples[sample_count - 1];
#pragma omp simd
  for (int i = 0; i < count; ++i) {
    const float level =
        a[i] * channel.mix[0] + b[i] * channel.mix[1] + (c[i] * channel.mix[2] + channel.bias);
    const float positive = level > 0 ? level : 0;
    levels[i] = (positive < 255 ? positive : 255) * channel.scale + channel.shift;
  }
}

}  // namespace
}  // namespace tensormill::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensormill::cpu::simd {

HWY_EXPORT(BlendRowsOn);
HWY_EXPORT(BlendColumnsOn);
HWY_EXPORT(PadLevelsOn);
HWY_EXPORT(MixChannelOn);

void BlendRows(const uint8_t* first, int64_t stride, int shift, const Taps& taps, int count,
               float* blended) {
  HWY_DYNAMIC_DISPATCH(BlendRowsOn)(first, stride, shift, taps, count, blended);
}

void BlendColumns(const float* row, const ColumnPairs& pairs, int count, float* samples) {
  HWY_DYNAMIC_DISPATCH(BlendColumnsOn)(row, pairs, count, samples);
}

void PadLevels(float level, int count, float* levels) {
  HWY_DYNAMIC_DISPATCH(PadLevelsOn)(level, count, levels);
}

void MixChannel(const ImagePlan::Channel& channel, const float* const* samples, int sample_count,
                int count, float* levels) {
  HWY_DYNAMIC_DISPATCH(MixChannelOn)(channel, samples, sample_count, count, levels);
}

}  // namespace tensormill::cpu::simd
#endif
