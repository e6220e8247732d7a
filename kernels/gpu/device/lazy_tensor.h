// A fused kernel's formula, as the dense tensor that it would write. A thread interprets it for
// several elements at a time, in registers. All threads take the same branches, so those cost
// little.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/core/job.h"
#include "kernels/gpu/device/arithmetic.h"
#include "kernels/gpu/device/bilinear.h"
#include "kernels/gpu/device/functions.h"
#include "kernels/gpu/device/runs.h"
#include "kernels/gpu/device/softmax.h"
#include "kernels/gpu/device/steps.h"
#include "kernels/gpu/device/walk.h"
#include "kernels/gpu/device/words.h"

namespace tensormill::gpu {

// Word is uint32_t for a formula that IsNarrow, and else uint64_t.
template <typename Word>
class LazyTensor {
 public:
  using Cursor = int64_t;

  // It is read from position `slab_first` on. A producer in bulk has put those elements into
  // `slab`.
  LazyTensor(const FusedPlan& plan, const KernelArgs& args, const void* slab = nullptr,
             int64_t slab_first = 0)
      : producer_(slab == nullptr ? plan.producer : Producer::kNone),
        produced_type_(plan.formula.types[Formula::kProduced]),
        steps_(plan.formula, producer_ != Producer::kNone) {
    if (resizes()) bilinear_ = Bilinear(plan.bilinear, args.in[0], args.in[1]);
    starts_plane_ = resizes() && slab_first % bilinear_.plane() == 0;
    for (int type = 0; type < kDTypeCount; ++type)
      formats_[type] = Format(static_cast<DType>(type));
    for (int leaf = 0; leaf < plan.formula.leaf_count; ++leaf) {
      SetLeaf(leaf, args.in[FusedPlan::kFirstLeaf + leaf], plan.formula.types[leaf],
              {plan.formula.leaves[leaf], 0});
    }
    const uintptr_t origin =
        reinterpret_cast<uintptr_t>(slab) - slab_first * ElementBytes(produced_type_);
    SetLeaf(Formula::kProduced, reinterpret_cast<const char*>(origin), produced_type_,
            LeafWalk::Dense(plan.Count()));
  }

  LazyTensor(const FusedPlan& plan, const KernelArgs& args, const LazySoftmax& softmax)
      : LazyTensor(plan, args) {
    softmax_ = softmax;
  }

  TM_PORTABLE bool resizes() const { return producer_ == Producer::kBilinear; }

  // For Sweep: `times` runs, each `stride` positions after the one before.
  struct Series {
    TM_DEVICE int64_t SourceStep(int n) const { return n + 1 < times ? source_stride : 0; }

    int times;
    int64_t stride;
    int64_t source_stride;  // the same in a resize's source, or 0 if its runs are not strips
  };

  // Whether runs go down the columns of a resize, in a tensor cut into ranges of `span`.
  bool InStrips(int64_t span) const { return starts_plane_ && span % bilinear_.plane() == 0; }

  // The size of the ranges that runs should then not leave.
  int64_t RunSpan(int64_t span) const { return InStrips(span) ? bilinear_.plane() : span; }

  // Runs of `length` for each of `groups` ranges of `span` positions, in the direction that is
  // quickest.
  Runs Deal(int64_t groups, int64_t span, int length) const {
    if (!InStrips(span)) return {groups, span, kBlockThreads, length};
    return {groups * (span / bilinear_.plane()), bilinear_.plane(), bilinear_.width(), length};
  }

  // Goes with the runs that are dealt for the same `span`.
  Series Repeat(int64_t times, int64_t span) const {
    return {static_cast<int>(times), span,
            InStrips(span) ? span / bilinear_.plane() * bilinear_.source_plane() : 0};
  }

  TM_DEVICE Cursor At(int64_t position) const { return position; }

  // As StoredTensor's, for a walk of one axis.
  template <int kCount>
  TM_DEVICE void Load(Cursor start, const Walk& walk, int64_t first, int step, FirstFew valid,
                      Word (&words)[kCount]) const {
    Load(start + first * walk.inner_stride(), step * walk.inner_stride(), valid, words);
  }

