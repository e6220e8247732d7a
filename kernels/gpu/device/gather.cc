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

// Int is int32_t where all positions and offsets fit it.
template <typename Part, typename Int>
struct GatherKernel {
  static constexpr int kBytes = sizeof(Part);
  static constexpr bool kPacked = kBytes == kChunkBytes;
  static constexpr int kParts = 4;

  TM_DEVICE void operator()(int64_t block) const {
    const Int first = static_cast<Int>(block) * kParts * kBlockThreads + ThreadIndex();
    Int outers[kParts];
    Int tuples[kParts];
    Int inners[kParts];
    TM_UNROLL
    for (int i = 0; i < kParts; ++i) {
      outers[i] = Smaller(first + i * kBlockThreads, last);
      inners[i] = slice_parts.Split(outers[i]);
      tuples[i] = tuple_count.Split(outers[i]);
    }
    outer.OffsetsAt(outers, outers);
    inner.OffsetsAt(inners, inners);
    TM_UNROLL
    for (int i = 0; i < kParts; ++i) outers[i] += inners[i];
    Int slots[kParts];
    locator.Read(tuples, slots);
    Part loaded[kParts];
    TM_UNROLL
    for (int i = 0; i < kParts; ++i) {
      const int64_t offset = int64_t{slots[i]} + outers[i];
      loaded[i] = fill;
      if (slots[i] != invalid_slot) loaded[i] = Read(data + offset * (kPacked ? bytes : kBytes));
    }
    TM_UNROLL
    for (int i = 0; i < kParts; ++i) {
      if (first + i * kBlockThreads <= last) Store(output + first + i * kBlockThreads, loaded[i]);
    }
  }

  TM_DEVICE static Part Read(const char* address) {
    if constexpr (kPacked) {
      if (reinterpret_cast<uintptr_t>(address) % kChunkBytes != 0) return LoadUnaligned(address);
    }
    return Load<Part>(address);
  }

  const char* data;
  Part* output;
  int bytes;  // of an element
  Int last;   // of the output's parts
  Int invalid_slot;
  Part fill;
  Divisor slice_parts;
  Divisor tuple_count;
  Walk outer;
  Walk inner;
  Locator locator;
};

}  // namespace

template <typename Part>
inline constexpr int kResidentBlocks<GatherKernel<Part, int32_t>> = sizeof(Part) < kChunkBytes ? 6
                                                                                               : 4;

const char* Launch(const GatherPlan& plan, const KernelArgs& args, const BadIndexSink& sink,
                   Launcher& launcher) {
  const int bytes = plan.element_bytes;
  const bool packed = plan.inner.InnerStride(0) == 1 &&
                      plan.inner.InnerSize() * bytes % kChunkBytes == 0 &&
                      IsAligned(args.in[1], kChunkBytes) && IsAligned(args.out[0], kChunkBytes);
  Loop<1> slice = plan.inner;
  if (packed) {
    slice.sizes[slice.rank - 1] /= kChunkBytes / bytes;
    slice.strides[0][slice.rank - 1] = kChunkBytes / bytes;
  }
  const Walk outer(plan.outer, 0);
  const Walk inner(slice, 0);
  const Locator locator(plan.source.locate, args.in[0], sink);
  const int64_t parts = plan.outer.Count() * plan.count * slice.Count();
  WithUnit(packed ? kChunkBytes : bytes, [&](auto fill) {
    const uint64_t words[] = {plan.fill, plan.fill};
    std::memcpy(&fill, words, sizeof(fill));
    const auto launch = [&](auto last) {
      using Int = decltype(last);
      using Kernel = GatherKernel<decltype(fill), Int>;
      LaunchBlocks(
          launcher, DivideUp(parts, Kernel::kParts * kBlockThreads),
          Kernel{static_cast<const char*>(args.in[1]), static_cast<decltype(fill)*>(args.out[0]),
                 bytes, last, static_cast<Int>(plan.invalid_slot), fill, Divisor(slice.Count()),
                 Divisor(plan.count), outer, inner, locator});
    };
    if (std::max(parts, SpanOf(plan.outer, 0) + SpanOf(slice, 0)) <= INT32_MAX / 2 &&
        locator.narrow()) {
      return launch(static_cast<int32_t>(parts - 1));
    }
    launch(parts - 1);
  });
  return packed ? "gpu.gather.packed" : "gpu.gather";
}

}  // namespace tensormill::gpu
