// A fused kernel. The common consumers read the formula in their registers, and so a resize or a
// float32 softmax before it. A product needs a kernel of its own, so it hands its rows over in
// slabs that stay in the second-level cache. The rarer producers and consumers use such slabs too.
#include <algorithm>
#include <numeric>

#include "kernels/gpu/device/consumers.h"
#include "kernels/gpu/device/kernels.h"
#include "kernels/gpu/device/lazy_tensor.h"
#include "kernels/gpu/device/matmul.h"
#include "kernels/gpu/device/packed_formula.h"
#include "kernels/gpu/device/softmax.h"

namespace tensormill::gpu {
namespace {

using Consumer = FusedPlan::Consumer;
using Producer = FusedPlan::Producer;

// A device's cache grows with its multiprocessors. This makes 33 MiB of an H100's 50.
constexpr int64_t kSlabBytesPerBlock = 64 << 10;

// Stores the elements from position `first` on. With kSweeps, a thread takes its run in a series of
// spans, which suits a resize but needs more registers.
template <typename Word, bool kSweeps>
struct StoreKernel {
  static constexpr int kCount = sizeof(Word) == 4 ? 16 : 4;
  using Series = typename LazyTensor<Word>::Series;

  TM_DEVICE void operator()(int64_t block) const {
    const Runs::Run run = runs.OfThread(block);
    const int64_t span = run.group * series.times;
    const int64_t start = span * runs.span() + run.first;
    const auto write = [&](int n, const Word(&words)[kCount]) {
      if (run.valid(kCount - 1)) return Write(start + n * runs.span(), Every(), words);
      Write(start + n * runs.span(), run.valid, words);
    };
    if constexpr (kSweeps) {
      Series own = series;
      own.times = static_cast<int>(Smaller<int64_t>(series.times, spans - span));
      lazy.template Sweep<kCount>(first + start, step(), run.valid, own, write);
    } else {
      Word words[kCount];
      lazy.Load(first + start, step(), run.valid, words);
      write(0, words);
    }
  }

  TM_DEVICE int64_t step() const { return kSweeps ? runs.step() : kBlockThreads; }

  template <typename Valid>
  TM_DEVICE void Write(int64_t start, Valid valid, const Word (&words)[kCount]) const {
    WithWidth<Word>(bytes, [&](auto bits) {
      auto* place = reinterpret_cast<decltype(bits)*>(out) + start;
      TM_UNROLL
      for (int i = 0; i < kCount; ++i, place += step()) {
        if (valid(i)) Store(place, static_cast<decltype(bits)>(words[i]));
      }
    });
  }

  LazyTensor<Word> lazy;
  Runs runs;
  Series series;
  int64_t spans;
  int64_t first;
  char* out;
  int bytes;
};

// Gives the elements at the positions that a consumer has found, and 0 for a negative one.
struct RecallKernel {
  TM_DEVICE void operator()(int64_t block) const {
    const int64_t item = ItemOfThread(block);
    if (item >= count) return;
    const int64_t position = positions[item];
    uint32_t words[1];
    lazy.Load(position, 0, FirstFew{position < 0 ? 0 : 1}, words);
    StoreOne(out, bytes, item, words[0]);
  }

  LazyTensor<uint32_t> lazy;
  const int64_t* positions;
  int64_t count;
  char* out;
  int bytes;
};

}  // namespace

template <>
[[maybe_unused]] inline constexpr int kResidentBlocks<StoreKernel<uint32_t, false>> = 3;
template <>
[[maybe_unused]] inline constexpr int kResidentBlocks<StoreKernel<uint32_t, true>> = 2;

namespace {

class FusedLaunch {
 public:
  FusedLaunch(const FusedPlan& plan, const KernelArgs& args, Launcher& launcher)
      : plan_(plan),
        args_(args),
        launcher_(launcher),
        narrow_(IsNarrow(plan.formula)),
        bytes_(ElementBytes(plan.formula.result_type())),
        results_(plan.consumer == Consumer::kTopK ? plan.top_k.k : plan.inner) {}

