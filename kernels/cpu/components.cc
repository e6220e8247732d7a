// Components: each row's runs are joined to those of the row above by union-find. A region that a
// row does not continue is complete, and competes for a place in a heap of the largest. So memory
// follows the mask's width and `max_total`, however many regions there are.
#include <algorithm>
#include <array>
#include <tuple>
#include <utility>

#include "kernels/cpu/ops.h"
#include "kernels/cpu/simd/runs.h"

namespace tensormill::cpu {
namespace {

struct Region {
  void Absorb(const Region& other) {
    x0 = std::min(x0, other.x0);
    x1 = std::max(x1, other.x1);
    y1 = std::max(y1, other.y1);
    area += other.area;
  }

  int32_t x0;
  int32_t y0;
  int32_t x1;
  int32_t y1;
  int32_t area;
  int32_t first_x;  // of its first element, which is in row y0
  int32_t parent;
  int32_t next_number;
};

// Whether `a` is listed before `b`.
constexpr auto kOutranks = [](const Region& a, const Region& b) {
  return std::tie(b.area, a.y0, a.first_x) < std::tie(a.area, b.y0, b.first_x);
};

struct Row {
  int32_t* edges;
  int32_t* regions;  // of each run
  int32_t runs = 0;
};

int64_t MostRuns(const ComponentsPlan& plan) { return CeilDiv(plan.width, 2); }
int64_t MostListed(const ComponentsPlan& plan) {
  return std::min(plan.max_total, CeilDiv(int64_t{plan.height} * plan.width, 2));
}

// Masks are dealt to this many parts, each with its own workspace.
int64_t Parts(const ComponentsPlan& plan, int threads) {
  return std::min<int64_t>(plan.masks, int64_t{4} * threads);
}
int64_t PartBytes(const ComponentsPlan& plan) {
  constexpr int64_t kRegionBytes = sizeof(Region);
  const int64_t row_bytes = 3 * MostRuns(plan) * 4;
  return RoundUp((2 * MostRuns(plan) + MostListed(plan)) * kRegionBytes + 2 * row_bytes, 64);
}

// For one mask.
class RegionFinder {
 public:
  RegionFinder(const ComponentsPlan& plan, char* workspace, Context& context)
      : plan_(plan),
        context_(context),
        most_listed_(MostListed(plan)),
        open_(reinterpret_cast<Region*>(workspace)),
        listed_(open_ + 2 * MostRuns(plan)) {
    auto* numbers = reinterpret_cast<int32_t*>(listed_ + most_listed_);
    above_ = {numbers, numbers + 2 * MostRuns(plan)};
    row_ = {numbers + 3 * MostRuns(plan), numbers + 5 * MostRuns(plan)};
  }

  void Scan(const uint8_t* mask) {
    for (int32_t y = 0; y < plan_.height; ++y, mask += plan_.width) {
      row_.runs = simd::FindRuns(mask, plan_.width, row_.edges);
      if (Spend(plan_.width + int64_t{row_.runs} * kRunBytes)) return;
      JoinRow(y);
      CloseRegions(y);
      std::swap(above_, row_);
    }
    row_.runs = 0;
    CloseRegions(plan_.height);
  }

  // Any of the three may be null.
  void Write(int32_t* boxes, int32_t* areas, int64_t* count) {
    if (count != nullptr) *count = listed_count_;
    for (int64_t place = plan_.max_total - 1; place >= 0 && !Spend(kRunBytes); --place) {
      Region region{};
      if (place < listed_count_) {
        region = listed_[0];
        std::pop_heap(listed_, listed_ + listed_count_--, kOutranks);
      }
      if (areas != nullptr) areas[place] = region.area;
      if (boxes == nullptr) continue;
      std::ranges::copy(std::array{region.x0, region.y0, region.x1, region.y1}, boxes + 4 * place);
    }
  }

 private:
  static constexpr int64_t kRunBytes = 64;  // that could be read in the time that a run takes

  // Notes work that was done, and returns whether to stop.
  bool Spend(int64_t bytes) {
    constexpr int64_t kPollBytes = 1 << 20;
    unpolled_bytes_ += bytes;
    if (unpolled_bytes_ < kPollBytes) return false;
    unpolled_bytes_ = 0;
    return context_.ShouldStop();
  }

  int32_t Root(int32_t number) {
    while (open_[number].parent != number) {
      number = open_[number].parent = open_[open_[number].parent].parent;
    }
    return number;
  }

