// Resize to the nearest element: a thread takes a few elements down a column.
#include <cstdint>

#include "kernels/gpu/device/kernels.h"
#include "kernels/gpu/device/walk.h"
#include "kernels/gpu/device/words.h"

namespace tensormill::gpu {
namespace {

struct ResizeKernel {
  static constexpr int kRows = 8;

  TM_DEVICE void operator()(int64_t block) const {
    int64_t plane = ItemOfThread(block);
    const auto x = static_cast<int>(width.Split(plane));
    const auto y = static_cast<int>(bands.Split(plane)) * kRows;
    if (plane >= plane_count) return;
    const FirstFew valid{rows.size - y};
    WithWidth<uint64_t>(bytes, [&](auto bits) {
      using Bits = decltype(bits);
      const Bits* from =
          static_cast<const Bits*>(source) + planes.Offset(plane) + columns.Offset(x);
      Bits* to = static_cast<Bits*>(output) + (plane * rows.size + y) * columns.size + x;
      Bits elements[kRows];
      TM_UNROLL
      for (int i = 0; i < kRows; ++i) elements[i] = valid(i) ? from[rows.Offset(y + i)] : 0;
      TM_UNROLL
      for (int i = 0; i < kRows; ++i) {
        if (valid(i)) to[i * columns.size] = elements[i];
      }
    });
  }

  const void* source;
  void* output;
  int bytes;
  int64_t plane_count;
  Divisor width;
  Divisor bands;  // of kRows, in a plane
  ResizePlan::Side rows;
  ResizePlan::Side columns;
  Walk planes;
};

}  // namespace

const char* Launch(const ResizePlan& plan, const KernelArgs& args, Launcher& launcher) {
  const int64_t bands = DivideUp(plan.rows.size, ResizeKernel::kRows);
  LaunchBlocks(launcher, DivideUp(plan.planes.Count() * bands * plan.columns.size, kBlockThreads),
               ResizeKernel{args.in[0], args.out[0], plan.element_bytes, plan.planes.Count(),
                            Divisor(plan.columns.size), Divisor(bands), plan.rows, plan.columns,
                            Walk(plan.planes, 0)});
  return "gpu.resize";
}

}  // namespace tensormill::gpu
