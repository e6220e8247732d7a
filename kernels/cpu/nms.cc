// Nms: an image's candidates are sorted a batch at a time, since few are usually needed, and each
// is then compared with the picks that lie near it.
#include <algorithm>
#include <bit>

#include "kernels/core/detection.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/picked_boxes.h"
#include "kernels/cpu/simd/sort.h"

namespace tensormill::cpu {
namespace {

// Keys are sorted as signed numbers.
constexpr uint64_t kSignBit = uint64_t{1} << 63;

int64_t Candidates(const NmsPlan& plan) { return plan.boxes * plan.classes; }
int64_t MostPicked(const NmsPlan& plan) { return std::min(plan.max_total, Candidates(plan)); }

// Images are dealt to this many parts, each with its own workspace.
int64_t Parts(const NmsPlan& plan, int threads) {
  return std::min<int64_t>(plan.images.Count(), int64_t{4} * threads);
}

// Counts the picks of each class, and gives each class a small number. It is a hash table.
class ClassCounts {
 public:
  struct Entry {
    int64_t its_class;
    int64_t picks;  // none in an unused entry
  };

  static int Bits(int64_t classes) {
    return std::min<int>(std::bit_width<uint64_t>(classes) + 1, 32);
  }
  static int64_t StorageBytes(int64_t classes) {
    return RoundUp(sizeof(Entry) << Bits(classes), 64);
  }

  ClassCounts(int64_t classes, char* storage)
      : bits_(Bits(classes)), entries_(reinterpret_cast<Entry*>(storage)) {
    std::fill_n(entries_, int64_t{1} << bits_, Entry{});
  }

  // The number stays the class's own once its entry has a pick.
  uint32_t NumberOf(int64_t its_class) const {
    uint64_t at = static_cast<uint64_t>(its_class) * 0x9E3779B97F4A7C15 >> (64 - bits_);
    while (entries_[at].picks > 0 && entries_[at].its_class != its_class) {
      at = (at + 1) & ((uint64_t{1} << bits_) - 1);
    }
    return at;
  }
  Entry& operator[](uint32_t number) { return entries_[number]; }

 private:
  const int bits_;
  Entry* const entries_;
};

int64_t KeysBytes(const NmsPlan& plan) { return RoundUp(Candidates(plan) * 8, 64); }
int64_t PartBytes(const NmsPlan& plan) {
  return KeysBytes(plan) + PickedBoxes::StorageBytes(MostPicked(plan)) +
         ClassCounts::StorageBytes(MostPicked(plan));
}

int64_t* ListCandidates(const NmsPlan& plan, const Detector& detector, int64_t* keys) {
  const float threshold = detector.score_threshold();
  const int64_t boxes = plan.boxes;
  const int64_t stride = plan.score_stride;
  for (int64_t row = 0; row < plan.classes; ++row) {
    const float* scores = detector.ScoresOf(row);
    for (int64_t box = 0; box < boxes; ++box) {
      const float score = scores[box * stride];
      if (score > threshold)
        *keys++ = static_cast<int64_t>(Detector::Key(score, row * boxes + box) ^ kSignBit);
    }
  }
  return keys;
}

// Sorts up to `most` of the best keys into the front, and returns their end.
int64_t* SortBest(int64_t* keys, const int64_t* end, int64_t most) {
  int64_t count = end - keys;
  while (count > most) count = simd::PartitionDescending(keys, count);
  simd::SortDescending(keys, count);
  return keys + count;
}

void Pick(const NmsPlan& plan, const Detector& detector, char* workspace, Context& context) {
  const int64_t most = MostPicked(plan);
  PickedBoxes picked(most, detector.overlap_threshold(), workspace + KeysBytes(plan));
  ClassCounts classes(most, workspace + KeysBytes(plan) + PickedBoxes::StorageBytes(most));
  auto* const keys = reinterpret_cast<int64_t*>(workspace);
  const int64_t* const end = ListCandidates(plan, detector, keys);
  const int64_t* sorted_end = keys;
  int64_t count = 0;
  for (int64_t* next = keys; next != end && count < most; ++next) {
    constexpr int64_t kPollInterval = 256;
    if ((next - keys) % kPollInterval == 0 && context.ShouldStop()) return;
    if (next == sorted_end) {
      sorted_end = SortBest(next, end, 8 * std::max({next - keys, most, int64_t{64}}));
    }
    const uint64_t key = static_cast<uint64_t>(*next) ^ kSignBit;
    const int64_t its_class = detector.ClassOf(key);
    const uint32_t number = classes.NumberOf(its_class);
    const int64_t picks = classes[number].picks;
    const uint32_t group = plan.across_classes ? 0 : number;
    const Rectangle box = detector.RectangleOf(key);
    if (picks >= plan.max_per_class || picked.Overlap(box, group)) continue;
    classes[number] = {its_class, picks + 1};
    picked.Add(box, group);
    detector.Write(count++, key);
  }
  detector.WriteCount(count);
  for (; count < plan.max_total; ++count) detector.Write(count, 0);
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
