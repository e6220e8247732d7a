// Locate: each thread checks a few tuples.
#include "kernels/gpu/device/kernels.h"
#include "kernels/gpu/device/slots.h"

namespace tensormill::gpu {
namespace {

struct LocateKernel {
  static constexpr int kTuples = 4;

  TM_DEVICE void operator()(int64_t block) const {
    const int64_t first = block * kTuples * kBlockThreads + ThreadIndex();
    int64_t tuples[kTuples];
    int64_t found[kTuples];
    TM_UNROLL
    for (int i = 0; i < kTuples; ++i) tuples[i] = Smaller(first + i * kBlockThreads, count - 1);
    locator.Read(tuples, found);
    uint64_t words[kTuples];
    Transform(found, words, [](uint64_t slot) { return slot; });
    StoreEach(slots, slot_bytes, tuples, ItemsInBlock<kTuples>(block, count), words);
  }

  int64_t count;
  int slot_bytes;
  char* slots;
  Locator locator;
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
  LaunchBlocks(launcher, DivideUp(count, LocateKernel::kTuples * kBlockThreads),
               LocateKernel{count, ElementBytes(plan.slot_type), static_cast<char*>(args.out[0]),
                            Locator(plan, args.in[0], sink)});
  return "gpu.locate";
}

vendor::Status LaunchProbe(vendor::Stream stream, uint32_t* flag) {
  return vendor::Launch(stream, 0, 1, ProbeKernel{flag});
}

}  // namespace tensormill::gpu
