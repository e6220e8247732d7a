#include "kernels/cpu/box.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

namespace tensormill::cpu {
namespace {

using simd::Axis;

// A loop with fewer steps than this spends its time starting and ending.
constexpr int64_t kShortLoop = 8;

// The axes that no kernel has taken yet, innermost first.
struct Remaining {
  // An axis of one step, if there is no such axis.
  Axis Take(int index) {
    if (index >= rank) return {1, 0, 0};
    const Axis axis = axes[index];
    std::copy(axes + index + 1, axes + rank--, axes + index);
    return axis;
  }

  // A long axis along which the source is dense, since a core has to wait for reads.
  Axis TakeLong(int64_t run_bytes) {
    for (int i = 0; i < rank; ++i) {
      if (axes[i].from == run_bytes && axes[i].size >= kShortLoop) return Take(i);
    }
    return TakeLong();
  }

  // The innermost axis that is not short, or else the longest.
  Axis TakeLong() {
    int best = 0;
    for (int i = 1; i < rank && axes[best].size < kShortLoop; ++i) {
      if (axes[i].size > axes[best].size) best = i;
    }
    return Take(best);
  }

  template <typename Body>
  void ForEach(const char* source, char* destination, const Body& body) const {
    int64_t steps[kMaxRank + 1] = {};
    while (true) {
      body(source, destination);
      int axis = 0;
      for (; axis < rank && ++steps[axis] == axes[axis].size; ++axis) {
        steps[axis] = 0;
        source -= (axes[axis].size - 1) * axes[axis].from;
        destination -= (axes[axis].size - 1) * axes[axis].to;
      }
      if (axis == rank) return;
      source += axes[axis].from;
      destination += axes[axis].to;
    }
  }

  int rank = 0;
  Axis axes[kMaxRank + 1];
};

bool IsLane(int64_t bytes) { return bytes <= 8 && std::has_single_bit<uint64_t>(bytes); }

// Whether groups of `group`, laid end to end along `along`, can be shuffled out of single vectors.
bool CanShuffle(int64_t run_bytes, const Axis& group, const Axis& along) {
  const int64_t group_bytes = group.size * run_bytes;
  const int64_t window_bytes = (group.size - 1) * std::abs(group.from) + run_bytes;
  if (along.to != group_bytes || along.from == 0) return false;
  if (along.size * group_bytes < 4 * simd::kShuffleBytes) return false;
  if (group.size > 1) return std::max(group_bytes, window_bytes) <= simd::kShuffleBytes;
  return 2 * run_bytes <= simd::kShuffleBytes &&
         std::abs(along.from) + run_bytes <= simd::kShuffleBytes;
}

// The axis along which the source is dense, if transposing it with axis 0 fills vectors; or 0.
int AxisToTranspose(const Remaining& box, int64_t run_bytes) {
  if (!IsLane(run_bytes) || box.axes[0].from == 0) return 0;
  for (int i = 1; i < box.rank; ++i) {
    if (std::abs(box.axes[i].from) != run_bytes) continue;
    const auto [shorter, longer] = std::minmax(box.axes[0].size, box.axes[i].size);
    return longer * run_bytes >= 64 || shorter * run_bytes >= 16 ? i : 0;
  }
  return 0;
}

// Copies a box whose destination is dense along axis 0, if a vector kernel fits it.
bool CopyByVectors(Remaining& box, int64_t run_bytes, const char* source, char* destination) {
  const Axis inner = box.axes[0];
  const bool grouped = box.rank > 1 && CanShuffle(run_bytes, inner, box.axes[1]);
  if (const int dense = grouped ? 0 : AxisToTranspose(box, run_bytes)) {
    Axis across = box.Take(dense);
    box.Take(0);
    if (across.from < 0) {
      source += (across.size - 1) * across.from;
      destination += (across.size - 1) * across.to;
      across = {across.size, -across.from, -across.to};
    }
    box.ForEach(source, destination,
                [&](const char* from, char* to) { simd::Transpose(across, inner, from, to); });
  } else if (grouped || CanShuffle(run_bytes, {1, 0, 0}, inner)) {
    const Axis group = box.Take(grouped ? 0 : box.rank);
    const Axis along = box.Take(0);
    const Axis outer = box.TakeLong();
    box.ForEach(source, destination, [&](const char* from, char* to) {
      simd::Shuffle(run_bytes, group, along, outer, from, to);
    });
  } else if (inner.from == 0 && IsLane(run_bytes) && inner.size * run_bytes >= 16) {
    box.Take(0);
    const Axis outer = box.TakeLong();
    box.ForEach(source, destination,
                [&](const char* from, char* to) { simd::Fill(inner, outer, from, to); });
  } else {
    return false;
  }
  return true;
}

}  // namespace

void Box::Add(int64_t size, int64_t from, int64_t to) {
  if (size == 1) return;
  const Axis axis{size, from * element_bytes_, to * element_bytes_};
  int at = rank_++;
  for (; at > 0 && axes_[at - 1].to > axis.to; --at) axes_[at] = axes_[at - 1];
  axes_[at] = axis;
}

void Box::Copy(const void* source, void* destination, simd::Stores stores) const {
  // Bytes that are dense on both sides move as one element, a run.
  int64_t run_bytes = element_bytes_;
  Remaining box;
  for (int i = 0; i < rank_; ++i) {
    const Axis& axis = axes_[i];
    Axis* last = box.rank > 0 ? &box.axes[box.rank - 1] : nullptr;
    if (last == nullptr && axis.from == run_bytes && axis.to == run_bytes) {
      run_bytes *= axis.size;
    } else if (last != nullptr && axis.from == last->from * last->size &&
               axis.to == last->to * last->size) {
      last->size *= axis.size;
    } else {
      box.axes[box.rank++] = axis;
    }
  }

  const auto* first = static_cast<const char*>(source);
  auto* out = static_cast<char*>(destination);
  if (box.rank > 0 && box.axes[0].to == run_bytes && CopyByVectors(box, run_bytes, first, out)) {
    return;
  }
  const Axis inner = run_bytes >= 64 ? box.Take(0) : box.TakeLong(run_bytes);
  const Axis outer = box.TakeLong();
  box.ForEach(first, out, [&](const char* from, char* to) {
    simd::CopyRuns(run_bytes, inner, outer, from, to, stores);
  });
}

}  // namespace tensormill::cpu
