// Reorder: the runtime's copy for contiguous moves, tiles for transposes, and otherwise one pass in
// the destination's order.
#include <algorithm>
#include <cstdlib>

#include "kernels/gpu/device/elementwise.h"
#include "kernels/gpu/device/kernels.h"
#include "kernels/gpu/device/packed_formula.h"
#include "kernels/gpu/device/tiles.h"
#include "kernels/gpu/vendor/runtime.h"

namespace tensormill::gpu {
namespace {

constexpr auto kSource = ReorderPlan::kSource;
constexpr auto kDestination = ReorderPlan::kDestination;
constexpr auto kChannel = ReorderPlan::kChannel;

template <typename Word, bool kConverts>
struct LinearKernel {
  static constexpr int kCount = Share<Word>::kCount;

  TM_DEVICE void operator()(int64_t block) const {
    const Share<Word> share(block, count);
    Word words[kCount] = {};
    source.Request(share, words);
    source.Receive(share, words);
    if constexpr (kConverts) {
      const auto find_channels = [&](int q, int64_t(&offsets)[kQuad]) {
        channels.Offsets(share.position(q), offsets);
        if (share.full()) return;
        TM_UNROLL
        for (int i = 0; i < kQuad; ++i) offsets[i] = share.valid(q)(i) ? offsets[i] : 0;
      };
      conversion.Apply(words, find_channels, [&](Word(&before)[kCount]) {
        old.Request(share, before);
        old.Receive(share, before);
      });
    }
    destination.Write(share, words);
  }

  Conversion<Word> conversion;
  int64_t count;
  QuadView source;
  QuadView destination;
  QuadView old;
  QuadView channels;
};

// Takes a few interleaved channels apart. A thread's reads of all but the first come from the
// cache.
struct SplitKernel {
  static constexpr int kPixels = 4;

  TM_DEVICE void operator()(int64_t block) const {
    const int64_t first = block * kPixels * kBlockThreads + ThreadIndex();
    const FirstFew valid = ItemsInBlock<kPixels>(block, pixels);
    WithWidth<uint32_t>(bytes, [&](auto bits) {
      using Bits = decltype(bits);
      const Bits* from = static_cast<const Bits*>(source) + first * channels;
      Bits* to = static_cast<Bits*>(destination) + first;
      TM_NO_UNROLL
      for (int channel = 0; channel < channels; ++channel, ++from, to += pixels) {
        Bits elements[kPixels];
        TM_UNROLL
        for (int i = 0; i < kPixels; ++i) {
          elements[i] = valid(i) ? from[i * kBlockThreads * channels] : 0;
        }
        TM_UNROLL
        for (int i = 0; i < kPixels; ++i) {
          if (valid(i)) to[i * kBlockThreads] = elements[i];
        }
      }
    });
  }

