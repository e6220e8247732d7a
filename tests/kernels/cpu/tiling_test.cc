#include "kernels/cpu/tiling.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "kernels/cpu/backend.h"
#include "kernels/cpu/box.h"

namespace tensormill::cpu {
namespace {

class Layouts : public testing::Test {
 protected:
  void TearDown() override { EXPECT_TRUE(UseSimdTarget(SimdTargets().front()).ok()); }

  int64_t Below(int64_t bound) { return static_cast<int64_t>(random_() % bound); }

  // Up to four axes, most of them short. Tensor 0 is dense.
  Loop<2> RandomLoop() {
    Loop<2> loop{.rank = 1 + static_cast<int>(Below(4))};
    int64_t count = 1;
    for (int axis = loop.rank - 1; axis >= 0; count *= loop.sizes[axis--]) {
      loop.sizes[axis] = 1 + Below(std::min<int64_t>(Below(2) == 0 ? 8 : 150, 4000 / count));
      loop.strides[0][axis] = count;
    }
    // Tensor 1 has its axes in any order, and some have gaps, run backwards or are broadcast.
    std::vector<int> order(loop.rank);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random_);
    int64_t span = 1;
    for (const int axis : order) {
      if (Below(5) == 0) span = Below(2) == 0 ? span + 1 : span * 3;
      loop.strides[1][axis] = Below(10) == 0 ? 0 : Below(5) == 0 ? -span : span;
      if (loop.strides[1][axis] != 0) span *= loop.sizes[axis];
    }
    return loop;
  }

 private:
  std::mt19937_64 random_{1};
};

TEST_F(Layouts, TilesCoverALoopOnceAndKeepToTheirLimit) {
  for (int round = 0; round < 300; ++round) {
    const Loop<2> loop = RandomLoop();
    const int64_t limit = 1 + Below(500);
    const bool in_order = round % 2 == 0;
    Tiling tiling(loop);
    if (!in_order)
      tiling.GrowAlong(loop.strides[1], 1 + Below(80), limit).WalkAlong(loop.strides[1]);
    tiling.Grow(limit);

    std::vector<int64_t> visited;
    int64_t index = 0;
    tiling.ForEach(0, tiling.count(), [&](const Tile& tile) {
      EXPECT_LE(tile.count, limit);
      EXPECT_EQ(tile.Offset(loop.strides[0]), tiling.At(index++).Offset(loop.strides[0]));
      for (int64_t i = 0; i < tile.count; ++i) visited.push_back(tile.Offset(loop.strides[0], i));
    });
    if (!in_order) std::ranges::sort(visited);
    std::vector<int64_t> all(loop.Count());
    std::iota(all.begin(), all.end(), 0);
    ASSERT_EQ(visited, all) << "round " << round;
  }
}

TEST_F(Layouts, ABoxIsCopiedAsElementByElementAndNothingElseIsWritten) {
  const std::vector<std::string> targets = SimdTargets();
  for (int round = 0; round < 4000; ++round) {
    ASSERT_TRUE(UseSimdTarget(targets[round % targets.size()]).ok());
    const Loop<2> loop = RandomLoop();
    const int64_t bytes = int64_t{1} << Below(4);
    Box box(bytes);
    int64_t low = 0;
    int64_t high = 0;
    for (int axis = 0; axis < loop.rank; ++axis) {
      box.Add(loop.sizes[axis], loop.strides[1][axis], loop.strides[0][axis]);
      (loop.strides[1][axis] < 0 ? low : high) += (loop.sizes[axis] - 1) * loop.strides[1][axis];
    }
    std::vector<char> source((high - low + 1) * bytes);
    char* next = source.data();
    for (uint32_t i = 0, size = source.size(); i < size; ++i) *next++ = (i * 2654435761U) >> 24;
    const char* origin = source.data() - low * bytes;

    const int64_t margin = 64 + Below(8) * bytes;
    std::string expected(2 * margin + loop.Count() * bytes, '#');
    std::string actual = expected;
    for (int64_t i = 0, count = loop.Count(); i < count; ++i) {
      std::memcpy(&expected[margin + i * bytes], origin + loop.Offset(1, i) * bytes, bytes);
    }
    box.Copy(origin, &actual[margin],
             Below(2) == 0 ? simd::Stores::kCached : simd::Stores::kStreamed);
    ASSERT_TRUE(actual == expected) << "round " << round;
  }
}

}  // namespace
}  // namespace tensormill::cpu