  // The elements at positions `first`, `first + step` and so on. Those that are not valid are
  // arbitrary.
  template <int kCount>
  TM_DEVICE void Load(int64_t first, int64_t step, FirstFew valid, Word (&x)[kCount]) const {
    TM_UNROLL
    for (int i = 0; i < kCount; ++i) x[i] = 0;
    if (valid.count <= 0) return;
    if (producer_ != Producer::kNone) Produce(first, step, valid, x);
    Evaluate(first, step, valid, x);
  }

  // Calls visit(n, words) with what Load gives for the n-th run of a series. A resize finds its
  // taps only once for them all.
  template <int kCount, typename Visit>
  TM_DEVICE void Sweep(int64_t first, int64_t step, FirstFew valid, const Series& series,
                       Visit visit) const {
    using Real = std::conditional_t<sizeof(Word) == 4, float, double>;
    if (valid.count <= 0) return;
    Bilinear::Strip<float, kCount> strip{};
    const bool is_double = sizeof(Word) == 8 && produced_type_ == DType::kFloat64;
    if (series.source_stride != 0 && !is_double) {
      strip = bilinear_.FindStrip<float, kCount>(first, valid);
    }
    TM_NO_UNROLL
    for (int n = 0; n < series.times; ++n, first += series.stride) {
      Word x[kCount] = {};
      if (series.source_stride == 0) {
        if (producer_ != Producer::kNone) Produce(first, step, valid, x);
      } else if (is_double) {
        auto wide_strip = bilinear_.FindStrip<Real, kCount>(first, valid);
        bilinear_.Load(wide_strip, valid, 0, x);
      } else {
        bilinear_.Load(strip, valid, series.SourceStep(n), x);
      }
      Evaluate(first, step, valid, x);
      visit(n, x);
    }
  }

  // Whether SweepResized, which needs far fewer registers, can stand in for Sweep.
  bool OnlyResizes(const Series& series) const {
    return series.source_stride != 0 && steps_.count == 0;
  }

  template <int kCount, typename Visit>
  TM_DEVICE void SweepResized(int64_t first, FirstFew valid, const Series& series,
                              Visit visit) const {
    if (valid.count <= 0) return;
    auto strip = bilinear_.FindStrip<float, kCount>(first, valid);
    TM_NO_UNROLL
    for (int n = 0; n < series.times; ++n) {
      Word x[kCount];
      bilinear_.Load(strip, valid, series.SourceStep(n), x);
      visit(n, x);
    }
  }

 private:
  using Producer = FusedPlan::Producer;
  using Step = Steps::Step;
  using Kind = Step::Kind;
  using LeafWalk = BasicWalk<Formula::kMaxLeafRank>;

  struct Leaf {
    const char* data;
    LeafWalk walk;
  };
  // Apart from Leaf, where padding would make a kernel's arguments too large.
  struct LeafForm {
    uint8_t bytes;
    bool dense;
  };

  void SetLeaf(int leaf, const void* data, DType type, const LeafWalk& walk) {
    leaves_[leaf] = {static_cast<const char*>(data), walk};
    forms_[leaf] = {static_cast<uint8_t>(ElementBytes(type)), walk.IsDense()};
  }

  // Turns the producer's elements into the formula's. Each part of a step works in place, so that
  // one which is left out costs a branch and no copies.
  template <int kCount>
  TM_DEVICE void Evaluate(int64_t first, int64_t step, FirstFew valid, Word (&x)[kCount]) const {
    // Indexed at run time, so these are in the thread's memory, which few formulas then touch.
    Word slots[Formula::kMaxKept][kCount];
    if (steps_.count == 0) return;
    if (steps_.produced_slot != Steps::kNoSlot) Copy(x, slots[steps_.produced_slot]);
    TM_NO_UNROLL
    for (int index = 0; index < steps_.count; ++index) {
      const Step& now = steps_.list[index];
      if constexpr (sizeof(Word) == 4) {
        if (now.by_number) {
          ExecuteByNumber(now, x);
          continue;
        }
      }
      const auto fetch = [&](int operand, Word(&words)[kCount]) {
        const int from = now.operands[operand];
        if (from == Steps::kLatest) return Copy(x, words);
        if (from >= Steps::kFirstSlot) return Copy(slots[from - Steps::kFirstSlot], words);
        ReadLeaf(leaves_[from], forms_[from], first, step, valid, words);
      };
      uint32_t chosen = 0;
      Word y[kCount] = {};
      if (now.kind == Kind::kWhere) {
        fetch(2, y);
        TM_UNROLL
        for (int i = 0; i < kCount; ++i) chosen |= (y[i] != 0 ? 1U : 0U) << i;
      }
      if (now.arity() > 1) fetch(1, y);
      fetch(0, x);
      if (now.kind == Kind::kWhere) {
        TM_UNROLL
        for (int i = 0; i < kCount; ++i) x[i] = (chosen >> i & 1) != 0 ? x[i] : y[i];
      } else {
        Execute(now, x, y);
      }
      if (now.slot != Steps::kNoSlot) Copy(x, slots[now.slot]);
    }
  }

