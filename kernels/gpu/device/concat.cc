// Concat: neighbouring threads write neighbouring units of the output. A unit is the widest access
// that every part allows.
#include <cstdint>

#include "kernels/gpu/device/kernels.h"
#include "kernels/gpu/device/walk.h"
#include "kernels/gpu/device/words.h"

namespace tensormill::gpu {
namespace {

struct ConcatPart {
  const void* data;
  int64_t start;   // in a row of the output
  int64_t length;  // of its own rows
};

template <typename Unit>
struct ConcatKernel {
  static constexpr int kUnits = sizeof(Unit) == kChunkBytes ? 2 : 8;

  struct Place {
    const Unit* unit;
    int64_t left;  // in its part's row
  };

  TM_DEVICE Place Find(int64_t position) const {
    const int64_t column = row_length.Split(position);
    int which = 0;
    TM_NO_UNROLL
    while (which + 1 < part_count && column >= parts[which + 1].start) ++which;
    const ConcatPart& part = parts[which];
    const int64_t along = column - part.start;
    return {static_cast<const Unit*>(part.data) + position * part.length + along,
            part.length - along};
  }

  TM_DEVICE void operator()(int64_t block) const {
    const int64_t first = block * kUnits * kBlockThreads + ThreadIndex();
    const FirstFew valid = ItemsInBlock<kUnits>(block, count);
    Unit units[kUnits] = {};
    Place place{nullptr, 0};
    TM_UNROLL
    for (int i = 0; i < kUnits; ++i) {
      if (!valid(i)) continue;
      place = place.left > kBlockThreads
                  ? Place{place.unit + kBlockThreads, place.left - kBlockThreads}
                  : Find(first + i * kBlockThreads);
      units[i] = Load<Unit>(place.unit);
    }
    TM_UNROLL
    for (int i = 0; i < kUnits; ++i) {
      if (valid(i)) Store(output + first + i * kBlockThreads, units[i]);
    }
  }

  Unit* output;
  int64_t count;
  Divisor row_length;
  int part_count;
  ConcatPart parts[ConcatPlan::kMaxParts];
};

}  // namespace

const char* Launch(const ConcatPlan& plan, const KernelArgs& args, Launcher& launcher) {
  auto spread = reinterpret_cast<uintptr_t>(args.out[0]);
  for (int part = 0; part < plan.parts; ++part) {
    spread |= reinterpret_cast<uintptr_t>(args.in[part]) | plan.part_bytes[part];
  }
  WithUnit(AlignmentOf(spread), [&](auto unit) {
    using Kernel = ConcatKernel<decltype(unit)>;
    constexpr int64_t kBytes = sizeof(unit);
    const int64_t length = plan.RowBytes() / kBytes;
    Kernel kernel{static_cast<decltype(unit)*>(args.out[0]),
                  plan.rows * length,
                  Divisor(length),
                  plan.parts,
                  {}};
    int64_t start = 0;
    for (int part = 0; part < plan.parts; start += plan.part_bytes[part++] / kBytes) {
      kernel.parts[part] = {args.in[part], start, plan.part_bytes[part] / kBytes};
    }
    LaunchBlocks(launcher, DivideUp(kernel.count, Kernel::kUnits * kBlockThreads), kernel);
  });
  return "gpu.concat";
}

}  // namespace tensormill::gpu
