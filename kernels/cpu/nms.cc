// Nms: an image's candidates go into a heap, since few are usually needed, and come out best first.
#include <algorithm>

#include "kernels/core/detection.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/simd/overlap.h"

namespace tensormill::cpu {
namespace {

int64_t Candidates(const NmsPlan& plan) { return plan.boxes * plan.classes; }
int64_t MostPicked(const NmsPlan& plan) { return std::min(plan.max_total, Candidates(plan)); }

// Images are dealt to this many parts, each with its own workspace.
int64_t Parts(const NmsPlan& plan, int threads) {
  return std::min<int64_t>(plan.images.Count(), int64_t{4} * threads);
}
int64_t PartBytes(const NmsPlan& plan) {
  return RoundUp(Candidates(plan) * 8 + MostPicked(plan) * (8 + 4 * 4), 64);
}

uint64_t* ListCandidates(const NmsPlan& plan, const Detector& detector, uint64_t* keys) {
  const float threshold = detector.score_threshold();
  const int64_t boxes = plan.boxes;
  const int64_t stride = plan.score_stride;
  for (int64_t row = 0; row < plan.classes; ++row) {
    const float* scores = detector.ScoresOf(row);
    for (int64_t box = 0; box < boxes; ++box) {
      const float score = scores[box * stride];
      if (score > threshold) *keys++ = Detector::Key(score, row * boxes + box);
    }
  }
  return keys;
}

void Pick(const NmsPlan& plan, const Detector& detector, char* workspace, Context& context) {
  auto* const keys = reinterpret_cast<uint64_t*>(workspace);
  simd::PickedBoxes picked{.classes = reinterpret_cast<int64_t*>(keys + Candidates(plan))};
  for (int i = 0; i < 4; ++i) {
    picked.corners[i] =
        reinterpret_cast<float*>(picked.classes + MostPicked(plan)) + i * MostPicked(plan);
  }
  const float threshold = detector.overlap_threshold();
  uint64_t* end = ListCandidates(plan, detector, keys);
  std::make_heap(keys, end);
  for (; end != keys && picked.count < plan.max_total; std::pop_heap(keys, end--)) {
    constexpr int64_t kPollInterval = 256;
    if ((end - keys) % kPollInterval == 0 && context.ShouldStop()) return;
    const Rectangle box = detector.RectangleOf(keys[0]);
    const int64_t its_class = detector.ClassOf(keys[0]);
    const simd::Rivals rivals =
        simd::CountRivals(picked, box, its_class, plan.across_classes, threshold);
    if (rivals.overlapping > 0 || rivals.of_its_class >= plan.max_per_class) continue;
    picked.classes[picked.count] = its_class;
    const float corners[] = {box.x0, box.y0, box.x1, box.y1};
    for (int i = 0; i < 4; ++i) picked.corners[i][picked.count] = corners[i];
    detector.Write(picked.count++, keys[0]);
  }
  detector.WriteCount(picked.count);
  for (int64_t place = picked.count; place < plan.max_total; ++place) detector.Write(place, 0);
}

}  // namespace

int64_t WorkspaceBytes(const NmsPlan& plan, int threads) {
  return Parts(plan, threads) * PartBytes(plan);
}

const char* Run(const NmsPlan& plan, const KernelArgs& args, Context& context) {
  const int64_t images = plan.images.Count();
  const int64_t parts = Parts(plan, context.threads());
  context.ParallelFor(parts, images / parts * PartBytes(plan), [&](int64_t begin, int64_t end) {
    const int64_t last = PartBegin(images, parts, end);
    for (int64_t image = PartBegin(images, parts, begin); image < last; ++image) {
      if (context.ShouldStop()) return;
      Pick(plan, Detector(plan, args, image), context.workspace() + begin * PartBytes(plan),
           context);
    }
  });
  return "simd.nms";
}

}  // namespace tensormill::cpu
