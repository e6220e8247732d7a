// The host's way into the kernels. Each Launch queues one plan's work, and returns the name of the
// code that it chose.
#pragma once

#include <cstdint>

#include "kernels/core/job.h"
#include "kernels/gpu/device/launcher.h"

namespace tensormill::gpu {

// The first bad index of a job, kept with 64-bit atomics alone. Each word holds 16 bits of its
// value under the complement of its ordinal among all the job's indices, so the largest of each
// word belongs to the same, first, index. All zeros means none.
struct BadIndexRecord {
  static constexpr int kWords = 4;

  TM_PORTABLE static uint64_t Word(int word, int64_t ordinal, uint64_t value) {
    return ~static_cast<uint64_t>(ordinal) << 16 | (value >> 16 * word & 0xFFFF);
  }
  int64_t ordinal() const { return static_cast<int64_t>(~words[0] >> 16); }
  uint64_t value() const {
    uint64_t bits = 0;
    for (int word = 0; word < kWords; ++word) bits |= (words[word] & 0xFFFF) << 16 * word;
    return bits;
  }

  uint64_t words[kWords];
};

struct BadIndexSink {
  BadIndexRecord* record;  // in device memory
  uint32_t* raised;        // in pinned memory, so that a job with good indices copies nothing
  int64_t indices_before;  // in the job's earlier kernels
};

#define TM_DECLARE(Name, name) \
  const char* Launch(const Name##Plan& plan, const KernelArgs& args, Launcher& launcher);
TM_FOR_EACH_KERNEL(TM_DECLARE)
#undef TM_DECLARE

// Those that can meet a bad index have this form instead, and the others drop the sink.
const char* Launch(const LocatePlan& plan, const KernelArgs& args, const BadIndexSink& sink,
                   Launcher& launcher);
const char* Launch(const GatherPlan& plan, const KernelArgs& args, const BadIndexSink& sink,
                   Launcher& launcher);
const char* Launch(const ScatterPlan& plan, const KernelArgs& args, const BadIndexSink& sink,
                   Launcher& launcher);
template <typename KernelPlan>
const char* Launch(const KernelPlan& plan, const KernelArgs& args, const BadIndexSink& /*sink*/,
                   Launcher& launcher) {
  if constexpr (kIsHostOnly<KernelPlan>) {
    launcher.Note({vendor::Status::kFailed, "only the host runs this kernel"});
    return "";
  } else {
    return Launch(plan, args, launcher);
  }
}

inline const char* Launch(const Kernel& kernel, const KernelArgs& args, const BadIndexSink& sink,
                          Launcher& launcher) {
  return VisitPlan(kernel, [&](const auto& plan) { return Launch(plan, args, sink, launcher); });
}

// Queues a kernel that sets `flag` to 1.
vendor::Status LaunchProbe(vendor::Stream stream, uint32_t* flag);

}  // namespace tensormill::gpu
