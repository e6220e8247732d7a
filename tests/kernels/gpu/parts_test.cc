// The parts of a module that a job cannot steer: the memory pool's timing, and index arithmetic
// past 32 bits.
#include <gmock/gmock.h>

#include <future>
#include <random>

#include "kernels/gpu/device/walk.h"
#include "kernels/gpu/memory_pool.h"
#include "kernels/gpu/vendor/runtime.h"
#include "tests/kernels/gpu/fault_file.h"

namespace tensormill::gpu {
namespace {

using std::chrono::hours;
using std::chrono::milliseconds;
using testing::HasSubstr;

constexpr int64_t kMiB = 1 << 20;

class Pool : public WithFaults {
 protected:
  Pool() {
    setenv("TENSORMILL_TESTGPU_MEMORY_MIB", "8", 1);
    vendor::Properties properties;
    vendor::Describe(0, properties);
    vendor::UseDevice(0);
  }

  static void* Take(MemoryPool& pool, int64_t bytes) {
    void* data = nullptr;
    return pool.Allocate(bytes, data).ok() ? data : nullptr;
  }

  Health health_{0, 30};
};

TEST_F(Pool, SimilarSizesShareABlockThatWastesLittle) {
  MemoryPool pool(health_, {8 * kMiB, hours(1)});
  void* block = Take(pool, kMiB + 1);
  EXPECT_EQ(pool.held_bytes(), kMiB + kMiB / 8);
  pool.Free(block);
  EXPECT_EQ(Take(pool, kMiB + 5000), block);
  pool.Free(block);
}

TEST_F(Pool, GivesBackTheOldestBlocksOverItsLimit) {
  MemoryPool pool(health_, {2 * kMiB, hours(1)});
  void* blocks[] = {Take(pool, kMiB), Take(pool, kMiB), Take(pool, kMiB)};
  for (void* block : blocks) pool.Free(block);
  ASSERT_TRUE(Eventually([&] { return pool.held_bytes() == 2 * kMiB; }));
  EXPECT_EQ(Take(pool, kMiB), blocks[2]);
  EXPECT_EQ(Take(pool, kMiB), blocks[1]);
  pool.Free(blocks[1]);
  pool.Free(blocks[2]);
}

TEST_F(Pool, GivesBackIdleBlocksInTimeAndKeepsThoseInUse) {
  MemoryPool pool(health_, {8 * kMiB, milliseconds(20)});
  void* kept = Take(pool, kMiB);
  pool.Free(Take(pool, 2 * kMiB));
  EXPECT_TRUE(Eventually([&] { return pool.held_bytes() == kMiB; }));
  pool.Free(kept);
}

TEST_F(Pool, GivesBackIdleBlocksToMakeRoom) {
  MemoryPool pool(health_, {8 * kMiB, hours(1)});
  pool.Free(Take(pool, 5 * kMiB));
  void* larger = Take(pool, 6 * kMiB);
  ASSERT_NE(larger, nullptr);
  EXPECT_EQ(Take(pool, 5 * kMiB), nullptr);
  EXPECT_EQ(pool.held_bytes(), 6 * kMiB);
  EXPECT_FALSE(health_.lost());
  pool.Free(larger);
}

TEST_F(Pool, NeitherReusesNorGivesBackALostDevicesBlocks) {
  MemoryPool pool(health_, {8 * kMiB, hours(1)});
  pool.Free(Take(pool, 1024));
  health_.Lose("first");
  health_.Lose("second");
  EXPECT_EQ(Take(pool, 1024), nullptr);
  EXPECT_EQ(pool.held_bytes(), 1024);
  EXPECT_EQ(health_.cause(), "first");
}

TEST(Health, ACallThatNeverReturnsIsLeftBehind) {
  Health health(0, 0.05);
  std::promise<void> release;
  health.CallBlocking([released = release.get_future().share()] { released.wait(); });
  EXPECT_THAT(health.cause(), HasSubstr("it hung"));
  release.set_value();
}

TEST(Divisor, IsExactUpToTheLargestDividend) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 100'000; ++round) {
    const int64_t power = int64_t{1} << random() % 62;
    const int64_t value = power + (round % 2 == 0 ? round / 2 % 2 : random() % power);
    const Divisor divisor(value);
    for (const int64_t top : {INT64_MAX, int64_t{INT32_MAX}, static_cast<int64_t>(random() / 2)}) {
      // A reciprocal's error shows first just below a multiple.
      for (const int64_t n : {top, std::max<int64_t>(top / value * value - 1, 0)}) {
        ASSERT_EQ(divisor.Divide(n), n / value) << n << " / " << value;
        if (n > INT32_MAX || value > INT32_MAX) continue;
        ASSERT_EQ(divisor.Divide(static_cast<int32_t>(n)), n / value) << n << " / " << value;
      }
    }
  }
}

TEST(Walk, AgreesWithItsLoopOnBothSidesOf32Bits) {
  std::mt19937_64 random(2);
  for (int round = 0; round < 20'000; ++round) {
    Loop<1> loop{.rank = 1 + round % 4};
    for (int axis = loop.rank - 1; axis >= 0; --axis) {
      loop.sizes[axis] = 1 + random() % (1 << random() % 13);
      loop.strides[0][axis] = static_cast<int32_t>(random()) >> random() % 32;
      if (axis + 1 < loop.rank && random() % 4 == 0 && round % 4 < 3) {
        loop.strides[0][axis] = loop.strides[0][axis + 1] / 64 * 64;
        loop.strides[0][axis + 1] = loop.strides[0][axis] / 64;
        loop.sizes[axis + 1] = 64;
      }
    }
    const Walk walk(loop, 0);
    for (const int64_t position :
         {loop.Count() - 1, static_cast<int64_t>(random() % loop.Count())}) {
      ASSERT_EQ(walk.Offset(position), loop.Offset(0, position)) << "round " << round;
    }
  }
}

}  // namespace
}  // namespace tensormill::gpu