  template <int kCount>
  TM_DEVICE static void Copy(const Word (&from)[kCount], Word (&to)[kCount]) {
    Transform(from, to, [](Word word) { return word; });
  }

  TM_DEVICE const Format& FormatOf(DType type) const { return formats_[static_cast<int>(type)]; }

  TM_DEVICE Operation OperationOf(const Step& step) const {
    return {step.map, step.compute_type, FormatOf(step.types[0]), FormatOf(step.types[1]),
            FormatOf(step.result_type)};
  }

  template <int kCount>
  TM_DEVICE void Produce(int64_t first, int64_t step, FirstFew valid, Word (&words)[kCount]) const {
    if constexpr (sizeof(Word) == 8) {
      if (produced_type_ == DType::kFloat64)
        return bilinear_.Load<double>(first, step, valid, words);
    } else if (!resizes()) {
      return softmax_.Load(first, step, valid, words);
    }
    bilinear_.Load<float>(first, step, valid, words);
  }

  template <int kCount>
  TM_DEVICE static void ReadLeaf(const Leaf& leaf, LeafForm form, int64_t first, int64_t step,
                                 FirstFew valid, Word (&words)[kCount]) {
    const int bytes = form.bytes;
    if (form.dense && step == kBlockThreads) {
      return LoadAcrossBlock(leaf.data + first * bytes, bytes, valid, words);
    }
    if (leaf.walk.IsConstant()) {
      const Word word = LoadOne<Word>(leaf.data, bytes, 0);
      TM_UNROLL
      for (int i = 0; i < kCount; ++i) words[i] = word;
      return;
    }
    // Eight at a time, or their offsets would fill the registers.
    constexpr int kMost = kCount < 8 ? kCount : 8;
    TM_UNROLL
    for (int done = 0; done < kCount; done += kMost) {
      int64_t offsets[kMost];
      leaf.walk.Offsets(first + done * step, step, offsets);
      LoadEach(leaf.data, bytes, offsets, FirstFew{valid.count - done}, words + done);
    }
  }

  // Leaves the results in `x`, zero-extended.
  template <int kCount>
  TM_DEVICE void Execute(const Step& step, Word (&x)[kCount], Word (&y)[kCount]) const {
    if constexpr (sizeof(Word) == 8) {
      ExecuteWide(step, x, y);
    } else if (step.domain == Domain::kFloat32) {
      ExecuteInFloat32(step, x, y);
      if (step.result_type == DType::kFloat32) return;
      if (step.gives_flag) return ToFlags(x);
      float values[kCount];
      Transform(x, values, [](Word word) { return BitCast<float>(word); });
      FormatOf(step.result_type).With(step.cast).Encode(values, x);
    } else if (step.kind == Kind::kMap) {
      InInt32::Run(OperationOf(step), x, y);
    } else {
      FormatOf(step.types[0]).Extend(x);
    }
    const Word mask = ~Word{0} >> 8 * (sizeof(Word) - FormatOf(step.result_type).bytes());
    Transform(x, x, [mask](Word word) { return word & mask; });
  }

  // Of a comparison's 0.0 and 1.0, the top three bits are 0 and 1.
  template <int kCount>
  TM_DEVICE static void ToFlags(Word (&x)[kCount]) {
    Transform(x, x, [](Word word) { return word >> 29; });
  }

