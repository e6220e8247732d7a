// IndexReduce: finds the largest key of a Ranking, and its first or last position.
#include "kernels/gpu/device/consumers.h"
#include "kernels/gpu/device/fold.h"
#include "kernels/gpu/device/kernels.h"
#include "kernels/gpu/device/lazy_fold.h"
#include "kernels/gpu/device/ranking.h"

namespace tensormill::gpu {
namespace {

template <typename WordType>
struct Search {
  using Word = WordType;
  using Term = Word;
  struct Lane {
    Word key;
    uint32_t step;
  };
  struct State {
    Word key;
    int64_t position;  // arbitrary if the key is 0
  };
  static constexpr int kMaxSteps = 1 << 16;

  Search(const IndexReducePlan& plan, const KernelArgs& args)
      : ranking(IsMatch(plan.kind) ? Ranking<Word>(plan.input_type, plan.match)
                                   : Ranking<Word>(plan.input_type, RuleOf(plan))),
        matches(IsMatch(plan.kind)),
        last(matches ? plan.kind == IndexReduceKind::kLastMatch : plan.last_tie),
        value_bytes(ElementBytes(plan.input_type)),
        index_bytes(ElementBytes(plan.index_type)),
        length(plan.reduced.Count()),
        input(static_cast<const char*>(args.in[0])),
        indices(static_cast<char*>(args.out[0])),
        values(static_cast<char*>(args.out[1])),
        kept_input(plan.kept, IndexReducePlan::kInput),
        kept_output(plan.kept, IndexReducePlan::kOutput),
        kept_label(plan.kept, IndexReducePlan::kLabel),
        reduced_input(plan.reduced, 0),
        reduced_label(plan.label, 0) {}

  static RankingRule RuleOf(const IndexReducePlan& plan) {
    RankingRule rule;
    rule.smallest = plan.kind == IndexReduceKind::kMin || plan.kind == IndexReduceKind::kAbsMin;
    rule.absolute = plan.kind == IndexReduceKind::kAbsMax || plan.kind == IndexReduceKind::kAbsMin;
    rule.nan_wins = !plan.skip_nan;
    return rule;
  }

  template <int kBytes, int kCount>
  TM_DEVICE void Prepare(Word (&words)[kCount], Word (&keys)[kCount]) const {
    ranking.template Keys<kBytes>(words, keys);
  }

  TM_DEVICE Lane Start() const { return {0, 0}; }

  TM_DEVICE void Add(Lane& lane, Word key, uint32_t step) const {
    const bool wins = key > lane.key || (last && key == lane.key);
    lane.step = wins ? step : lane.step;
    lane.key = Larger(lane.key, key);
  }

  TM_DEVICE State Close(const Lane& lane, int64_t first, int64_t stride) const {
    return {lane.key, first + lane.step * stride};
  }

  TM_DEVICE State Merge(const State& a, const State& b) const {
    const bool second = a.key == b.key ? (b.position > a.position) == last : b.key > a.key;
    return {second ? b.key : a.key, second ? b.position : a.position};
  }

  TM_DEVICE void Finish(const State& state, int64_t output) const {
    // With the lowest key everywhere, all positions tie.
    const int64_t position = state.key != 0 ? state.position : last ? length - 1 : 0;
    const bool found = state.key != 0 || !matches;
    const int64_t offset = kept_output.Offset(output);
    if (indices != nullptr) {
      const int64_t index = found ? kept_label.Offset(output) + reduced_label.Offset(position) : -1;
      StoreOne<uint64_t>(indices, index_bytes, offset, index);
    }
    if (values != nullptr) {
      const int64_t source = kept_input.Offset(output) + reduced_input.Offset(position);
      if (input == nullptr) return StoreOne<uint64_t>(values, 8, offset, found ? source : -1);
      StoreOne<Word>(values, value_bytes, offset,
                     found ? LoadOne<Word>(input, value_bytes, source) : 0);
    }
  }

  Ranking<Word> ranking;
  bool matches;
  bool last;
  int value_bytes;
  int index_bytes;
  int64_t length;
  const char* input;  // null if it is lazy; see consumers.h
  char* indices;
  char* values;
  Walk kept_input;
  Walk kept_output;
  Walk kept_label;
  Walk reduced_input;
  Walk reduced_label;
};

// The usual search among floats of up to 32 bits: NaN and the first of a tie win. Comparing floats
// takes a third of the instructions that keys do, so only a thread's best becomes a key.
struct FloatSearch : Search<uint32_t> {
  using Term = float;
  struct Lane {
    float best;
    uint32_t step;
  };

  FloatSearch(const IndexReducePlan& plan, const KernelArgs& args)
      : Search(plan, args),
        format(plan.input_type),
        sign(plan.kind == IndexReduceKind::kMin ? -1 : 1) {
    ranking = Ranking<uint32_t>(DType::kFloat32, RankingRule{});
  }

  static bool Serves(const IndexReducePlan& plan) {
    const bool by_value = plan.kind == IndexReduceKind::kMax || plan.kind == IndexReduceKind::kMin;
    return IsFloat(plan.input_type) && by_value && !plan.last_tie && !plan.skip_nan;
  }

  template <int kBytes, int kCount>
  TM_DEVICE void Prepare(uint32_t (&words)[kCount], float (&terms)[kCount]) const {
    format.DecodeFloats<kBytes>(words, terms);
    Transform(terms, terms, [this](float x) { return x * sign; });
  }

  // If nothing beats -inf, the lane that has position 0 gives the answer.
  TM_DEVICE Lane Start() const { return {-HUGE_VALF, 0}; }

  TM_DEVICE void Add(Lane& lane, float x, uint32_t step) const {
    if (!(x <= lane.best) && lane.best == lane.best) lane = {x, step};
  }

  TM_DEVICE State Close(const Lane& lane, int64_t first, int64_t stride) const {
    return {ranking.FloatKey(BitCast<uint32_t>(lane.best)), first + lane.step * stride};
  }

  Format format;
  float sign;
};

}  // namespace

const char* Launch(const IndexReducePlan& plan, const KernelArgs& args, Launcher& launcher) {
  const FoldInput input(plan, args);
  if (input.element_bytes == 8) return Fold(Search<uint64_t>(plan, args), input, launcher);
  if (FloatSearch::Serves(plan)) return Fold<2, 4>(FloatSearch(plan, args), input, launcher);
  return Fold<1, 4>(Search<uint32_t>(plan, args), input, launcher);
}

bool Consume(const IndexReducePlan& plan, const LazyTensor<uint32_t>& lazy, const KernelArgs& args,
             Launcher& launcher) {
  const FoldInput input(plan, args);
  if (FloatSearch::Serves(plan)) {
    Fold(FloatSearch(plan, args), input, lazy, launcher);
  } else {
    Fold(Search<uint32_t>(plan, args), input, lazy, launcher);
  }
  return true;
}

}  // namespace tensormill::gpu
