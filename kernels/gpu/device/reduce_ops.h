// The accumulators of Reduce, as ops for fold.h.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/core/job.h"
#include "kernels/core/wide_integer.h"
#include "kernels/gpu/device/ranking.h"
#include "kernels/gpu/device/walk.h"
#include "kernels/gpu/device/words.h"

namespace tensormill::gpu {

// The last step of the kinds that add up, over `count` terms.
TM_DEVICE_CALL double FinishTotal(ReduceKind kind, double total, int64_t count) {
  if (kind == ReduceKind::kMean) return total / static_cast<double>(count);
  return kind == ReduceKind::kL2 ? sqrt(total) : log(total);
}

TM_DEVICE_CALL uint64_t FinishInteger(ReduceKind kind, DType type, UInt128 total, int64_t count) {
  if (kind == ReduceKind::kMean) return TruncatedMeanBits(static_cast<Int128>(total), count);
  return Smaller(FloorSqrt(total), IntegerMax(type));
}

// What every op knows of its plan.
struct ReduceBase {
  static constexpr int kMaxSteps = 1 << 14;

  ReduceBase(const ReducePlan& plan, const KernelArgs& args)
      : kind(plan.kind),
        skip_nan(plan.skip_nan),
        squares(kind == ReduceKind::kL2 || kind == ReduceKind::kSumSquare),
        multiplies(kind == ReduceKind::kProd),
        finishes(kind == ReduceKind::kMean || kind == ReduceKind::kL2 ||
                 kind == ReduceKind::kLogSum),
        stores_plainly(!finishes && plan.output_type == DType::kFloat32 &&
                       Walk(plan.kept, ReducePlan::kOutput).IsDense()),
        source(plan.input_type),
        result(plan.output_type),
        length(plan.reduced.Count()),
        output(static_cast<char*>(args.out[0])),
        kept(plan.kept, ReducePlan::kOutput) {}

  // What L1, L2 and the sum of squares do to each element.
  template <typename Number, int kCount>
  TM_DEVICE void Shape(Number (&terms)[kCount]) const {
    if (squares) {
      Transform(terms, terms, [](Number x) { return x * x; });
    } else if (kind == ReduceKind::kL1) {
      Transform(terms, terms, [](Number x) { return x <= 0 ? 0 - x : x; });
    }
  }

  template <typename Real, int kCount>
  TM_DEVICE void ReplaceSkipped(Real (&terms)[kCount], Real neutral) const {
    if (skip_nan) Transform(terms, terms, [neutral](Real x) { return x != x ? neutral : x; });
  }

  TM_DEVICE void StoreBits(int64_t position, uint64_t bits) const {
    StoreOne(output, result.bytes(), kept.Offset(position), bits);
  }
  TM_DEVICE void StoreReal(int64_t position, double value) const {
    if (result.type() == DType::kFloat32) {
      return Store(output + kept.Offset(position) * 4, static_cast<float>(value));
    }
    double values[1] = {value};
    uint64_t bits[1];
    result.Encode(values, bits);
    StoreBits(position, bits[0]);
  }
  TM_DEVICE void StoreTotal(int64_t position, double total, int64_t count) const {
    if (stores_plainly) return Store(output + position * 4, static_cast<float>(total));
    StoreReal(position, finishes ? FinishTotal(kind, total, count) : total);
  }
  TM_DEVICE void StoreInteger(int64_t position, UInt128 total) const {
    const bool more = kind == ReduceKind::kMean || kind == ReduceKind::kL2;
    StoreBits(position, more ? FinishInteger(kind, result.type(), total, length)
                             : static_cast<uint64_t>(total));
  }

  ReduceKind kind;
  bool skip_nan;
  bool squares;
  bool multiplies;
  bool finishes;        // by FinishTotal
  bool stores_plainly;  // a total as it is, into dense float32
  Format source;
  Format result;
  int64_t length;
  char* output;
  Walk kept;
};

// Short sums in a narrow type, merged in a wide one.
template <typename Narrow, typename Wide, typename WordType = uint32_t>
struct TwoLevelSum : ReduceBase {
  using Word = WordType;
  using Term = Narrow;
  using Lane = Narrow;
  using State = Wide;
  using ReduceBase::ReduceBase;

  TM_DEVICE Lane Start() const { return -Narrow{0}; }  // a sum of -0 alone is -0
  TM_DEVICE void Add(Lane& lane, Term term, uint32_t /*step*/) const { lane += term; }
  TM_DEVICE State Close(Lane lane, int64_t /*first*/, int64_t /*stride*/) const { return lane; }
  TM_DEVICE State Merge(State a, State b) const { return a + b; }
};

// Sums of float16, bfloat16 and float32.
struct FloatSum : TwoLevelSum<float, double> {
  using TwoLevelSum::TwoLevelSum;
  static constexpr int kMaxSteps = 128;  // which bounds the relative error by 2^-17

