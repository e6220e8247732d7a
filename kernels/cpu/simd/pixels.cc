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

#if HWY_TARGET == HWY_SCALAR
HWY_INLINE Vec<float> PickLevels(const uint8_t* row, const ColumnWindows& windows, int tap, int i) {
  return Splat<float>(row[windows.starts[i / kWindowPixels] + (windows.picks[tap][i] & 0xFF)]);
}
#else
template <typename D>
HWY_INLINE hn::Vec<D> LoadWindows(D d, const uint8_t* row, const int32_t* starts) {
  constexpr size_t kWindows = hn::MaxLanes(D()) / kWindowBytes;
  if constexpr (kWindows == 1) {
    return hn::LoadU(d, row + *starts);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, LoadWindows(half, row, starts + kWindows / 2),
                       LoadWindows(half, row, starts));
  }
}

HWY_INLINE Vec<float> PickLevels(const uint8_t* row, const ColumnWindows& windows, int tap, int i) {
  const Tag<uint8_t> bytes;
  const auto picks = hn::BitCast(bytes, hn::Load(Tag<uint32_t>(), windows.picks[tap] + i));
  const auto all = LoadWindows(bytes, row, windows.starts + static_cast<size_t>(i) / kWindowPixels);
  return hn::ConvertTo(Tag<float>(),
                       hn::BitCast(Tag<int32_t>(), hn::TableLookupBytesOr0(all, picks)));
}
#endif

struct WeightedRows {
  int count = 0;
  const uint8_t* data[kMaxWindowRows];
  float weights[kMaxWindowRows] = {};
};

// kRows is the count of rows, or 0 for any.
template <int kTaps, int kRows>
void BlendWindowsOf(const WeightedRows rows, const ColumnWindows& windows, int count,
                    float* samples) {
  const Tag<float> d;
  for (int i = 0; i < count; i += kFloats) {
    Vec<float> sum = hn::Zero(d);
#pragma GCC unroll 2
    for (int r = 0; r < (kRows > 0 ? kRows : rows.count); ++r) {
      Vec<float> blend =
          hn::Mul(PickLevels(rows.data[r], windows, 0, i), hn::Load(d, windows.weights[0] + i));
#pragma GCC unroll 4
      for (int tap = 1; tap < kTaps; ++tap) {
        blend = hn::MulAdd(PickLevels(rows.data[r], windows, tap, i),
                           hn::Load(d, windows.weights[tap] + i), blend);
      }
      sum = hn::MulAdd(blend, Splat(rows.weights[r]), sum);
    }
    hn::StoreU(sum, d, samples + i);
  }
}

void BlendWindowsOn(const uint8_t* first, int64_t stride, int shift, Taps taps,
                    const ColumnWindows& windows, int count, float* samples) {
  WeightedRows rows;
  for (int y = taps.first; y <= taps.last; ++y) {
    rows.count = (y >> shift) - (taps.first >> shift) + 1;
    rows.data[rows.count - 1] = first + (y >> shift) * stride;
    rows.weights[rows.count - 1] += WeightOf(taps, y);
  }
  // The hardware does not follow a crop's short runs from one row to the next.
  const int32_t end = windows.starts[(count - 1) / kWindowPixels] + kWindowBytes;
  for (int32_t at = windows.starts[0]; at < end && end - windows.starts[0] <= 1024; at += 64) {
    Prefetch(rows.data[rows.count - 1] + at, 2 * stride);
  }
  static_assert(kMaxWindowTaps == 5);
  if (windows.taps == 5) return BlendWindowsOf<5, 0>(rows, windows, count, samples);
  if (windows.taps == 4) return BlendWindowsOf<4, 0>(rows, windows, count, samples);
  if (windows.taps == 3) return BlendWindowsOf<3, 0>(rows, windows, count, samples);
  if (windows.taps == 1 && rows.count == 1)
    return BlendWindowsOf<1, 1>(rows, windows, count, samples);
  if (windows.taps == 1) return BlendWindowsOf<1, 0>(rows, windows, count, samples);
  if (rows.count == 1) return BlendWindowsOf<2, 1>(rows, windows, count, samples);
  if (rows.count == 2) return BlendWindowsOf<2, 2>(rows, windows, count, samples);
  BlendWindowsOf<2, 0>(rows, windows, count, samples);
}

void PadLevelsOn(float level, int count, float* levels) {
#pragma omp simd
  for (int i = 0; i < count; ++i) levels[i] = level;
}

void MixChannelsOn(const ImagePlan& plan, const float* const* samples, int sample_count, int count,
                   float* const* levels) {
  const int64_t row_bytes = plan.width * sizeof(float);
  const float* a = samples[0];
  const float* b = samples[sample_count / 3];
  const float* c = samples[sample_count - 1];
  for (int index = 0; index < plan.channel_count; ++index) {
    const ImagePlan::Channel channel = plan.channels[index];
    float* out = levels[index];
    const auto mix = [&](auto d, int i) HWY_ATTR {
      auto level = hn::Set(d, channel.bias);
      level = hn::MulAdd(hn::LoadU(d, c + i), hn::Set(d, channel.mix[2]), level);
      level = hn::MulAdd(hn::LoadU(d, b + i), hn::Set(d, channel.mix[1]), level);
      level = hn::MulAdd(hn::LoadU(d, a + i), hn::Set(d, channel.mix[0]), level);
      level = hn::Min(hn::Max(level, hn::Zero(d)), hn::Set(d, 255.0F));
      hn::StoreU(hn::Add(hn::Mul(level, hn::Set(d, channel.scale)), hn::Set(d, channel.shift)), d,
                 out + i);
    };
    int i = 0;
    for (; i + kFloats <= count; i += kFloats) {
      Prefetch(out + i, row_bytes);
      mix(Tag<float>(), i);
    }
    for (; i < count; ++i) mix(hn::CappedTag<float, 1>(), i);
  }
}

}  // namespace
}  // namespace tensormill::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensormill::cpu::simd {

HWY_EXPORT(BlendRowsOn);
HWY_EXPORT(BlendColumnsOn);
HWY_EXPORT(BlendWindowsOn);
HWY_EXPORT(PadLevelsOn);
HWY_EXPORT(MixChannelsOn);

void BlendRows(const uint8_t* first, int64_t stride, int shift, const Taps& taps, int count,
               float* blended) {
  HWY_DYNAMIC_DISPATCH(BlendRowsOn)(first, stride, shift, taps, count, blended);
}

void BlendColumns(const float* row, const ColumnPairs& pairs, int count, float* samples) {
  HWY_DYNAMIC_DISPATCH(BlendColumnsOn)(row, pairs, count, samples);
}

void BlendWindows(const uint8_t* first, int64_t stride, int shift, const Taps& taps,
                  const ColumnWindows& windows, int count, float* samples) {
  HWY_DYNAMIC_DISPATCH(BlendWindowsOn)(first, stride, shift, taps, windows, count, samples);
}

void PadLevels(float level, int count, float* levels) {
  HWY_DYNAMIC_DISPATCH(PadLevelsOn)(level, count, levels);
}

void MixChannels(const ImagePlan& plan, const float* const* samples, int sample_count, int count,
                 float* const* levels) {
  HWY_DYNAMIC_DISPATCH(MixChannelsOn)(plan, samples, sample_count, count, levels);
}

}  // namespace tensormill::cpu::simd
#endif
