// Image: a team of threads makes each pixel. It is one thread, unless a pixel averages a wide area.
// A convolution instead makes a tile of pixels with each block, one pass after the other.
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

TM_DEVICE float ClampLevel(float level) { return Smaller(Larger(level, 0.0F), 255.0F); }

TM_DEVICE_CALL void StoreLevel(DType type, void* images, int64_t place, float level) {
  StoreAs(type, images, place, level, {true, false});
}

// What the kernels that make images share.
struct ImageJob {
  TM_DEVICE const uint8_t* FrameOf(int64_t image) const {
    return frames + image / plan.crops * plan.frame_stride;
  }

  TM_DEVICE void WritePixel(int64_t image, int pixel, bool covered, const Samples& samples) const {
    const int area = plan.width * plan.height;
    for (int c = 0; c < plan.channel_count; ++c) {
      const ImagePlan::Channel& channel = plan.channels[c];
      float level = channel.bias;
      for (int s = 0; s < 3; ++s) level += samples.values[s] * channel.mix[s];
      level = ClampLevel(level) * channel.scale + channel.shift;
      const int within = plan.channels_last ? pixel * plan.channel_count + c : c * area + pixel;
      StoreLevel(plan.output_type, images, image * area * plan.channel_count + within,
                 covered ? level : channel.padding);
    }
  }

  ImagePlan plan;
  const uint8_t* frames;
  const void* crops;
  void* images;
  int sample_count;
  ImagePlan::Plane sources[3];  // each sample's plane, moved to where that sample is
};

