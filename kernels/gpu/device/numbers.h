// Words to numbers and back, by the rules of kernels/core/convert.h.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "kernels/core/convert.h"
#include "kernels/gpu/device/block.h"

namespace tensormill::gpu {

// Sets out[i] to f(in[i]).
template <typename In, typename Out, int kCount, typename Function>
TM_DEVICE void Transform(const In (&in)[kCount], Out (&out)[kCount], Function f) {
  TM_UNROLL
  for (int i = 0; i < kCount; ++i) out[i] = f(in[i]);
}

// The bits of `value`, a double or a 64-bit integer, as an integer type or a 16-bit float.
template <typename Wide>
TM_DEVICE_CALL uint64_t EncodeSlowly(Wide value, DType type, CastMode mode) {
  if (!IsFloat(type)) return ToIntegerBits(type, value, mode);
  const float odd = RoundToOdd(value);
  return type == DType::kFloat16 ? FloatToHalf(odd) : FloatToBFloat16(odd);
}

// A dtype, with what its conversions need worked out on the host.
class Format {
 public:
  Format() = default;
  explicit Format(DType type, CastMode mode = {})
      : type_(type),
        mode_(mode),
        bytes_(ElementBytes(type)),
        sign_bit_(IsSigned(type) ? uint64_t{1} << (8 * bytes_ - 1) : 0),
        lowest_(static_cast<float>(IntegerMin(type))),
        highest_(static_cast<int32_t>(IntegerMax(type))) {}

  TM_DEVICE Format With(CastMode mode) const {
    Format format = *this;
    format.mode_ = mode;
    return format;
  }

  TM_PORTABLE DType type() const { return type_; }
  TM_PORTABLE CastMode mode() const { return mode_; }
  TM_PORTABLE int bytes() const { return bytes_; }

  // Integers and bools, in two's complement over the whole word.
  template <typename Word, int kCount>
  TM_DEVICE void Extend(Word (&words)[kCount]) const {
    const auto sign = static_cast<Word>(sign_bit_);
    if (sign != 0) {
      Transform(words, words, [sign](Word word) { return (word ^ sign) - sign; });
    } else if (type_ == DType::kBool) {
      Transform(words, words, [](Word word) { return word != 0 ? 1 : 0; });
    }
  }

  // For float16, bfloat16 and float32. kBytes is their width, if known.
  template <int kBytes = 0, typename Word, int kCount>
  TM_DEVICE void DecodeFloats(const Word (&words)[kCount], float (&values)[kCount]) const {
    if (kBytes != 4 && type_ == DType::kFloat16) {
      Transform(words, values, [](uint32_t word) { return HalfToFloat(word); });
    } else if (kBytes == 2 || (kBytes == 0 && type_ == DType::kBFloat16)) {
      Transform(words, values, [](uint32_t word) { return BitCast<float>(word << 16); });
    } else {
      Transform(words, values, [](uint32_t word) { return BitCast<float>(word); });
    }
  }

  // For int32, and every type that a float holds exactly.
  template <int kCount>
  TM_DEVICE void Decode(uint32_t (&words)[kCount], float (&values)[kCount]) const {
    if (IsFloat(type_)) return DecodeFloats(words, values);
    Extend(words);
    Transform(words, values, [](int32_t number) { return static_cast<float>(number); });
  }

  // For every type.
  template <int kCount>
  TM_DEVICE void Decode(uint64_t (&words)[kCount], double (&values)[kCount]) const {
    if (type_ == DType::kFloat64) {
      Transform(words, values, [](uint64_t word) { return BitCast<double>(word); });
    } else if (IsFloat(type_)) {
      float narrow[kCount];
      DecodeFloats(words, narrow);
      Transform(narrow, values, [](float value) { return value; });
    } else if (type_ == DType::kUInt64) {
      Transform(words, values, [](uint64_t number) { return static_cast<double>(number); });
    } else {
      Extend(words);
      Transform(words, values, [](int64_t number) { return static_cast<double>(number); });
    }
  }

  // For the same types as Decode. The bits above the element's are arbitrary.
  template <int kCount>
  TM_DEVICE void Encode(float (&values)[kCount], uint32_t (&words)[kCount]) const {
    if (type_ == DType::kFloat32) {
      Transform(values, words, [](float value) { return BitCast<uint32_t>(value); });
    } else if (type_ == DType::kFloat16) {
      Transform(values, words, [](float value) { return FloatToHalf(value); });
    } else if (type_ == DType::kBFloat16) {
      Transform(values, words, [](float value) { return FloatToBrainHalf(value); });
    } else if (type_ == DType::kBool) {
      Transform(values, words, [](float value) { return value != 0 ? 1 : 0; });
    } else {
      if (mode_.round_nearest) Transform(values, values, [](float value) { return rintf(value); });
      Transform(values, words, [this](float value) {
        if (value >= static_cast<float>(highest_)) return highest_;
        return static_cast<int32_t>(value != value ? 0 : fmaxf(value, lowest_));
      });
    }
  }

  // From double or a 64-bit integer.
  template <typename Wide, int kCount>
  TM_DEVICE void Encode(Wide (&values)[kCount], uint64_t (&words)[kCount]) const {
    if (type_ == DType::kFloat32) {
      Transform(values, words, [](Wide x) { return BitCast<uint32_t>(static_cast<float>(x)); });
    } else if (type_ == DType::kFloat64) {
      Transform(values, words, [](Wide x) { return BitCast<uint64_t>(static_cast<double>(x)); });
    } else if (type_ == DType::kBool) {
      Transform(values, words, [](Wide x) { return x != 0 ? 1 : 0; });
    } else if (std::is_integral_v<Wide> && IsInteger(type_) && !mode_.saturate) {
      Transform(values, words, [](Wide x) { return BitCast<uint64_t>(x); });
    } else {
      Transform(values, words, [this](Wide x) { return EncodeSlowly(x, type_, mode_); });
    }
  }

 private:
  DType type_;
  CastMode mode_;
  int bytes_;
  uint64_t sign_bit_;
  float lowest_;
  int32_t highest_;
};

// Min and max that give NaN if either side is.
template <typename T>
TM_DEVICE T MinOrNan(T a, T b) {
  return a < b || a != a ? a : b;
}
template <typename T>
TM_DEVICE T MaxOrNan(T a, T b) {
  return a > b || a != a ? a : b;
}

}  // namespace tensormill::gpu
