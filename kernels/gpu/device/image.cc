// Image: a team of threads makes each pixel. It is one thread, unless a pixel averages a wide area.
#include "kernels/core/resampling.h"
#include "kernels/gpu/device/block.h"
#include "kernels/gpu/device/kernels.h"

namespace tensormill::gpu {
namespace {

struct Samples {
  float values[3];
};

TM_DEVICE float WeightOf(const Taps& taps, int place) {
  if (place == taps.first) return taps.first_weight;
  return place == taps.last ? taps.last_weight : taps.middle_weight;
}

TM_DEVICE_CALL void StoreLevel(DType type, void* images, int64_t place, float level) {
  StoreAs(type, images, place, level, {true, false});
}

struct ImageKernel {
  TM_DEVICE void operator()(int64_t block) const {
    const int64_t image = block / blocks_per_image;
    const int pixel =
        static_cast<int>(block % blocks_per_image) * (kBlockThreads / team) + ThreadIndex() / team;
    const int area = plan.width * plan.height;
    const int x = pixel % plan.width;
    const int y = pixel / plan.width;
    const Resampling resampling = Resampling::Of(plan, crops, image);
    const bool covered = resampling.columns.Covers(x) && resampling.rows.Covers(y);
    Samples samples{};
    if (covered) {
      const uint8_t* frame = frames + image / plan.crops * plan.frame_stride;
      const Taps columns = resampling.columns.At(x, plan.filter);
      const Taps rows = resampling.rows.At(y, plan.filter);
      samples.values[0] = Blend(frame, sources[0], columns, rows);
      if (sample_count == 3) {
        samples.values[1] = Blend(frame, sources[1], columns, rows);
        samples.values[2] = Blend(frame, sources[2], columns, rows);
      }
    }
    samples = MergeTeam(samples, team, [](Samples a, const Samples& b) {
      for (int s = 0; s < 3; ++s) a.values[s] += b.values[s];
      return a;
    });
    if (pixel >= area || ThreadIndex() % team != 0) return;

    for (int c = 0; c < plan.channel_count; ++c) {
      const ImagePlan::Channel& channel = plan.channels[c];
      float level = channel.bias;
      for (int s = 0; s < 3; ++s) level += samples.values[s] * channel.mix[s];
      level = Smaller(Larger(level, 0.0F), 255.0F) * channel.scale + channel.shift;
      const int within = plan.channels_last ? pixel * plan.channel_count + c : c * area + pixel;
      StoreLevel(plan.output_type, images, image * area * plan.channel_count + within,
                 covered ? level : channel.padding);
    }
  }

  // This thread's share. A long sum would drift in float32, so rows add up in float64.
  TM_DEVICE float Blend(const uint8_t* frame, const ImagePlan::Plane& plane, const Taps& columns,
                        const Taps& rows) const {
    double total = 0;
    for (int y = rows.first; y <= rows.last; ++y) {
      const uint8_t* row = frame + plane.offset + (y >> plane.shift) * plane.row_stride;
      float ends = 0;
      int middle = 0;
      for (int x = columns.first + ThreadIndex() % team; x <= columns.last; x += team) {
        const int level = row[int64_t{x >> plane.shift} * plane.samples];
        if (x == columns.first || x == columns.last) {
          ends += static_cast<float>(level) * WeightOf(columns, x);
        } else {
          middle += level;
        }
      }
      total += (ends + static_cast<float>(middle) * columns.middle_weight) * WeightOf(rows, y);
    }
    return static_cast<float>(total);
  }

  ImagePlan plan;
  const uint8_t* frames;
  const void* crops;
  void* images;
  int team;
  int64_t blocks_per_image;
  int sample_count;
  ImagePlan::Plane sources[3];  // each sample's plane, moved to where that sample is
};

}  // namespace

const char* Launch(const ImagePlan& plan, const KernelArgs& args, Launcher& launcher) {
  constexpr int kColumnsPerThread = 8;
  ImageKernel kernel{plan, static_cast<const uint8_t*>(args.in[0]), args.in[1], args.out[0], 1};
  if (plan.filter == Filter::kArea) {
    const int64_t team = PowerOfTwoAtLeast(plan.frame_width / plan.width / kColumnsPerThread);
    kernel.team = static_cast<int>(std::min<int64_t>(team, kBlockThreads));
  }
  kernel.blocks_per_image =
      DivideUp(int64_t{plan.width} * plan.height * kernel.team, kBlockThreads);
  for (int p = 0; p < plan.plane_count; ++p) {
    for (int s = 0; s < plan.planes[p].samples; ++s) {
      (kernel.sources[kernel.sample_count++] = plan.planes[p]).offset += s;
    }
  }
  LaunchBlocks(launcher, plan.frames * plan.crops * kernel.blocks_per_image, kernel);
  return "gpu.image";
}

}  // namespace tensormill::gpu