struct ImageKernel : ImageJob {
  TM_DEVICE void operator()(int64_t block) const {
    const int64_t image = block / blocks_per_image;
    const int pixel =
        static_cast<int>(block % blocks_per_image) * (kBlockThreads / team) + ThreadIndex() / team;
    const int x = pixel % plan.width;
    const int y = pixel / plan.width;
    const Resampling resampling = Resampling::Of(plan, crops, image);
    const bool covered = resampling.columns.Covers(x) && resampling.rows.Covers(y);
    Samples samples{};
    if (covered) {
      const uint8_t* frame = FrameOf(image);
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
    if (y < plan.height && ThreadIndex() % team == 0) WritePixel(image, pixel, covered, samples);
  }

  // This thread's share. A long sum would drift in float32, so rows add up in float64.
  TM_DEVICE float Blend(const uint8_t* frame, const ImagePlan::Plane& plane, const Taps& columns,
                        const Taps& rows) const {
    double total = 0;
    for (int y = rows.first; y <= rows.last; ++y) {
      const uint8_t* row = frame + plane.RowOffset(y);
      float ends = 0;
      int middle = 0;
      for (int x = columns.first + ThreadIndex() % team; x <= columns.last; x += team) {
        const int level = row[plane.ByteOf(x)];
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

  int team;
  int64_t blocks_per_image;
};

// A sum of weighted samples, and of their weights.
struct WeightedSum {
  TM_DEVICE void Add(const Samples& samples, float factor) {
    TM_UNROLL
    for (int s = 0; s < 3; ++s) sum.values[s] = fmaf(samples.values[s], factor, sum.values[s]);
    weight += factor;
  }
  // Long sums are made of parts, or they would drift.
  TM_DEVICE void Add(const WeightedSum& part) {
    TM_UNROLL
    for (int s = 0; s < 3; ++s) sum.values[s] += part.sum.values[s];
    weight += part.weight;
  }

  TM_DEVICE Samples ClampedMean() const {
    const float share = 1 / weight;
    return {{ClampLevel(sum.values[0] * share), ClampLevel(sum.values[1] * share),
             ClampLevel(sum.values[2] * share)}};
  }

  Samples sum;
  float weight;
};

// The block walks over the frame's rows under its tile, kSide at a time. Each thread convolves one
// of those rows for its column, and then adds the column's results to its pixel. Where the pass
// down the picture comes first, rows and columns swap their parts.
struct ConvolveKernel : ImageJob {
  static constexpr int kSide = 16;
  static_assert(kSide * kSide == kBlockThreads);

  // One axis of the tile, and this thread's place on it.
  struct Side {
    TM_DEVICE int pixel() const { return first + lane; }
    TM_DEVICE bool covered() const { return pixel() < end && resampler.Covers(pixel()); }

    Resampler resampler;
    int first;
    int end;
    int lane;
  };

  TM_DEVICE void operator()(int64_t block) const {
    const int64_t image = block / tiles;
    const auto tile = static_cast<int>(block % tiles);
    const int left = tile % tiles_across * kSide;
    const int top = tile / tiles_across * kSide;
    const Resampling resampling = Resampling::Of(plan, crops, image);
    const Side across{resampling.columns, left, Smaller(left + kSide, plan.width),
                      ThreadIndex() % kSide};
    const Side down{resampling.rows, top, Smaller(top + kSide, plan.height), ThreadIndex() / kSide};
    const bool covered = across.covered() && down.covered();
    Samples samples{};
    if (across.resampler.CoversAny(left, across.end) && down.resampler.CoversAny(top, down.end)) {
      samples = resampling.GoesDownFirst(plan) ? Convolve<true>(FrameOf(image), down, across)
                                               : Convolve<false>(FrameOf(image), across, down);
    }
    if (across.pixel() < across.end && down.pixel() < down.end) {
      WritePixel(image, down.pixel() * plan.width + across.pixel(), covered, samples);
    }
  }

  // The whole block calls this.
  template <bool kSwapped>
  TM_DEVICE Samples Convolve(const uint8_t* frame, const Side& columns, const Side& rows) const {
    TM_SHARED Samples results[kSide][kSide];
    const bool in_columns = columns.covered();
    const bool covered = in_columns && rows.covered();
    const Resampler& all = rows.resampler;
    const Support wide = columns.resampler.SupportOf(columns.pixel(), plan);
    const Support high = all.SupportOf(rows.pixel(), plan);
    const int last = all.SupportOf(Smaller(rows.end, all.end()) - 1, plan).last;
    WeightedSum total{};
    TM_NO_UNROLL
    for (int first = all.SupportOf(Larger(rows.first, all.begin()), plan).first; first <= last;
         first += kSide) {
      if (in_columns && first + rows.lane <= last) {
        results[rows.lane][columns.lane] = Along<kSwapped>(frame, first + rows.lane, wide);
      }
      SyncBlock();
      WeightedSum part{};
      const int end = covered ? Smaller(first + kSide, high.last + 1) : 0;
      for (int row = Larger(first, high.first); row < end; ++row) {
        part.Add(results[row - first][columns.lane], high.Weight(row));
      }
      total.Add(part);
      SyncBlock();
    }
    return covered ? total.ClampedMean() : Samples{};
  }

  template <bool kSwapped>
  TM_DEVICE Samples Along(const uint8_t* frame, int row, const Support& support) const {
    constexpr int kPart = 128;
    WeightedSum total{};
    TM_NO_UNROLL
    for (int first = support.first; first <= support.last; first += kPart) {
      WeightedSum part{};
      const int end = Smaller(first + kPart, support.last + 1);
      for (int at = first; at < end; ++at) {
        part.Add(kSwapped ? PixelAt(frame, row, at) : PixelAt(frame, at, row), support.Weight(at));
      }
      total.Add(part);
    }
    return total.ClampedMean();
  }

  TM_DEVICE Samples PixelAt(const uint8_t* frame, int x, int y) const {
    Samples samples{{static_cast<float>(frame[sources[0].RowOffset(y) + sources[0].ByteOf(x)])}};
    if (sample_count == 3) {
      const uint8_t* second = frame + sources[1].RowOffset(y) + sources[1].ByteOf(x);
      samples.values[1] = *second;
      samples.values[2] = second[sources[2].offset - sources[1].offset];
    }
    return samples;
  }

  int tiles_across;
  int tiles;  // of an image
};

struct ImageWindowKernel {
  TM_DEVICE void operator()(int64_t block) const {
    const int64_t image = ItemOfThread(block);
    if (image >= plan.frames * plan.crops) return;
    Resampling::Of(plan, crops, image).WriteWindow(plan, windows + 4 * image);
  }

  ImagePlan plan;
  const void* crops;
  float* windows;
};

}  // namespace

// With four, it would run out of registers.
template <>
[[maybe_unused]] inline constexpr int kResidentBlocks<ConvolveKernel> = 3;

const char* Launch(const ImagePlan& plan, const KernelArgs& args, Launcher& launcher) {
  const int64_t images = plan.frames * plan.crops;
  if (auto* windows = static_cast<float*>(args.out[1])) {
    LaunchBlocks(launcher, DivideUp(images, kBlockThreads),
                 ImageWindowKernel{plan, args.in[1], windows});
  }
  if (args.out[0] == nullptr) return "gpu.image.windows";

  ImageJob job{plan, static_cast<const uint8_t*>(args.in[0]), args.in[1], args.out[0]};
  for (int p = 0; p < plan.plane_count; ++p) {
    for (int s = 0; s < plan.planes[p].samples; ++s) {
      (job.sources[job.sample_count++] = plan.planes[p]).offset += s;
    }
  }
  if (plan.convolves()) {
    const auto across = static_cast<int>(DivideUp(plan.width, ConvolveKernel::kSide));
    const auto tiles = static_cast<int>(across * DivideUp(plan.height, ConvolveKernel::kSide));
    LaunchBlocks(launcher, images * tiles, ConvolveKernel{job, across, tiles});
    return "gpu.image.convolved";
  }

  constexpr int kColumnsPerThread = 8;
  ImageKernel kernel{job, 1};
  if (plan.filter == Filter::kArea) {
    const int64_t team = PowerOfTwoAtLeast(plan.frame_width / plan.width / kColumnsPerThread);
    kernel.team = static_cast<int>(std::min<int64_t>(team, kBlockThreads));
  }
  kernel.blocks_per_image =
      DivideUp(int64_t{plan.width} * plan.height * kernel.team, kBlockThreads);
  LaunchBlocks(launcher, images * kernel.blocks_per_image, kernel);
  return "gpu.image";
}

}  // namespace tensormill::gpu