  template <int kBytes, int kCount>
  TM_DEVICE void Prepare(Word (&words)[kCount], float (&terms)[kCount]) const {
    source.DecodeFloats<kBytes>(words, terms);
    ReplaceSkipped(terms, 0.0F);
    Shape(terms);
  }
  TM_DEVICE void Finish(double total, int64_t position) const {
    StoreTotal(position, total, length);
  }
};

// L2 of the same types, whose squares cannot leave the range of a float64.
struct FloatNorm : TwoLevelSum<double, double> {
  using TwoLevelSum::TwoLevelSum;
  using Term = float;

  template <int kBytes, int kCount>
  TM_DEVICE void Prepare(Word (&words)[kCount], float (&terms)[kCount]) const {
    source.DecodeFloats<kBytes>(words, terms);
    ReplaceSkipped(terms, 0.0F);
  }
  TM_DEVICE void Add(double& lane, double term, uint32_t /*step*/) const {
    lane = fma(term, term, lane);
  }
  TM_DEVICE void Finish(double total, int64_t position) const {
    StoreTotal(position, total, length);
  }
};

// Sums of integers that wrap.
struct WrappingSum : TwoLevelSum<uint64_t, uint64_t, uint64_t> {
  using TwoLevelSum::TwoLevelSum;

  template <int kBytes, int kCount>
  TM_DEVICE void Prepare(Word (&words)[kCount], uint64_t (&terms)[kCount]) const {
    if (source.bytes() < 8) source.Extend(words);
    Transform(words, terms, [](uint64_t number) { return number; });
  }
  TM_DEVICE void Finish(uint64_t total, int64_t position) const { StoreBits(position, total); }
};

// Exact sums of int8, uint8 and bool. kMaxSteps of their squares fit in a lane.
struct ByteSum : TwoLevelSum<int32_t, int64_t> {
  using TwoLevelSum::TwoLevelSum;

  template <int kBytes, int kCount>
  TM_DEVICE void Prepare(Word (&words)[kCount], int32_t (&terms)[kCount]) const {
    source.Extend(words);
    Transform(words, terms, [](int32_t number) { return number; });
    Shape(terms);
  }
  TM_DEVICE void Finish(int64_t total, int64_t position) const {
    if (IsFloat(result.type())) return StoreTotal(position, static_cast<double>(total), length);
    StoreInteger(position, static_cast<Int128>(total));
  }
};

// For ops whose threads accumulate just what they merge.
template <typename WordType, typename TermType, typename StateType>
struct OneLevel : ReduceBase {
  using Word = WordType;
  using Term = TermType;
  using Lane = StateType;
  using State = StateType;
  using ReduceBase::ReduceBase;

  TM_DEVICE State Close(const Lane& lane, int64_t /*first*/, int64_t /*stride*/) const {
    return lane;
  }
};

struct CountedTotal {
  double total;
  int64_t skipped;
};

// Sums and products of any type, in float64.
struct RealFold : OneLevel<uint64_t, double, CountedTotal> {
  using OneLevel::OneLevel;

  template <int kBytes, int kCount>
  TM_DEVICE void Prepare(Word (&words)[kCount], double (&terms)[kCount]) const {
    source.Decode(words, terms);
    Shape(terms);
  }
  TM_DEVICE Lane Start() const { return {multiplies ? 1.0 : -0.0, 0}; }
  TM_DEVICE void Add(Lane& lane, double term, uint32_t /*step*/) const {
    if (skip_nan && term != term) {
      ++lane.skipped;
    } else {
      lane = Merge(lane, {term, 0});
    }
  }
  TM_DEVICE State Merge(const State& a, const State& b) const {
    return {multiplies ? a.total * b.total : a.total + b.total, a.skipped + b.skipped};
  }
  TM_DEVICE void Finish(const State& state, int64_t position) const {
    const int64_t count = length - state.skipped;
    StoreTotal(position, count == 0 && !multiplies ? 0.0 : state.total, count);
  }
};

// Sums and products of integers, in 128 bits.
struct IntegerFold : OneLevel<uint64_t, uint64_t, UInt128> {
  using OneLevel::OneLevel;

  template <int kBytes, int kCount>
  TM_DEVICE void Prepare(Word (&words)[kCount], uint64_t (&terms)[kCount]) const {
    source.Extend(words);
    const bool drops_sign = IsSigned(source.type()) && (squares || kind == ReduceKind::kL1);
    Transform(words, terms, [drops_sign](uint64_t x) { return drops_sign && x >> 63 ? 0 - x : x; });
  }
  TM_DEVICE Lane Start() const { return multiplies ? 1 : 0; }
  TM_DEVICE void Add(Lane& lane, uint64_t term, uint32_t /*step*/) const {
    if (squares) {
      lane = Merge(lane, UInt128{term} * term);
    } else if (multiplies) {
      lane = static_cast<uint64_t>(lane) * term;
    } else {
      lane += IsSigned(source.type()) ? static_cast<UInt128>(static_cast<int64_t>(term)) : term;
    }
  }
  TM_DEVICE State Merge(State a, State b) const {
    if (multiplies) return static_cast<uint64_t>(a) * static_cast<uint64_t>(b);
    return kind == ReduceKind::kL2 ? SaturatingAdd(a, b) : a + b;
  }
  TM_DEVICE void Finish(State total, int64_t position) const { StoreInteger(position, total); }
};

struct BandedSquares {
  double tiny;  // scaled up
  double plain;
  double huge;  // scaled down
};

// L2 of float64, whose squares can leave its range: three sums, by the size of the element.
struct DoubleNorm : OneLevel<uint64_t, double, BandedSquares> {
  using OneLevel::OneLevel;
  static constexpr double kBand = 0x1p450;
  static constexpr double kScale = 0x1p600;

