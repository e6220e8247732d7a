// A planned request as a back end receives it. These structs cross into GPU modules, so they are
// plain, and any change to them or to a kernel's plan raises kModuleAbiRevision.
#pragma once

#include <cstdint>
#include <cstring>

#include "kernels/core/plans.h"

namespace tensormill {

inline constexpr int kMaxKernelInputs = 10;
inline constexpr int kMaxKernelOutputs = 3;

// Where a tensor's element zero is.
struct Operand {
  int buffer = -1;  // in Job::buffers; negative if the operand is absent
  int64_t offset_bytes = 0;
};

enum class KernelKind : uint8_t {
#define TM_KIND(Name, name) k##Name,
  TM_FOR_EACH_KERNEL(TM_KIND)
#undef TM_KIND
};

// A GPU refuses a job with such a kernel. Its operands are dense, and its plan gives their sizes as
// InputBytes(i) and OutputBytes(i).
template <typename KernelPlan>
inline constexpr bool kIsHostOnly = false;
#define TM_HOST_ONLY(Name, name) \
  template <>                    \
  inline constexpr bool kIsHostOnly<Name##Plan> = true;
TM_FOR_EACH_HOST_KERNEL(TM_HOST_ONLY)
#undef TM_HOST_ONLY

constexpr bool IsHostOnly(KernelKind kind) {
#define TM_HOST_ONLY(Name, name) kIsHostOnly<Name##Plan>,
  constexpr bool kByKind[] = {TM_FOR_EACH_KERNEL(TM_HOST_ONLY)};
#undef TM_HOST_ONLY
  return kByKind[static_cast<int>(kind)];
}

// A new kernel changes the version by itself.
inline constexpr uint32_t kModuleAbiRevision = 5;
inline constexpr uint32_t kModuleAbiVersion = 1000 * kModuleAbiRevision + kKernelKindCount;

struct Kernel {
  KernelKind kind;
  Operand in[kMaxKernelInputs];  // in the order that the plan's comment gives
  Operand out[kMaxKernelOutputs];
  union Plan {
#define TM_MEMBER(Name, name) Name##Plan name;
    TM_FOR_EACH_KERNEL(TM_MEMBER)
#undef TM_MEMBER

    Plan() { std::memset(static_cast<void*>(this), 0, sizeof(*this)); }
  } plan;
};

// Gives `visit(plan)`, for the plan that the kernel holds.
template <typename Visit>
auto VisitPlan(const Kernel& kernel, Visit visit) {
  switch (kernel.kind) {
#define TM_CASE(Name, name) \
  case KernelKind::k##Name: \
    return visit(kernel.plan.name);
    TM_FOR_EACH_KERNEL(TM_CASE)
#undef TM_CASE
  }
  __builtin_unreachable();
}

// Null for a kernel that takes no slots.
template <typename KernelType>
auto SlotSourceOf(KernelType& kernel) -> decltype(&kernel.plan.gather.source) {
  if (kernel.kind == KernelKind::kGather) return &kernel.plan.gather.source;
  return kernel.kind == KernelKind::kScatter ? &kernel.plan.scatter.source : nullptr;
}

// Null for a kernel that checks no indices.
inline const LocatePlan* LocatePlanOf(const Kernel& kernel) {
  if (kernel.kind == KernelKind::kLocate) return &kernel.plan.locate;
  const SlotSource* source = SlotSourceOf(kernel);
  return source != nullptr && source->locates ? &source->locate : nullptr;
}

// A kernel's operands as addresses on its device; null where absent.
struct KernelArgs {
  const void* in[kMaxKernelInputs];
  void* out[kMaxKernelOutputs];
};

// `bases` holds the address of each of the job's buffers.
inline KernelArgs ResolveOperands(const Kernel& kernel, char* const* bases) {
  const auto address = [bases](const Operand& operand) {
    return operand.buffer < 0 ? nullptr : bases[operand.buffer] + operand.offset_bytes;
  };
  KernelArgs args{};
  for (int i = 0; i < kMaxKernelInputs; ++i) args.in[i] = address(kernel.in[i]);
  for (int i = 0; i < kMaxKernelOutputs; ++i) args.out[i] = address(kernel.out[i]);
  return args;
}

enum class Memory : uint8_t {
  kHost,
  kRegisteredHost,  // inside a range given to GpuDevice::Register
  kDevice,          // from GpuDevice::Allocate on the device that runs the job
};

enum class BufferUse : uint8_t {
  kUnused,   // no kernel touches it, and `data` may be null
  kInput,    // only read
  kOutput,   // every byte is written, and may then be read
  kInPlace,  // read and written; on a GPU, always in kDevice memory
  kScratch,  // written, then read; a GPU supplies its own and ignores `data`
};

struct Buffer {
  void* data;
  int64_t bytes;
  Memory memory;
  BufferUse use;
  bool constant;  // the plan's own input, which is likely to come again
};

struct Job {
  const Kernel* kernels;
  int kernel_count;
  const Buffer* buffers;
  int buffer_count;

  // For the CPU: Backend::WorkspaceBytes() of arbitrary bytes, aligned to 64.
  void* workspace;

  // Receives, for each kernel, the name of the code that ran it: a string that lives forever.
  const char** kernel_names;

  // The first kernel that writes a kInPlace buffer, or kernel_count. Before it starts, all earlier
  // work has ended with no fault and `may_commit` has agreed. From then on nothing stops.
  int commit_kernel;
  bool (*may_commit)(void* context);  // may be null
  // Polled, from any thread, between pieces of work.
  bool (*should_stop)(void* context);  // may be null
  void* context;
};

// The first bad index, in row-major order, of the first kernel that met one.
struct IndexFault {
  int kernel;
  int64_t position;  // tuple * components + component
  uint64_t value;    // sign-extended if the index type is signed
};

enum class Outcome : uint8_t {
  kDone,
  kBadIndex,
  kStopped,       // by `should_stop` or `may_commit`
  kOutOfMemory,   // on the device, before anything was written
  kLaunchFailed,  // the device still works
  kDeviceLost,    // the device faulted or hung, and has left service
  kBadFile,       // Decode has met a damaged one
};

struct JobReport {
  Outcome outcome;
  IndexFault fault;   // for kBadIndex; for kBadFile, only its `kernel`
  char message[200];  // the runtime's or the decoder's words, for the last four outcomes
  // With kDeviceLost: a transfer into kRegisteredHost memory was queued, and may still land.
  bool host_writes_pending;
  double copy_in_seconds;
  double compute_seconds;
  double copy_out_seconds;
};

}  // namespace tensormill