  // Regions are numbered in the order of their first elements, so the lower number survives.
  int32_t Unite(int32_t a, int32_t b) {
    if (a == b) return a;
    if (a > b) std::swap(a, b);
    open_[b].parent = a;
    open_[a].Absorb(open_[b]);
    return a;
  }

  void JoinRow(int32_t y) {
    const int64_t reach = plan_.joins_corners ? 1 : 0;
    int64_t first = 0;  // of the runs above that this one or a later one can touch
    for (int64_t run = 0; run < row_.runs; ++run) {
      const int32_t begin = row_.edges[2 * run];
      const int32_t end = row_.edges[2 * run + 1];
      while (first < above_.runs && above_.edges[2 * first + 1] + reach <= begin) ++first;
      int32_t root = -1;
      for (int64_t i = first; i < above_.runs && above_.edges[2 * i] < end + reach; ++i) {
        const int32_t other = Root(above_.regions[i]);
        root = root < 0 ? other : Unite(root, other);
      }
      const Region own{begin, y, end, y + 1, end - begin, begin, open_count_};
      if (root < 0) {
        open_[root = open_count_++] = own;
      } else {
        open_[root].Absorb(own);
      }
      row_.regions[run] = root;
    }
  }

  // Lists the regions that row `y` has not continued, and numbers the others anew from 0.
  void CloseRegions(int32_t y) {
    const auto continues = [&](int32_t i) { return open_[i].parent == i && open_[i].y1 > y; };
    int32_t kept = 0;
    for (int32_t i = 0; i < open_count_; ++i) {
      if (continues(i)) {
        open_[i].next_number = kept++;
      } else if (open_[i].parent == i) {
        List(open_[i]);
      }
    }
    if (kept == open_count_) return;
    for (int32_t run = 0; run < row_.runs; ++run) {
      row_.regions[run] = open_[Root(row_.regions[run])].next_number;
    }
    for (int32_t i = 0; i < open_count_; ++i) {
      if (!continues(i)) continue;
      const int32_t number = open_[i].next_number;
      (open_[number] = open_[i]).parent = number;
    }
    open_count_ = kept;
  }

  void List(const Region& region) {
    if (region.area < plan_.min_area) return;
    if (listed_count_ == most_listed_) {
      if (!kOutranks(region, listed_[0])) return;
      std::pop_heap(listed_, listed_ + listed_count_--, kOutranks);
    }
    listed_[listed_count_++] = region;
    std::push_heap(listed_, listed_ + listed_count_, kOutranks);
  }

  const ComponentsPlan& plan_;
  Context& context_;
  const int64_t most_listed_;
  Region* const open_;    // those of the row above, and then those that this row begins
  Region* const listed_;  // a heap, with the last to be listed on top
  int32_t open_count_ = 0;
  int64_t listed_count_ = 0;
  Row above_{};
  Row row_{};
  int64_t unpolled_bytes_ = 0;
};

template <typename T>
T* PlaceIn(void* output, int64_t place) {
  return output == nullptr ? nullptr : static_cast<T*>(output) + place;
}

}  // namespace

int64_t WorkspaceBytes(const ComponentsPlan& plan, int threads) {
  return Parts(plan, threads) * PartBytes(plan);
}

const char* Run(const ComponentsPlan& plan, const KernelArgs& args, Context& context) {
  const int64_t parts = Parts(plan, context.threads());
  const int64_t elements = int64_t{plan.height} * plan.width;
  const int64_t part_bytes = plan.masks / parts * (elements + 20 * plan.max_total);
  context.ParallelFor(parts, part_bytes, [&](int64_t begin, int64_t end) {
    const int64_t last = PartBegin(plan.masks, parts, end);
    for (int64_t i = PartBegin(plan.masks, parts, begin); i < last && !context.ShouldStop(); ++i) {
      RegionFinder finder(plan, context.workspace() + begin * PartBytes(plan), context);
      finder.Scan(static_cast<const uint8_t*>(args.in[0]) + i * elements);
      finder.Write(PlaceIn<int32_t>(args.out[0], i * plan.max_total * 4),
                   PlaceIn<int32_t>(args.out[1], i * plan.max_total),
                   PlaceIn<int64_t>(args.out[2], i));
    }
  });
  return "simd.components";
}

}  // namespace tensormill::cpu