  template <int kBytes, int kCount>
  TM_DEVICE void Prepare(Word (&words)[kCount], double (&terms)[kCount]) const {
    Transform(words, terms, [](uint64_t word) { return fabs(BitCast<double>(word)); });
    ReplaceSkipped(terms, 0.0);
  }
  TM_DEVICE Lane Start() const { return {0, 0, 0}; }
  TM_DEVICE void Add(Lane& lane, double x, uint32_t /*step*/) const {
    if (x < 1 / kBand) {
      lane.tiny += (x * kScale) * (x * kScale);
    } else if (x > kBand) {
      lane.huge += (x / kScale) * (x / kScale);
    } else {
      lane.plain += x * x;
    }
  }
  TM_DEVICE State Merge(const State& a, const State& b) const {
    return {a.tiny + b.tiny, a.plain + b.plain, a.huge + b.huge};
  }
  TM_DEVICE void Finish(const State& sums, int64_t position) const {
    double total = sums.tiny;
    double scale = 1 / kScale;
    if (sums.huge != 0) {
      total = sums.huge + sums.plain / kScale / kScale;
      scale = kScale;
    } else if (sums.plain != 0) {
      total = sums.plain + sums.tiny / kScale / kScale;
      scale = 1;
    }
    StoreReal(position, FinishTotal(kind, total, length) * scale);
  }
};

// log(sum) + peak, where the sum is of exp(x - peak).
template <typename Real, typename WordType>
struct LogSumExp : ReduceBase {
  template <typename Total>
  struct Scaled {
    Real peak;
    Total sum;
  };
  using Word = WordType;
  using Term = Real;
  using Lane = Scaled<Real>;
  using State = Scaled<double>;
  using ReduceBase::ReduceBase;
  static constexpr int kMaxSteps = 64;

  template <int kBytes, int kCount>
  TM_DEVICE void Prepare(Word (&words)[kCount], Real (&terms)[kCount]) const {
    if constexpr (sizeof(Real) == 4) {
      source.DecodeFloats<kBytes>(words, terms);
    } else {
      source.Decode(words, terms);
    }
    ReplaceSkipped<Real>(terms, -HUGE_VALF);
  }
  TM_DEVICE Lane Start() const { return {-HUGE_VALF, 0}; }
  TM_DEVICE void Add(Lane& lane, Real x, uint32_t /*step*/) const { lane = Merge(lane, {x, 1}); }
  TM_DEVICE State Close(const Lane& lane, int64_t /*first*/, int64_t /*stride*/) const {
    return {lane.peak, lane.sum};
  }
  template <typename Total>
  TM_DEVICE Scaled<Total> Merge(const Scaled<Total>& a, const Scaled<Total>& b) const {
    // Equal infinities have no difference to take.
    const Real ratio = std::exp(a.peak == b.peak ? 0 : -std::fabs(a.peak - b.peak));
    const bool rises = b.peak > a.peak;
    return {rises ? b.peak : a.peak, (rises ? a.sum : b.sum) * ratio + (rises ? b.sum : a.sum)};
  }
  TM_DEVICE void Finish(const State& state, int64_t position) const {
    StoreReal(position, state.peak + FinishTotal(kind, state.sum, length));
  }
};

// Min, max, any and all: the largest key of a Ranking.
template <typename Word>
struct Extreme : OneLevel<Word, Word, Word> {
  Extreme(const ReducePlan& plan, const KernelArgs& args, const Ranking<Word>& order)
      : OneLevel<Word, Word, Word>(plan, args), ranking(order) {}

  template <int kBytes, int kCount>
  TM_DEVICE void Prepare(Word (&words)[kCount], Word (&keys)[kCount]) const {
    ranking.template Keys<kBytes>(words, keys);
  }
  TM_DEVICE Word Start() const { return 0; }
  TM_DEVICE void Add(Word& lane, Word key, uint32_t /*step*/) const { lane = Larger(lane, key); }
  TM_DEVICE Word Merge(Word a, Word b) const { return Larger(a, b); }
  TM_DEVICE void Finish(Word key, int64_t position) const {
    if (this->kind == ReduceKind::kAny) return this->StoreBits(position, key);
    this->StoreBits(position, this->kind == ReduceKind::kAll ? 1 - key : ranking.Element(key));
  }

  Ranking<Word> ranking;
};

}  // namespace tensormill::gpu
