// Nms: a block for each image. It lists the candidates, and then in each round strikes out those
// that the last pick rules out and finds the best of the rest. So it never sorts.
#include "kernels/core/detection.h"
#include "kernels/gpu/device/block.h"
#include "kernels/gpu/device/kernels.h"

namespace tensormill::gpu {
namespace {

struct Pick {
  uint64_t key;
  Rectangle box;
  int64_t its_class;
  bool fills_its_class;
};

struct NmsKernel {
  TM_DEVICE void operator()(int64_t image) const {
    TM_SHARED uint64_t winner;
    TM_SHARED uint32_t of_its_class;
    const Detector detector(plan, args, image);
    uint64_t* keys = all_keys + image * plan.boxes * plan.classes;
    int64_t* classes = all_classes + image * most_picked;
    const uint32_t listed = List(detector, keys);

    Pick last{};
    int64_t count = 0;
    for (; count < plan.max_total; ++count) {
      const uint64_t best = MergeTeam(Sift(detector, keys, listed, last), kBlockThreads,
                                      [](uint64_t a, uint64_t b) { return Larger(a, b); });
      if (ThreadIndex() == 0) {
        winner = best;
        of_its_class = 1;
      }
      SyncBlock();
      if (winner == 0) break;
      last = {winner, detector.RectangleOf(winner), detector.ClassOf(winner), false};
      if (ThreadIndex() == 0) {
        detector.Write(count, last.key);
        classes[count] = last.its_class;
      }
      if (plan.max_per_class >= plan.max_total) continue;
      for (int64_t i = ThreadIndex(); i < count; i += kBlockThreads) {
        if (classes[i] == last.its_class) AtomicAdd(&of_its_class, 1U);
      }
      SyncBlock();
      last.fills_its_class = of_its_class >= plan.max_per_class;
    }
    if (ThreadIndex() == 0) detector.WriteCount(count);
    for (int64_t i = count + ThreadIndex(); i < plan.max_total; i += kBlockThreads) {
      detector.Write(i, 0);
    }
  }

  TM_DEVICE uint32_t List(const Detector& detector, uint64_t* keys) const {
    TM_SHARED uint32_t listed;
    if (ThreadIndex() == 0) listed = 0;
    SyncBlock();
    const float threshold = detector.score_threshold();
    for (int64_t row = 0; row < plan.classes; ++row) {
      for (int64_t box = ThreadIndex(); box < plan.boxes; box += kBlockThreads) {
        const float score = detector.ScoresOf(row)[box * plan.score_stride];
        if (score > threshold) {
          keys[AtomicAdd(&listed, 1U)] = Detector::Key(score, row * plan.boxes + box);
        }
      }
    }
    SyncBlock();
    return listed;
  }

  // The best of this thread's candidates that survive `last`, or 0.
  TM_DEVICE uint64_t Sift(const Detector& detector, uint64_t* keys, uint32_t listed,
                          const Pick& last) const {
    const float threshold = detector.overlap_threshold();
    uint64_t best = 0;
    for (int64_t i = ThreadIndex(); i < listed; i += kBlockThreads) {
      uint64_t key = keys[i];
      if (key != 0 && last.key != 0) {
        const bool same = detector.ClassOf(key) == last.its_class;
        if (key == last.key || (same && last.fills_its_class) ||
            ((same || plan.across_classes) &&
             detector.RectangleOf(key).Overlaps(last.box, threshold))) {
          keys[i] = key = 0;
        }
      }
      best = Larger(best, key);
    }
    return best;
  }

  NmsPlan plan;
  KernelArgs args;
  int64_t most_picked;
  uint64_t* all_keys;
  int64_t* all_classes;  // of the picks
};

}  // namespace

const char* Launch(const NmsPlan& plan, const KernelArgs& args, Launcher& launcher) {
  const int64_t images = plan.images.Count();
  const int64_t candidates = plan.boxes * plan.classes;
  const int64_t most_picked = std::min(plan.max_total, candidates);
  auto* keys = launcher.Take<uint64_t>(images * candidates);
  auto* classes = launcher.Take<int64_t>(images * most_picked);
  LaunchBlocks(launcher, images, NmsKernel{plan, args, most_picked, keys, classes});
  return "gpu.nms";
}

}  // namespace tensormill::gpu
