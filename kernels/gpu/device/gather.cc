// Gather: neighbouring threads write neighbouring parts of the output, of 16 bytes where the slices
// allow and otherwise of one element.
#include <cstring>

#include "kernels/gpu/device/kernels.h"
#include "kernels/gpu/device/slots.h"
#include "kernels/gpu/device/walk.h"
#include "kernels/gpu/device/words.h"

namespace tensormill::gpu {
namespace {

// Whether a slice starts at a multiple of 16 bytes is known only once its slot has been read.
TM_DEVICE_CALL Chunk<4> LoadUnaligned(const char* address) {
  Chunk<4> chunk;
  TM_UNROLL
  for (int i = 0; i < 4; ++i) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(address) + 4 * i;
    chunk.words[i] = bytes[0] | bytes[1] << 8 | bytes[2] << 16 | uint32_t{bytes[3]} << 24;
  }
  return chunk;
}

template <typename Part>
struct GatherKernel {
  static constexpr bool kPacked = sizeof(Part) == kChunkBytes;
  static constexpr int kParts = 4;

  TM_DEVICE void operator()(int64_t block) const {
    const int64_t first = block * kParts * kBlockThreads + ThreadIndex();
    const FirstFew valid = ItemsInBlock<kParts>(block, parts);
    int64_t offsets[kParts];
    int64_t of_slots[kParts];

    data_walk.Offsets(first, kBlockThreads, offsets);
    slot_walk.Offsets(first, kBlockThreads, of_slots);
    bool reads[kParts];
    Part loaded[kParts];
    TM_UNROLL
    for (int i = 0; i < kParts; ++i) {
      const int64_t slot = valid(i) ? slots[of_slots[i]] : invalid_slot;
      reads[i] = slot != invalid_slot;
      offsets[i] += slot;
      loaded[i] = fill;
    }
    TM_UNROLL
    for (int i = 0; i < kParts; ++i) {
      if (reads[i]) loaded[i] = Read(data + offsets[i] * (kPacked ? bytes : int{sizeof(Part)}));
    }
    TM_UNROLL
    for (int i = 0; i < kParts; ++i) {
      if (valid(i)) Store(output + first + i * kBlockThreads, loaded[i]);
    }
  }

  TM_DEVICE static Part Read(const char* address) {
    if constexpr (kPacked) {
      if (reinterpret_cast<uintptr_t>(address) % kChunkBytes != 0) return LoadUnaligned(address);
    }
    return Load<Part>(address);
  }

  Slots slots;
  const char* data;
  Part* output;
  int bytes;
  int64_t parts;
  Walk data_walk;
  Walk slot_walk;
  int64_t invalid_slot;
  Part fill;
};

// The walks of the data and of the slots. The output has at most kMaxRank axes, but its plan may
// add one of size 1 for each of its three groups.
Loop<2> OutputLoop(const GatherPlan& plan, int lanes) {
  Loop<2> loop{};
  const auto add = [&loop](int64_t size, int64_t data_stride, int64_t slot_stride) {
    if (size == 1) return;
    loop.sizes[loop.rank] = size;
    loop.strides[0][loop.rank] = data_stride;
    loop.strides[1][loop.rank++] = slot_stride;
  };
  for (int i = 0; i < plan.outer.rank; ++i) add(plan.outer.sizes[i], plan.outer.strides[0][i], 0);
  add(plan.count, 0, 1);
  for (int i = 0; i < plan.inner.rank; ++i) {
    const int merged = i == plan.inner.rank - 1 ? lanes : 1;
    add(plan.inner.sizes[i] / merged, plan.inner.strides[0][i] * merged, 0);
  }
  return loop;
}

template <typename Part>
void LaunchParts(const GatherPlan& plan, const KernelArgs& args, Launcher& launcher) {
  const Loop<2> loop = OutputLoop(plan, static_cast<int>(sizeof(Part)) / plan.element_bytes);
  const uint64_t words[] = {plan.fill, plan.fill};
  Part fill;
  std::memcpy(&fill, words, sizeof(fill));
  LaunchBlocks(
      launcher, DivideUp(loop.Count(), GatherKernel<Part>::kParts * kBlockThreads),
      GatherKernel<Part>{Slots(args.in[0], plan.slot_type), static_cast<const char*>(args.in[1]),
                         static_cast<Part*>(args.out[0]), plan.element_bytes, loop.Count(),
                         Walk(loop, 0), Walk(loop, 1), plan.invalid_slot, fill});
}

}  // namespace

const char* Launch(const GatherPlan& plan, const KernelArgs& args, Launcher& launcher) {
  const int bytes = plan.element_bytes;
  if (plan.inner.InnerStride(0) == 1 && plan.inner.InnerSize() * bytes % kChunkBytes == 0 &&
      IsAligned(args.in[1], kChunkBytes) && IsAligned(args.out[0], kChunkBytes)) {
    LaunchParts<Chunk<4>>(plan, args, launcher);
    return "gpu.gather.packed";
  }
  if (bytes == 1) LaunchParts<uint8_t>(plan, args, launcher);
  if (bytes == 2) LaunchParts<uint16_t>(plan, args, launcher);
  if (bytes == 4) LaunchParts<uint32_t>(plan, args, launcher);
  if (bytes == 8) LaunchParts<uint64_t>(plan, args, launcher);
  return "gpu.gather";
}

}  // namespace tensormill::gpu
