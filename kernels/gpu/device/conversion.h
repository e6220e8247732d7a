// What Reorder does to each element on its way.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "kernels/core/job.h"
#include "kernels/gpu/device/elementwise.h"
#include "kernels/gpu/device/numbers.h"

namespace tensormill::gpu {

// With 32-bit words it computes in float32, and with 64-bit ones in float64.
template <typename Word>
class Conversion {
 public:
  using Real = std::conditional_t<sizeof(Word) == 4, float, double>;
  using Arithmetic = ReorderPlan::Arithmetic;

  Conversion(const ReorderPlan& plan, const KernelArgs& args, bool per_channel)
      : source_(plan.source_type),
        destination_(plan.destination_type, plan.cast),
        arithmetic_(plan.arithmetic),
        accumulates_(plan.accumulate),
        per_channel_(per_channel),
        factor_(static_cast<Real>(plan.factor)),
        scale_(static_cast<const Real*>(args.in[1])),
        shift_(static_cast<const Real*>(args.in[2])) {}

  // Where they are needed, find_channels(q, channels) must give the channels of quad q, any real
  // one for a position that does not exist, and load_old(words) the destination's old elements.
  template <int kCount, typename FindChannels, typename LoadOld>
  TM_DEVICE void Apply(Word (&words)[kCount], FindChannels find_channels, LoadOld load_old) const {
    if (arithmetic_ == Arithmetic::kCast && CastExactly(words)) return;
    Real x[kCount];
    source_.Decode(words, x);
    if (scale_ != nullptr && per_channel_) {
      ForEachQuad(x, [&](int q, Real(&quad)[kQuad]) {
        int64_t channels[kQuad];
        Real scales[kQuad];
        Real shifts[kQuad];
        find_channels(q, channels);
        Transform(channels, scales, [this](int64_t channel) { return scale_[channel]; });
        Transform(channels, shifts, [this](int64_t channel) { return shift_[channel]; });
        Calculate(quad, scales, shifts);
      });
    } else if (scale_ != nullptr) {
      const Real scale[1] = {*scale_};
      const Real shift[1] = {*shift_};
      Calculate(x, scale, shift);
    }
    if (accumulates_) {
      Real before[kCount];
      load_old(words);
      destination_.Decode(words, before);
      TM_UNROLL
      for (int i = 0; i < kCount; ++i) x[i] += factor_ * before[i];
    }
    destination_.Encode(x, words);
  }

 private:
  // Does the casts that may not pass through a Real, and says whether this is one.
  template <int kCount>
  TM_DEVICE bool CastExactly(Word (&words)[kCount]) const {
    if (source_.type() == destination_.type()) return true;
    if (IsFloat(source_.type())) return false;
    if constexpr (sizeof(Word) == 4) {
      if (!IsInteger(destination_.type()) || destination_.mode().saturate) return false;
      source_.Extend(words);
    } else if (source_.type() == DType::kUInt64) {
      destination_.Encode(words, words);
    } else {
      int64_t numbers[kCount];
      source_.Extend(words);
      Transform(words, numbers, [](int64_t number) { return number; });
      destination_.Encode(numbers, words);
    }
    return true;
  }

  // There is one scale and shift for all of `x`, or one for each.
  template <int kCount, int kScales>
  TM_DEVICE void Calculate(Real (&x)[kCount], const Real (&scales)[kScales],
                           const Real (&shifts)[kScales]) const {
    const auto each = [&](const Real(&by)[kScales], auto f) {
      TM_UNROLL
      for (int i = 0; i < kCount; ++i) x[i] = f(x[i], by[i % kScales]);
    };
    const auto multiply = [](Real value, Real scale) { return value * scale; };
    if (arithmetic_ == Arithmetic::kDequantize) {
      each(shifts, [](Real value, Real shift) { return value - shift; });
      return each(scales, multiply);
    }
    if (arithmetic_ == Arithmetic::kMultiply) {
      each(scales, multiply);
    } else if (kScales > 1 || !DividePixels(x, scales[0])) {
      each(scales, [](Real value, Real scale) { return value / scale; });
    }
    if (arithmetic_ == Arithmetic::kQuantize) {
      Transform(x, x, [](Real value) { return value != value ? 0 : std::rint(value); });
    }
    each(shifts, [](Real value, Real shift) { return value + shift; });
  }

  // Divides small integers by one number, to the same bits as `/` in half its instructions, and
  // says whether it could. With a correctly rounded reciprocal, one correction brings the quotient
  // within a last place and a second rounds it correctly (Markstein's theorem), provided that
  // nothing overflows or underflows.
  template <int kCount>
  TM_DEVICE bool DividePixels(Real (&x)[kCount], Real divisor) const {
    if (sizeof(Real) != 4 || IsFloat(source_.type())) return false;
    if (!(divisor > 0x1p-60F && divisor < 0x1p60F)) return false;
    const Real reciprocal = 1 / divisor;
    Transform(x, x, [=](Real value) {
      Real quotient = value * reciprocal;
      quotient = std::fma(std::fma(-quotient, divisor, value), reciprocal, quotient);
      return std::fma(std::fma(-quotient, divisor, value), reciprocal, quotient);
    });
    return true;
  }

  Format source_;
  Format destination_;
  Arithmetic arithmetic_;
  bool accumulates_;
  bool per_channel_;
  Real factor_;
  const Real* scale_;
  const Real* shift_;
};

}  // namespace tensormill::gpu
