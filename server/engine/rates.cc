#include "server/engine/rates.h"

#include <algorithm>

namespace tensormill {
namespace {

constexpr double kUnmeasuredBytesPerSecond = 8e9;

template <int kTensors>
double Count(const Loop<kTensors>& loop) {
  return static_cast<double>(loop.Count());
}

double ImageReadBytes(const ImagePlan& plan) {
  const int rows_read = plan.filter == Filter::kArea ? plan.frame_height : 2 * plan.height;
  return static_cast<double>(plan.frames * plan.crops) * plan.frame_width * rows_read;
}

double ImageWrittenBytes(const ImagePlan& plan) {
  return static_cast<double>(plan.frames * plan.crops) * plan.width * plan.height * sizeof(float) *
         plan.channel_count;
}

// Crops are data, so one may read nothing or the whole frame.
bool HasCrops(const Kernel& kernel) {
  return kernel.kind == KernelKind::kImage && kernel.in[1].buffer >= 0;
}

// In one image, at the most.
double Comparisons(const NmsPlan& plan) {
  const int64_t candidates = plan.boxes * plan.classes;
  return static_cast<double>(candidates) *
         static_cast<double>(std::min(plan.max_total, candidates));
}

}  // namespace

double WorkBytes(const Kernel& kernel) {
  const Kernel::Plan& plan = kernel.plan;
  switch (kernel.kind) {
    case KernelKind::kReorder:
      return Count(plan.reorder.loop) *
             (ElementBytes(plan.reorder.source_type) + ElementBytes(plan.reorder.destination_type));
    case KernelKind::kReduce:
      return Count(plan.reduce.kept) *
             (Count(plan.reduce.reduced) * ElementBytes(plan.reduce.input_type) +
              ElementBytes(plan.reduce.output_type));
    case KernelKind::kIndexReduce:
      return Count(plan.index_reduce.kept) *
             (Count(plan.index_reduce.reduced) * ElementBytes(plan.index_reduce.input_type) +
              ElementBytes(plan.index_reduce.index_type));
    case KernelKind::kTopK:
      return Count(plan.top_k.rows) * static_cast<double>(plan.top_k.length + plan.top_k.k) *
             ElementBytes(plan.top_k.input_type);
    case KernelKind::kMap:
      return Count(plan.map.loop) * (ElementBytes(plan.map.a_type) + ElementBytes(plan.map.b_type) +
                                     ElementBytes(plan.map.output_type));
    case KernelKind::kLocate:
      return Count(plan.locate.tuples) *
             (plan.locate.components * ElementBytes(plan.locate.index_type) +
              ElementBytes(plan.locate.slot_type));
    case KernelKind::kImage:
      return ImageWrittenBytes(plan.image) + (HasCrops(kernel) ? 0 : ImageReadBytes(plan.image));
    case KernelKind::kNms:
      return Count(plan.nms.images) *
             static_cast<double>(plan.nms.boxes * plan.nms.classes * 4 + plan.nms.max_total * 32);
    case KernelKind::kScatter:
    case KernelKind::kGather:
      break;
  }
  // A random access costs a cache line, however little of it is used.
  constexpr double kLineBytes = 64;
  if (kernel.kind == KernelKind::kScatter) {
    const auto row_bytes = plan.scatter.row_length * ElementBytes(plan.scatter.type);
    return static_cast<double>(plan.scatter.count) * (kLineBytes + static_cast<double>(row_bytes));
  }
  return Count(plan.gather.outer) * static_cast<double>(plan.gather.count) *
         (kLineBytes + Count(plan.gather.inner) * plan.gather.element_bytes);
}

double Effort(const Kernel& kernel) {
  double weight = 1;
  if (kernel.kind == KernelKind::kTopK) {
    constexpr double kFullSortWeight = 24;
    const TopKPlan& plan = kernel.plan.top_k;
    weight += kFullSortWeight * static_cast<double>(plan.k) / static_cast<double>(plan.length);
  }
  if (kernel.kind == KernelKind::kReduce && kernel.plan.reduce.kind == ReduceKind::kLogSumExp)
    weight = 4;
  double from_data = HasCrops(kernel) ? ImageReadBytes(kernel.plan.image) : 0;
  if (kernel.kind == KernelKind::kNms) {
    from_data = Count(kernel.plan.nms.images) * Comparisons(kernel.plan.nms);
  }
  return weight * WorkBytes(kernel) + from_data;
}

bool IsTooLongForGpu(const Kernel& kernel) {
  // One image's boxes are picked one after another.
  if (kernel.kind == KernelKind::kNms && Comparisons(kernel.plan.nms) > 0x1p32) return true;
  return (kernel.kind == KernelKind::kNms || HasCrops(kernel)) && Effort(kernel) > 0x1p40;
}

void Curve::Add(double bytes, double seconds) {
  // More never takes less time, whatever the noise says.
  points_.emplace_back(bytes, std::max(seconds, points_.empty() ? 0 : points_.back().second));
}

double Curve::Seconds(double bytes) const {
  if (points_.empty()) return bytes / kUnmeasuredBytesPerSecond;
  const auto above = std::find_if(points_.begin(), points_.end(),
                                  [bytes](const auto& point) { return point.first >= bytes; });
  if (above == points_.begin()) return above->second;
  const auto [low_bytes, low_seconds] = *std::prev(above);
  if (above == points_.end()) return low_seconds * bytes / low_bytes;
  return low_seconds +
         (above->second - low_seconds) * (bytes - low_bytes) / (above->first - low_bytes);
}

double Rates::ComputeSeconds(std::span<const Kernel> job) const {
  double seconds = job_seconds;
  for (const Kernel& kernel : job) {
    seconds += kernels[static_cast<int>(kernel.kind)].Seconds(Effort(kernel));
  }
  return seconds;
}

double Rates::CopySeconds(const Traffic& traffic) const {
  double seconds = 0;
  for (const int route : {Traffic::kStaged, Traffic::kPinned}) {
    if (traffic.in[route] > 0) seconds += copy_in[route].Seconds(traffic.in[route]);
    if (traffic.out[route] > 0) seconds += copy_out[route].Seconds(traffic.out[route]);
  }
  return seconds;
}

}  // namespace tensormill
