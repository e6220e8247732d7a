// Locate: each thread checks a few tuples, one component of all of them at a time.
#include "kernels/gpu/device/kernels.h"
#include "kernels/gpu/device/numbers.h"
#include "kernels/gpu/device/walk.h"
#include "kernels/gpu/device/words.h"

namespace tensormill::gpu {
namespace {

TM_DEVICE_CALL void ReportBadIndex(BadIndexSink sink, int64_t position, uint64_t value) {
  const int64_t ordinal = sink.indices_before + position;
  // Where every index is bad, most threads can leave without an atomic.
  const volatile uint64_t& first = sink.record->words[0];
  if (first > BadIndexRecord::Word(0, ordinal, value)) return;
  for (int word = 0; word < BadIndexRecord::kWords; ++word) {
    AtomicMax(&sink.record->words[word], BadIndexRecord::Word(word, ordinal, value));
  }
  *sink.raised = 1;
}

struct LocateKernel {
  static constexpr int kTuples = 4;

  TM_DEVICE void operator()(int64_t block) const {
    const int64_t first = block * kTuples * kBlockThreads + ThreadIndex();
    const FirstFew valid = ItemsInBlock<kTuples>(block, count);
    int64_t offsets[kTuples];
    int64_t found[kTuples];
    tuple_indices.Offsets(first, kBlockThreads, offsets);
    tuple_slots.Offsets(first, kBlockThreads, found);
    uint32_t invalid = 0;  // a bit for each tuple
    TM_NO_UNROLL
    for (int c = 0; c < plan.components; ++c) {
      uint64_t values[kTuples];
      LoadEach(indices + c * plan.component_stride * format.bytes(), format.bytes(), offsets, valid,
               values);
      format.Extend(values);
      const auto size = static_cast<uint64_t>(plan.sizes[c]);
      TM_UNROLL
      for (int i = 0; i < kTuples; ++i) {
        const bool negative = IsSigned(format.type()) && values[i] >> 63 != 0;
        const uint64_t index = negative && !plan.tolerant ? values[i] + size : values[i];
        if (index < size) {
          found[i] += static_cast<int64_t>(index) * plan.weights[c];
        } else if (plan.tolerant) {
          invalid |= 1U << i;
        } else if (valid(i)) {
          ReportBadIndex(sink, (first + i * kBlockThreads) * plan.components + c, values[i]);
        }
      }
    }
    uint64_t words[kTuples];
    TM_UNROLL
    for (int i = 0; i < kTuples; ++i) {
      words[i] = (invalid >> i & 1) != 0 ? plan.invalid_slot
                                         : static_cast<uint64_t>(found[i]) + plan.first_slot;
      offsets[i] = first + i * kBlockThreads;
    }
    StoreEach(slots, slot_bytes, offsets, valid, words);
  }

  LocatePlan plan;
  BadIndexSink sink;
  int64_t count;
  Format format;
  int slot_bytes;
  const char* indices;
  char* slots;
  Walk tuple_indices;
  Walk tuple_slots;
};

struct ProbeKernel {
  TM_DEVICE void operator()(int64_t /*block*/) const {
    if (ThreadIndex() == 0) *flag = 1;
  }

  uint32_t* flag;
};

}  // namespace

const char* Launch(const LocatePlan& plan, const KernelArgs& args, const BadIndexSink& sink,
                   Launcher& launcher) {
  const int64_t count = plan.tuples.Count();
  LaunchBlocks(
      launcher, DivideUp(count, LocateKernel::kTuples * kBlockThreads),
      LocateKernel{plan, sink, count, Format(plan.index_type), ElementBytes(plan.slot_type),
                   static_cast<const char*>(args.in[0]), static_cast<char*>(args.out[0]),
                   Walk(plan.tuples, LocatePlan::kIndices), Walk(plan.tuples, LocatePlan::kSlot)});
  return "gpu.locate";
}

vendor::Status LaunchProbe(vendor::Stream stream, uint32_t* flag) {
  return vendor::Launch(stream, 0, 1, ProbeKernel{flag});
}

}  // namespace tensormill::gpu