  template <int kCount>
  TM_DEVICE void ExecuteByNumber(const Step& step, Word (&x)[kCount]) const {
    const auto number = gpu::Load<float>(leaves_[step.operands[1]].data);
    float a[kCount];
    float b[kCount];
    Transform(x, a, [](Word word) { return BitCast<float>(word); });
    Transform(x, b, [number](Word /*word*/) { return number; });
    // No such step divides, and saying so leaves that long code out.
    if (step.map != MapKind::kDivide) Operation{step.map}.Apply<float>(a, b);
    Transform(a, x, [](float value) { return BitCast<Word>(value); });
    if (step.gives_flag) ToFlags(x);
  }

  template <typename Number, int kCount>
  TM_DEVICE static void ApplyFunction(const Step& step, Number (&a)[kCount],
                                      const Number (&b)[kCount]) {
    if (step.kind == Kind::kUnary) return Apply(step.unary, a);
    Zip(a, b, [](Number base, Number exponent) { return Power(base, exponent); });
  }

  // Leaves float32s in `x`.
  template <int kCount>
  TM_DEVICE void ExecuteInFloat32(const Step& step, Word (&x)[kCount], Word (&y)[kCount]) const {
    const auto decode = [&](DType type, Word(&words)[kCount], float(&values)[kCount]) {
      if (type != DType::kFloat32) return FormatOf(type).Decode(words, values);
      Transform(words, values, [](Word word) { return BitCast<float>(word); });
    };
    float a[kCount];
    float b[kCount];
    decode(step.types[0], x, a);
    decode(step.types[1], y, b);
    if (step.kind == Kind::kMap && step.map != MapKind::kPow) {
      Operation{step.map}.Apply<float>(a, b);
    } else if (step.kind != Kind::kCast) {
      ApplyFunction(step, a, b);
    }
    Transform(a, x, [](float value) { return BitCast<Word>(value); });
  }

  template <int kCount>
  TM_DEVICE void ExecuteWide(const Step& step, Word (&x)[kCount], Word (&y)[kCount]) const {
    const Operation op = OperationOf(step);
    if (step.kind == Kind::kMap && step.map != MapKind::kPow) return InWideTypes::Run(op, x, y);
    const Format result = op.output_format.With(step.cast);
    const DType type = step.kind == Kind::kCast ? step.types[0] : step.compute_type;
    if (!IsFloat(type)) {
      op.a_format.Extend(x);
      op.b_format.Extend(y);
      if (type == DType::kUInt64) return FinishIntegers<uint64_t>(step, result, x, y);
      return FinishIntegers<int64_t>(step, result, x, y);
    }
    double a[kCount];
    double b[kCount];
    op.a_format.Decode(x, a);
    op.b_format.Decode(y, b);
    if (step.kind != Kind::kCast && type == DType::kFloat32) {
      float narrow_a[kCount];
      float narrow_b[kCount];
      Transform(a, narrow_a, [](double value) { return static_cast<float>(value); });
      Transform(b, narrow_b, [](double value) { return static_cast<float>(value); });
      ApplyFunction(step, narrow_a, narrow_b);
      Transform(narrow_a, a, [](float value) { return value; });
    } else if (step.kind != Kind::kCast) {
      ApplyFunction(step, a, b);
    }
    result.Encode(a, x);
  }

  template <typename Integer, int kCount>
  TM_DEVICE static void FinishIntegers(const Step& step, const Format& result, Word (&x)[kCount],
                                       const Word (&y)[kCount]) {
    Integer a[kCount];
    TM_UNROLL
    for (int i = 0; i < kCount; ++i) {
      a[i] = step.kind == Kind::kCast ? x[i] : Power<Integer>(x[i], y[i]);
    }
    result.Encode(a, x);
  }

  Producer producer_;  // if it runs in registers
  bool starts_plane_;  // of a resize
  DType produced_type_;
  LeafForm forms_[Formula::kFirstResult] = {};
  Steps steps_;
  union {
    Bilinear bilinear_{};
    LazySoftmax softmax_;
  };
  Format formats_[kDTypeCount];
  Leaf leaves_[Formula::kFirstResult] = {};
};

}  // namespace tensormill::gpu