  const char* Run() {
    if (plan_.producer == Producer::kNone && RunPacked()) return "gpu.fused.packed";
    if (!plan_.ProducesInBulk() && plan_.consumer == Consumer::kStore) {
      Store(0, plan_.Count(), nullptr, args_.out[0]);
      return "gpu.fused.store";
    }
    if (ConsumeInRegisters()) return "gpu.fused.registers";
    RunInSlabs();
    return "gpu.fused.slabs";
  }

 private:
  bool RunPacked() {
    const Formula& formula = plan_.formula;
    const void* const* leaves = args_.in + FusedPlan::kFirstLeaf;
    if (plan_.consumer == Consumer::kStore) {
      return StorePacked(formula, leaves, plan_.Count(), args_.out[0], launcher_);
    }
    const DType type = formula.result_type();
    const int64_t count = plan_.Count();
    if (plan_.consumer != Consumer::kReduce || PackedTypeOf(formula, leaves, count) != type) {
      return false;
    }
    const auto fold = [&](const auto& packed) {
      return Consume(plan_.reduce, packed, args_, launcher_);
    };
    if (type == DType::kFloat16)
      return fold(PackedFormula<DType::kFloat16>(formula, leaves, count));
    return type == DType::kFloat32 && fold(PackedFormula<DType::kFloat32>(formula, leaves, count));
  }

  void Store(int64_t first, int64_t count, const void* slab, void* out) {
    if (!narrow_) return StoreAs<uint64_t, true>({plan_, args_, slab, first}, first, count, out);
    const LazyTensor<uint32_t> lazy(plan_, args_, slab, first);
    if (lazy.InStrips(count)) return StoreAs<uint32_t, true>(lazy, first, count, out);
    StoreAs<uint32_t, false>(lazy, first, count, out);
  }

  template <typename Word, bool kSweeps>
  void StoreAs(const LazyTensor<Word>& lazy, int64_t first, int64_t count, void* out) {
    const int64_t span = lazy.RunSpan(count);
    const int64_t spans = count / span;
    constexpr int kCount = StoreKernel<Word, kSweeps>::kCount;
    // A series grows as long as enough blocks are left for the last few to hardly matter.
    const int64_t spare =
        lazy.Deal(spans, span, kCount).blocks() / (3 * launcher_.resident_blocks());
    const int64_t times = std::clamp<int64_t>(spare, 1, std::min<int64_t>(spans, 16));
    const Runs runs = lazy.Deal(DivideUp(spans, times), span, kCount);
    LaunchBlocks(launcher_, runs.blocks(),
                 StoreKernel<Word, kSweeps>{lazy, runs, lazy.Repeat(times, span), spans, first,
                                            static_cast<char*>(out), bytes_});
  }

  bool ConsumeInRegisters() {
    if (!narrow_ || plan_.producer == Producer::kMatmul) return false;
    if (plan_.producer != Producer::kSoftmax) return ConsumeLazily({plan_, args_});
    const bool by_rows =
        plan_.consumer != Consumer::kStore && plan_.inner == 1 && plan_.length == RowLength();
    return by_rows && LazySoftmax::Serves(plan_.softmax) &&
           ConsumeLazily({plan_, args_, LazySoftmax(plan_.softmax, args_, launcher_)});
  }

  bool ConsumeLazily(const LazyTensor<uint32_t>& lazy) {
    const int64_t count = plan_.outer * results_;
    int64_t* positions = args_.out[1] == nullptr ? nullptr : launcher_.Take<int64_t>(count);
    const KernelArgs args{{}, {args_.out[0], positions}};
    const bool consumed =
        plan_.consumer == Consumer::kReduce ? Consume(plan_.reduce, lazy, args, launcher_)
        : plan_.consumer == Consumer::kTopK ? Consume(plan_.top_k, lazy, args, launcher_)
                                            : Consume(plan_.index_reduce, lazy, args, launcher_);
    if (consumed && positions != nullptr) {
      LaunchBlocks(launcher_, DivideUp(count, kBlockThreads),
                   RecallKernel{lazy, positions, count, static_cast<char*>(args_.out[1]), bytes_});
    }
    return consumed;
  }

