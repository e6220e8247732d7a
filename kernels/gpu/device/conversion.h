// What Reorder does to each element on its way, four at a time.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "kernels/core/job.h"
#include "kernels/gpu/device/numbers.h"
#include "kernels/gpu/device/words.h"

namespace tensormill::gpu {

// With 32-bit words, both types must be ones that a float holds exactly. That is just when the
// plan computes in float32.
template <typename Word>
class Conversion {
 public:
  using Real = std::conditional_t<sizeof(Word) == 4, float, double>;
  using Arithmetic = ReorderPlan::Arithmetic;

  struct Coefficients {
    Real scale[kQuad];
    Real shift[kQuad];
  };

  Conversion(const ReorderPlan& plan, const KernelArgs& args, bool per_channel)
      : source_(plan.source_type),
        destination_(plan.destination_type, plan.cast),
        arithmetic_(plan.arithmetic),
        accumulates_(plan.accumulate),
        per_channel_(per_channel && args.in[1] != nullptr),
        factor_(static_cast<Real>(plan.factor)),
        scale_(static_cast<const Real*>(args.in[1])),
        shift_(static_cast<const Real*>(args.in[2])) {}

  TM_DEVICE bool accumulates() const { return accumulates_; }
  TM_DEVICE bool per_channel() const { return per_channel_; }

  // Those of the first channel, which serve for all unless per_channel().
  TM_DEVICE Coefficients FirstCoefficients() const {
    const Real scale = scale_ != nullptr ? *scale_ : 0;
    const Real shift = scale_ != nullptr ? *shift_ : 0;
    return {{scale, scale, scale, scale}, {shift, shift, shift, shift}};
  }

  TM_DEVICE void Load(const int64_t (&channels)[kQuad], int valid, Coefficients& into) const {
    TM_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      if (i >= valid) continue;
      into.scale[i] = scale_[channels[i]];
      into.shift[i] = shift_[channels[i]];
    }
  }

  TM_DEVICE void Apply(Word (&words)[kQuad], const Coefficients& by, Word (&old)[kQuad]) const {
    if (arithmetic_ == Arithmetic::kCast && CastExactly(words)) return;
    Real x[kQuad];
    source_.Decode(words, x);
    Calculate(x, by);
    if (accumulates_) {
      Real before[kQuad];
      destination_.Decode(old, before);
      TM_UNROLL
      for (int i = 0; i < kQuad; ++i) x[i] += factor_ * before[i];
    }
    if constexpr (sizeof(Word) == 4) {
      destination_.Encode(x, words);
    } else {
      Transform(x, words, [this](double value) { return Encode(value); });
    }
  }

 private:
  template <typename Wide>
  TM_DEVICE uint64_t Encode(Wide value) const {
    return EncodeWide(value, destination_.type(), destination_.mode());
  }

  // Does the casts that may not pass through a Real, and says whether this is one.
  TM_DEVICE bool CastExactly(Word (&words)[kQuad]) const {
    if (source_.type() == destination_.type()) return true;
    if (IsFloat(source_.type())) return false;
    if constexpr (sizeof(Word) == 4) {
      if (!IsInteger(destination_.type()) || destination_.mode().saturate) return false;
      source_.Extend(words);
    } else if (source_.type() == DType::kUInt64) {
      Transform(words, words, [this](uint64_t number) { return Encode(number); });
    } else {
      source_.Extend(words);
      Transform(words, words, [this](int64_t number) { return Encode(number); });
    }
    return true;
  }

  TM_DEVICE void Calculate(Real (&x)[kQuad], const Coefficients& by) const {
    const auto each = [&](auto f) {
      TM_UNROLL
      for (int i = 0; i < kQuad; ++i) x[i] = f(x[i], by.scale[i], by.shift[i]);
    };
    if (arithmetic_ == Arithmetic::kMultiply) {
      each([](Real value, Real scale, Real shift) { return value * scale + shift; });
    } else if (arithmetic_ == Arithmetic::kDequantize) {
      each([](Real value, Real scale, Real shift) { return (value - shift) * scale; });
    } else if (arithmetic_ == Arithmetic::kDivide || arithmetic_ == Arithmetic::kQuantize) {
      each([](Real value, Real scale, Real /*shift*/) { return value / scale; });
      if (arithmetic_ == Arithmetic::kQuantize) {
        Transform(x, x, [](Real value) { return value != value ? 0 : std::rint(value); });
      }
      each([](Real value, Real /*scale*/, Real shift) { return value + shift; });
    }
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
