// Maps elements of any type to unsigned keys, so that every search (min, max, their absolute forms,
// a match, any, all, top k) is one for the largest key.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/core/plans.h"
#include "kernels/gpu/device/numbers.h"

namespace tensormill::gpu {

struct RankingRule {
  bool smallest = false;
  bool absolute = false;
  bool nan_wins = true;  // or else it loses to every number
  bool zeros_tie = true;
};

// Keys fill a Word from the top, whatever the element's width.
template <typename Word>
class Ranking {
 public:
  Ranking() = default;

  Ranking(DType type, const RankingRule& rule)
      : shift_(kBits - 8 * ElementBytes(type)),
        is_float_(IsFloat(type)),
        is_bool_(type == DType::kBool),
        negates_(rule.absolute && IsSigned(type)),
        matches_(false),
        outside_(false),
        sign_(rule.absolute ? 0 : kTop),
        tie_(rule.zeros_tie ? ~Word{0} : 0),
        flip_((is_float_ || (IsSigned(type) && !rule.absolute) ? kTop : 0) ^
              (rule.smallest ? ~Word{0} : 0)),
        infinity_(is_float_ ? static_cast<Word>(FloatBits(type, HUGE_VAL)) << shift_ : 0),
        nan_key_(rule.nan_wins ? ~Word{0} : 0),
        low_(0),
        span_(0) {}

  // The key is 1 for a match, and otherwise 0.
  Ranking(DType type, const MatchRange& range) : Ranking(type, RankingRule{}) {
    matches_ = true;
    outside_ = range.outside;
    Word high = 0;
    if (is_float_) {
      low_ = BoundKey(type, range.low.real, 1);
      high = BoundKey(type, range.high.real, -1);
      if (high < low_) low_ = high = ~Word{0};  // no number's key
      nan_key_ = range.nan_matches != outside_ ? low_ : 0;
    } else {
      const bool empty = IsSigned(type) ? range.high.integer < range.low.integer
                                        : range.high.natural < range.low.natural;
      low_ = empty ? 0 : IntegerKey(static_cast<Word>(range.low.natural) << shift_);
      high = empty ? ~Word{0} : IntegerKey(static_cast<Word>(range.high.natural) << shift_);
      outside_ = outside_ != empty;
    }
    span_ = high - low_;
  }

  // The number of low bits that do not tell keys apart.
  TM_PORTABLE int shift() const { return shift_; }

  // kBytes is the element's width, or 0 if that is known only at run time.
  template <int kBytes, int kCount>
  TM_DEVICE void Keys(const Word (&words)[kCount], Word (&keys)[kCount]) const {
    const int shift = kBytes == 0 ? shift_ : kBits - 8 * kBytes;
    Transform(words, keys, [&](Word word) { return word << shift; });
    if (kBytes != 1 && is_float_) {
      Transform(keys, keys, [this](Word bits) { return FloatKey(bits); });
    } else {
      if (negates_) {
        Transform(keys, keys, [](Word bits) { return (bits & kTop) != 0 ? 0 - bits : bits; });
      } else if (kBytes <= 1 && is_bool_) {
        Transform(keys, keys, [&](Word bits) { return Smaller(bits, Word{1} << shift); });
      }
      Transform(keys, keys, [this](Word bits) { return IntegerKey(bits); });
    }
    if (matches_) {
      Transform(keys, keys, [this](Word key) { return (key - low_ <= span_) != outside_ ? 1 : 0; });
    }
  }

  TM_DEVICE Word Key(Word word) const {
    Word words[1] = {word};
    Keys<0>(words, words);
    return words[0];
  }

  // For a float whose bits fill the word from the top, and a rule that is no match.
  TM_PORTABLE Word FloatKey(Word bits) const {
    const Word size = bits & ~kTop;
    const Word negative = static_cast<std::make_signed_t<Word>>(bits & sign_) >> (kBits - 1);
    return size > infinity_ ? nan_key_ : ((size ^ negative) - (negative & tie_)) ^ flip_;
  }

  // An element with this key, under a rule that is not absolute and keeps the zeros apart.
  TM_DEVICE Word Element(Word key) const {
    const Word bits = key ^ flip_;
    return (is_float_ && (bits & kTop) != 0 ? ~bits | kTop : bits) >> shift_;
  }

 private:
  static constexpr int kBits = 8 * sizeof(Word);
  static constexpr Word kTop = Word{1} << (kBits - 1);

  TM_PORTABLE Word IntegerKey(Word bits) const { return bits ^ flip_; }

  static uint64_t FloatBits(DType type, double value) {
    if (type == DType::kFloat64) return BitCast<uint64_t>(value);
    if (type == DType::kFloat32) return BitCast<uint32_t>(static_cast<float>(value));
    return (type == DType::kFloat16 ? FloatToFloat16 : FloatToBFloat16)(RoundToOdd(value));
  }

  // The key of the first number of `type` that is met going from `bound` in `direction`.
  Word BoundKey(DType type, double bound, int direction) const {
    const uint64_t bits = FloatBits(type, bound);
    const Word key = FloatKey(static_cast<Word>(bits) << shift_);
    if (ElementBytes(type) > 2) return key;
    const double rounded = (type == DType::kFloat16 ? Float16ToFloat : BFloat16ToFloat)(bits);
    const bool fell_short = direction > 0 ? rounded < bound : rounded > bound;
    return fell_short ? key + (static_cast<Word>(direction) << shift_) : key;
  }

  int shift_;
  bool is_float_;
  bool is_bool_;
  bool negates_;
  bool matches_;
  bool outside_;
  Word sign_;  // the bit that makes a float negative, if any does
  Word tie_;
  Word flip_;
  Word infinity_;
  Word nan_key_;
  Word low_;
  Word span_;
};

}  // namespace tensormill::gpu