  const void* source;
  void* destination;
  int64_t pixels;
  int channels;
  int bytes;
};

constexpr int kFewChannels = 8;

// For planes that tiles could not write in quads. Says whether it could.
bool LaunchSplit(const ReorderPlan& plan, const KernelArgs& args, Launcher& launcher) {
  const Loop<3>& loop = plan.loop;
  const int64_t channels = loop.sizes[0];
  const int64_t pixels = loop.sizes[1];
  const int bytes = ElementBytes(plan.source_type);
  if (loop.rank != 2 || channels > kFewChannels || pixels % kQuad == 0 || bytes == 8 ||
      loop.strides[kSource][0] != 1 || loop.strides[kSource][1] != channels ||
      loop.strides[kDestination][0] != pixels || loop.strides[kDestination][1] != 1) {
    return false;
  }
  LaunchBlocks(launcher, DivideUp(pixels, SplitKernel::kPixels * kBlockThreads),
               SplitKernel{args.in[0], args.out[0], pixels, static_cast<int>(channels), bytes});
  return true;
}

// For a cast from float32 or a move of 64-bit elements, along one axis.
bool LaunchPacked(const ReorderPlan& plan, const KernelArgs& args, Launcher& launcher) {
  const Loop<3>& loop = plan.loop;
  if (loop.rank > 1 || loop.InnerStride(kDestination) != 1) return false;
  const bool moves = plan.source_type == plan.destination_type;
  Formula formula{};
  formula.instruction_count = 1;
  formula.types[Formula::kFirstResult] = moves ? DType::kInt64 : plan.destination_type;
  return AddLeaf(loop, kSource, moves ? DType::kInt64 : plan.source_type, formula) &&
         StorePacked(formula, args.in, loop.Count(), args.out[0], launcher);
}

Loop<3> Without(Loop<3> loop, int axis) {
  loop.sizes[axis] = 1;  // Walk skips it
  return loop;
}

// The source's fastest axis, or -1 if that is the destination's too.
int CrossingAxis(const Loop<3>& loop) {
  int best = loop.rank - 1;
  for (int axis = 0; axis < loop.rank - 1; ++axis) {
    const int64_t stride = std::abs(loop.strides[kSource][axis]);
    if (stride != 0 && stride < std::abs(loop.strides[kSource][best])) best = axis;
  }
  return best < loop.rank - 1 ? best : -1;
}

// A tile takes as long however little of it is filled, and far longer if it is not read in quads.
// Without one, the cache does the transposing, which works while a block reads from few rows.
bool SuitsTiles(const Loop<3>& loop, int axis, int64_t tile_elements) {
  const int64_t elements = loop.sizes[axis] * loop.InnerSize();
  const bool cache_will_do =
      axis == loop.rank - 2 && (loop.InnerSize() <= 128 || elements <= 4 * tile_elements);
  return 2 * elements >= tile_elements && (loop.sizes[axis] % kQuad == 0 || !cache_will_do);
}

// The same loop, with `axis` just outside the innermost.
Loop<3> MovedInward(Loop<3> loop, int axis) {
  const auto move = [&](int64_t* values) {
    std::rotate(values + axis, values + axis + 1, values + loop.rank - 1);
  };
  move(loop.sizes);
  for (int64_t* strides : loop.strides) move(strides);
  return loop;
}

// Says whether it could.
template <typename Word, bool kConverts>
bool LaunchTiles(const ReorderPlan& plan, const KernelArgs& args, int a,
                 const Conversion<Word>& conversion, Launcher& launcher) {
  constexpr int kElements = TileKernel<Word, kConverts>::kElements;
  constexpr int kSide = 64;
  constexpr int kTakenWhole = 96;
  const Loop<3>& loop = plan.loop;
  const int b = loop.rank - 1;
  const int64_t a_size = loop.sizes[a];
  const int64_t b_size = loop.sizes[b];
  // The other side, in whole quads and whole sectors of memory.
  const auto beside = [](int64_t side, int64_t size) {
    return static_cast<int>(std::min(kElements / side / 16 * 16, size));
  };
  int a_tile = a_size <= kTakenWhole ? static_cast<int>(a_size) : kSide;
  int b_tile = beside(a_tile, b_size);
  if (b_size <= kTakenWhole && b_size < a_size) {
    b_tile = static_cast<int>(b_size);
    a_tile = beside(b_tile, a_size);
  }

  for (const auto& strides : loop.strides) {
    if (std::abs(strides[a]) * a_tile + std::abs(strides[b]) * b_tile > INT32_MAX) return false;
  }

  const Loop<3> outer = Without(Without(loop, a), b);
  const auto axis = [&](int tensor, int which) {
    return TileSide::Axis{loop.sizes[which], which == a ? a_tile : b_tile,
                          loop.strides[tensor][which]};
  };
  const int64_t a_tiles = DivideUp(a_size, a_tile);
  const int64_t b_tiles = DivideUp(b_size, b_tile);
  LaunchBlocks(launcher, outer.Count() * a_tiles * b_tiles,
               TileKernel<Word, kConverts>{
                   conversion,
                   {args.in[0], ElementBytes(plan.source_type), axis(kSource, a), axis(kSource, b),
                    Walk(outer, kSource)},
                   {args.out[0], ElementBytes(plan.destination_type), axis(kDestination, b),
                    axis(kDestination, a), Walk(outer, kDestination)},
                   static_cast<const char*>(args.in[3]),
                   a_size,
                   b_size,
                   Divisor(a_tiles),
                   Divisor(b_tiles),
                   static_cast<int>(loop.strides[kChannel][a]),
                   static_cast<int>(loop.strides[kChannel][b]),
                   Walk(outer, kChannel)});
  return true;
}

template <typename Word, bool kConverts>
const char* LaunchWith(const ReorderPlan& plan, const KernelArgs& args, Launcher& launcher) {
  const Conversion<Word> conversion(plan, args, !Walk(plan.loop, kChannel).IsConstant());
  const int axis = CrossingAxis(plan.loop);
  if (axis >= 0 && SuitsTiles(plan.loop, axis, TileKernel<Word, kConverts>::kElements) &&
      LaunchTiles<Word, kConverts>(plan, args, axis, conversion, launcher)) {
    return "gpu.reorder.tiles";
  }
  // If the innermost axis alone writes a few sectors, a block may as well read whole ones too.
  const int bytes = ElementBytes(plan.destination_type);
  const bool long_rows = axis >= 0 && plan.loop.InnerSize() * bytes >= 64;
  const Loop<3> loop = long_rows ? MovedInward(plan.loop, axis) : plan.loop;
  const Walk destination(loop, kDestination);
  LaunchBlocks(launcher, DivideUp(loop.Count(), Share<Word>::kBlockPositions),
               LinearKernel<Word, kConverts>{
                   conversion,
                   loop.Count(),
                   {args.in[0], ElementBytes(plan.source_type), Walk(loop, kSource)},
                   {args.out[0], bytes, destination},
                   {args.in[3], bytes, destination},
                   {nullptr, 1, Walk(loop, kChannel)}});
  return "gpu.reorder.linear";
}

// Moves two neighbours as one element, if that fills a word or does away with an axis.
bool PairElements(ReorderPlan& plan, const KernelArgs& args) {
  Loop<3>& loop = plan.loop;
  const int bytes = ElementBytes(plan.source_type);
  const bool gains = bytes < 4 || (bytes == 4 && loop.InnerSize() == 2);
  if (!gains || loop.InnerSize() % 2 != 0) return false;
  for (const auto tensor : {kSource, kDestination}) {
    const int64_t* strides = loop.strides[tensor];
    if (loop.InnerStride(tensor) != 1 ||
        !IsAligned(tensor == kSource ? args.in[0] : args.out[0], int64_t{2} * bytes) ||
        std::any_of(strides, strides + loop.rank - 1, [](int64_t s) { return s % 2 != 0; })) {
      return false;
    }
  }
  for (int axis = 0; axis < loop.rank - 1; ++axis) {
    loop.strides[kSource][axis] /= 2;
    loop.strides[kDestination][axis] /= 2;
  }
  loop.sizes[loop.rank - 1] /= 2;
  if (loop.InnerSize() == 1 && loop.rank > 1) --loop.rank;
  plan.source_type = bytes == 1 ? DType::kUInt16 : bytes == 2 ? DType::kUInt32 : DType::kUInt64;
  plan.destination_type = plan.source_type;
  return true;
}

const char* LaunchMove(ReorderPlan plan, const KernelArgs& args, Launcher& launcher) {
  const Loop<3>& loop = plan.loop;
  if (loop.rank == 1 && loop.InnerStride(kSource) == 1 && loop.InnerStride(kDestination) == 1) {
    launcher.Queue([&] {
      return vendor::Copy(launcher.stream(), vendor::Direction::kWithinDevice, args.out[0],
                          args.in[0], loop.Count() * ElementBytes(plan.source_type));
    });
    return "gpu.reorder.copy";
  }
  while (PairElements(plan, args)) {
  }
  if (LaunchSplit(plan, args, launcher)) return "gpu.reorder.split";
  if (ElementBytes(plan.source_type) < 8) return LaunchWith<uint32_t, false>(plan, args, launcher);
  if (LaunchPacked(plan, args, launcher)) return "gpu.reorder.packed";
  return LaunchWith<uint64_t, true>(plan, args, launcher);
}

bool IsFloat32Enough(const ReorderPlan& plan) {
  if (plan.arithmetic != ReorderPlan::Arithmetic::kCast)
    return plan.compute_type == DType::kFloat32;
  // Only large int32s round on their way into a float, and only bfloat16 would round them again.
  const auto fits = [](DType t) { return t == DType::kInt32 || HoldsExactly(DType::kFloat32, t); };
  return fits(plan.source_type) && fits(plan.destination_type) &&
         (plan.source_type != DType::kInt32 || plan.destination_type != DType::kBFloat16);
}

}  // namespace

const char* Launch(const ReorderPlan& plan, const KernelArgs& args, Launcher& launcher) {
  if (plan.arithmetic == ReorderPlan::Arithmetic::kCast) {
    if (plan.source_type == plan.destination_type) return LaunchMove(plan, args, launcher);
    if (LaunchPacked(plan, args, launcher)) return "gpu.reorder.packed";
  }
  return IsFloat32Enough(plan) ? LaunchWith<uint32_t, true>(plan, args, launcher)
                               : LaunchWith<uint64_t, true>(plan, args, launcher);
}

}  // namespace tensormill::gpu