  // A slab has whole rows of the producer's, and all that some of the consumer's results depend on.
  int64_t SlabElements() const {
    const bool labelled = plan_.consumer == Consumer::kIndexReduce &&
                          plan_.index_reduce.kept.strides[IndexReducePlan::kLabel][0] != 0;
    if (labelled) return plan_.Count();
    int64_t widest = bytes_;
    widest = std::max<int64_t>(widest, ElementBytes(plan_.formula.types[Formula::kProduced]));
    int64_t wanted = launcher_.resident_blocks() * kSlabBytesPerBlock / widest;
    // A product reads all of its right side for each slab, which so must have enough rows to repay
    // it.
    if (plan_.producer == Producer::kMatmul) {
      wanted = std::max(wanted, RowLength() * std::min<int64_t>(plan_.matmul.depth / 4, 128));
    }
    if (wanted >= plan_.Count()) return plan_.Count();
    const int64_t unit = std::lcm(RowLength(), plan_.length * plan_.inner);
    // The kernels' tiles are powers of two.
    const int64_t units = std::max<int64_t>(wanted / unit, 1);
    return unit * (units >= 64 ? units / 64 * 64 : units);
  }

  int64_t RowLength() const {
    if (plan_.producer == Producer::kMatmul) return plan_.matmul.RowLength();
    return plan_.producer == Producer::kSoftmax ? plan_.softmax.RowLength() : 1;
  }

  void RunInSlabs() {
    const int64_t most = SlabElements();
    const bool computes = plan_.formula.instruction_count > 0 || !plan_.ProducesInBulk();
    const bool stores = plan_.consumer == Consumer::kStore;
    const int produced_bytes = ElementBytes(plan_.formula.types[Formula::kProduced]);
    char* produced =
        plan_.ProducesInBulk() && computes ? launcher_.Take<char>(most * produced_bytes) : nullptr;
    char* slab = stores ? nullptr : launcher_.Take<char>(most * bytes_);
    const int64_t taken = launcher_.taken_bytes();
    for (int64_t first = 0; first < plan_.Count(); first += most) {
      launcher_.ReuseWorkspace(taken);
      const int64_t count = std::min(most, plan_.Count() - first);
      char* results = stores ? static_cast<char*>(args_.out[0]) + first * bytes_ : slab;
      const auto produce = [&](const auto& producer) {
        LaunchRows(producer, args_, first / RowLength(), count / RowLength(),
                   computes ? produced : results, launcher_);
      };
      if (plan_.producer == Producer::kMatmul) produce(plan_.matmul);
      if (plan_.producer == Producer::kSoftmax) produce(plan_.softmax);
      if (computes) Store(first, count, produced, results);
      if (!stores) ConsumeSlab(first, count, slab);
    }
  }

  void ConsumeSlab(int64_t first, int64_t count, const void* slab) {
    const int64_t each = plan_.length * plan_.inner;
    const auto launch = [&](const auto& consumer, auto& outer_loop, DType first_type) {
      if (count < plan_.Count()) outer_loop.sizes[0] = count / each;
      const auto output = [&](int i, int bytes) -> void* {
        if (args_.out[i] == nullptr) return nullptr;
        return static_cast<char*>(args_.out[i]) + first / each * results_ * bytes;
      };
      Launch(consumer, {{slab}, {output(0, ElementBytes(first_type)), output(1, bytes_)}},
             launcher_);
    };
    if (plan_.consumer == Consumer::kReduce) {
      ReducePlan reduce = plan_.reduce;
      launch(reduce, reduce.kept, reduce.output_type);
    } else if (plan_.consumer == Consumer::kTopK) {
      TopKPlan top_k = plan_.top_k;
      launch(top_k, top_k.rows, top_k.index_type);
    } else {
      IndexReducePlan search = plan_.index_reduce;
      launch(search, search.kept, search.index_type);
    }
  }

  const FusedPlan& plan_;
  const KernelArgs& args_;
  Launcher& launcher_;
  const bool narrow_;
  const int bytes_;        // of the formula's result
  const int64_t results_;  // of the consumer, for each step of `outer`
};

}  // namespace

const char* Launch(const FusedPlan& plan, const KernelArgs& args, Launcher& launcher) {
  return FusedLaunch(plan, args, launcher).Run();
}

}  // namespace tensormill::gpu
