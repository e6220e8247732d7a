// What the conformance cases do not reach: each way of running a large kernel, many threads, and
// the promises about stopping, allocation and threads.
#include "kernels/cpu/backend.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <iterator>
#include <memory>
#include <new>
#include <numeric>
#include <string>
#include <vector>

#include "kernels/cpu/simd/fold.h"
#include "tests/kernels/trial.h"
#include "tests/reference/cases/random.h"

namespace {
std::atomic<int64_t> allocations = 0;
}  // namespace

void* operator new(size_t bytes) {
  ++allocations;
  void* memory = std::malloc(bytes);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }

namespace tensormill::cpu {
namespace {

using enum DType;
using reference::Tensor;

// Scrambled whole numbers in [0, bound), so that sums are exact and ties are common.
Tensor Numbers(DType type, const Dims& shape, int64_t bound = 11) {
  reference::Random random(ToString(shape));
  std::vector<reference::Real> values(10007);
  for (reference::Real& value : values) value = random.Between(0, bound - 1);
  return {type, shape, values};
}

ReorderOp Permute(const Dims& axes) { return {.arrange = ReorderOp::Permute{axes}}; }

struct Path {
  std::string name;
  std::string kernel;
  reference::Case (*make)();
};

template <typename... Tensors>
reference::Case Case(const Op& op, const Tensors&... inputs) {
  return reference::MakeCase("path", op, {inputs...});
}

reference::Case Scatter(ScatterKind kind, DType type, int64_t rows, int64_t length, int64_t count) {
  return Case(ScatterOp{.kind = kind}, Numbers(type, {rows, length}),
              Numbers(kInt64, {count, 1}, rows), Numbers(type, {count, length}));
}

// Every other update goes to one row.
reference::Case ScatterWithHotRow(ScatterKind kind, DType type, int64_t length) {
  constexpr int64_t kRows = 20011;
  constexpr int64_t kCount = 30011;
  Tensor indices = Numbers(kInt64, {kCount, 1}, kRows);
  for (int64_t i = 0; i < kCount; i += 2) indices.Set(i, 777);
  return Case(ScatterOp{.kind = kind}, Numbers(type, {kRows, length}), indices,
              Numbers(type, {kCount, length}, 5));
}

#ifdef __aarch64__
constexpr const char* kBlockedLayouts = "simd.move";  // oneDNN has no NEON code just for them
#else
constexpr const char* kBlockedLayouts = "onednn.reorder";
#endif

std::vector<Path> Paths() {
  constexpr ScatterKind kAdd = ScatterKind::kAdd;
  return {
      {"SmallBlocks", "onednn.reorder",
       [] {
         return Case(Permute({0, 2, 1}), Numbers(kInt32, {9001, 3, 5}, INT32_MAX));
       }},
      {"SmallBlocksOfBytes", "onednn.reorder",
       [] {
         return Case(Permute({0, 2, 1}), Numbers(kUInt8, {60013, 3, 3}, 256));
       }},
      {"IntoBlocks", kBlockedLayouts,
       [] {
         return Case(Permute({0, 2, 1}), Numbers(kFloat32, {5, 16, 1764}, 9000));
       }},
      {"OutOfBlocks", kBlockedLayouts,
       [] {
         return Case(Permute({0, 2, 1}), Numbers(kFloat32, {11, 1600, 8}, 9000));
       }},
      {"StagedTranspose", "simd.move",
       [] {
         return Case(Permute({1, 0}), Numbers(kFloat16, {521, 523}, 2000));
       }},
      {"PartsOfARow", "simd.reduce_rows",
       [] { return Case(ReduceOp{}, Numbers(kFloat32, {300007})); }},
      {"NarrowColumns", "simd.reduce_columns",
       [] {
         return Case(ReduceOp{.axes = {0}, .dtype = kInt64}, Numbers(kUInt8, {150001, 3}, 256));
       }},
      {"InterleavedRows", "simd.reduce_rows",
       [] {
         return Case(ReduceOp{.axes = {0, 2}}, Numbers(kFloat32, {1201, 37, 3}));
       }},
      {"PartsOfASearch", "simd.search_rows",
       [] { return Case(IndexReduceOp{.last_tie = true}, Numbers(kFloat32, {300007}, 5000)); }},
      {"WidestTilesOfColumns", "simd.reduce_columns",
       [] {
         return Case(ReduceOp{.axes = {0}, .dtype = kUInt64},
                     Numbers(kUInt8, {5, 128 * simd::kMaxFoldStates + 3}, 256));
       }},
      {"WidestTilesOfASearch", "simd.search_columns",
       [] {
         return Case(IndexReduceOp{.axes = {0}},
                     Numbers(kInt16, {3, 128 * simd::kMaxFoldStates + 3}, 2000));
       }},
      {"PartsOfColumns", "simd.search_columns",
       [] {
         return Case(IndexReduceOp{.axes = {0}}, Numbers(kInt16, {3001, 101}, 2000));
       }},
      {"PartsOfATopK", "simd.top_k_filter",
       [] { return Case(TopKOp{.k = 70}, Numbers(kFloat32, {140009}, 9000)); }},
      {"CandidatesInTheWorkspace", "simd.top_k_filter",
       [] {
         return Case(TopKOp{.k = 6000, .last_tie = true}, Numbers(kFloat32, {5, 20011}, 9000));
       }},
      {"TopKOfLongColumns", "simd.top_k_insertion",
       [] {
         return Case(TopKOp{.k = 3, .axis = 0, .last_tie = true}, Numbers(kUInt8, {401, 263}, 256));
       }},
      {"WholeSort", "simd.top_k_sort",
       [] { return Case(TopKOp{.k = 40009}, Numbers(kFloat32, {40009}, 9000)); }},
      {"MostOfAWideSort", "simd.top_k_sort",
       [] {
         return Case(TopKOp{.k = 17001, .last_tie = true}, Numbers(kInt64, {2, 40009}, 3));
       }},
      {"HotPoint", "simd.scatter_shares", [] { return ScatterWithHotRow(kAdd, kInt64, 1); }},
      {"HotRowOfHalves", "simd.scatter_shares",
       [] { return ScatterWithHotRow(kAdd, kFloat16, 3); }},
      {"HotRowOfAMean", "simd.scatter_shares",
       [] { return ScatterWithHotRow(ScatterKind::kMean, kFloat32, 2); }},
      {"CopiesOfAHistogram", "simd.scatter_copies",
       [] { return Scatter(ScatterKind::kMin, kInt16, 97, 1, 40009); }},
      {"CopiesOfHalves", "simd.scatter_copies",
       [] { return Scatter(kAdd, kFloat16, 97, 1, 40009); }},
      {"SharesOfRows", "simd.scatter_shares",
       [] { return Scatter(ScatterKind::kNone, kFloat32, 5003, 1, 40009); }},
      {"SharesOfColumns", "simd.scatter_shares",
       [] { return Scatter(kAdd, kBFloat16, 7, 4099, 31); }},
      {"FewRowsOfHalves", "simd.scatter_sorted",
       [] { return Scatter(kAdd, kFloat16, 60013, 2, 877); }},
      {"ElementsOfALongTable", "simd.gather_elements",
       [] {
         return Case(GatherOp{}, Numbers(kFloat32, {9001}, 9000), Numbers(kInt64, {70001}, 9001));
       }},
      {"FewSlots", "simd.gather_boxes",
       [] {
         return Case(GatherOp{.axis = 1}, Numbers(kUInt8, {70001, 4}, 256),
                     Numbers(kInt32, {3}, 4));
       }},
  };
}

class LargeKernel : public testing::TestWithParam<Path> {
 protected:
  void TearDown() override { EXPECT_TRUE(UseSimdTarget(SimdTargets().front()).ok()); }
};

TEST_P(LargeKernel, IsTakenAndMatchesTheReference) {
  const std::unique_ptr<Backend> backend = MakeBackend({.threads = 16});
  conformance::Runner runner(*backend);
  absl::StatusOr<conformance::Trial> trial = conformance::Trial::For(GetParam().make());
  ASSERT_TRUE(trial.ok()) << trial.status();
  for (const std::string& target : SimdTargets()) {
    ASSERT_TRUE(UseSimdTarget(target).ok());
    EXPECT_EQ(trial->RunThoroughly(runner), absl::OkStatus()) << target;
  }
  EXPECT_THAT(runner.kernel_names(), testing::Contains(GetParam().kernel));
}

INSTANTIATE_TEST_SUITE_P(Cpu, LargeKernel, testing::ValuesIn(Paths()),
                         [](const auto& info) { return info.param.name; });

// A planned step over zeros, with its memory.
class Prepared {
 public:
  Prepared(const Backend& backend, const Op& op, const std::vector<ProgramInput>& inputs)
      : program_(Compile(inputs, std::vector<Step>{{op}}, {}).value()),
        names_(program_.kernels.size()) {
    for (Buffer& buffer : program_.buffers) buffer.data = Zeros(buffer.bytes);
    program_.buffers[program_.constants_buffer].data = program_.constants.data();
    job = program_.MakeJob(names_.data());
    job.workspace = Zeros(backend.WorkspaceBytes(program_.kernels));
  }

  template <typename T>
  const T* Output() const {
    return static_cast<const T*>(program_.buffers[program_.outputs[0].buffer].data);
  }
  template <typename T>
  T* Input() {
    return static_cast<T*>(program_.buffers[0].data);
  }
  std::string last_kernel() const { return names_.back(); }

  Job job;

 private:
  void* Zeros(int64_t bytes) {
    char* data = memory_.emplace_back(bytes + 64).data();
    return data + -reinterpret_cast<uintptr_t>(data) % 64;
  }

  Program program_;
  std::vector<const char*> names_;
  std::vector<std::vector<char>> memory_;
};

ProgramInput Dense(DType type, const Dims& shape) { return {.type = {type, shape}}; }
ProgramInput Broadcast(DType type, const Dims& shape) {
  return {.type = {type, shape}, .strides = Dims(shape.size(), 0)};
}

TEST(CpuBackend, StopsInTheMiddleOfAKernelThatWouldTakeHours) {
  constexpr int64_t kHuge = int64_t{1} << 46;
  const std::vector<std::pair<Op, std::vector<ProgramInput>>> requests = {
      {ReduceOp{}, {Broadcast(kFloat32, {kHuge})}},
      {ReduceOp{.axes = {0}}, {Broadcast(kUInt8, {kHuge, 100})}},
      {IndexReduceOp{}, {Broadcast(kFloat16, {kHuge})}},
      {TopKOp{.k = 2}, {Broadcast(kFloat32, {kHuge})}},
  };
  for (const int threads : {1, 3}) {
    const std::unique_ptr<Backend> backend = MakeBackend({.threads = threads});
    for (const auto& [op, inputs] : requests) {
      Prepared prepared(*backend, op, inputs);
      std::atomic<int> polls = 0;
      prepared.job.context = &polls;
      prepared.job.should_stop = [](void* count) {
        return ++*static_cast<std::atomic<int>*>(count) > 9;
      };
      EXPECT_EQ(backend->Run(prepared.job).outcome, Outcome::kStopped) << OpName(op);
      EXPECT_LE(polls, 9 + threads);
    }
  }
}

TEST(CpuBackend, DoesNotStopOnceItHasCommitted) {
  const std::unique_ptr<Backend> backend = MakeBackend({.threads = 3});
  Prepared prepared(*backend, MapOp{MapKind::kEqual},
                    {Dense(kUInt8, {1 << 21}), Dense(kUInt8, {})});
  bool committed = false;
  prepared.job.commit_kernel = 0;
  prepared.job.context = &committed;
  prepared.job.may_commit = [](void* flag) { return *static_cast<bool*>(flag) = true; };
  prepared.job.should_stop = [](void* flag) { return *static_cast<bool*>(flag); };
  EXPECT_EQ(backend->Run(prepared.job).outcome, Outcome::kDone);
  EXPECT_EQ(std::count(prepared.Output<char>(), prepared.Output<char>() + (1 << 21), 1), 1 << 21);
}

TEST(CpuBackend, StreamsALargeOutputWhole) {
  constexpr int64_t kRows = 2051;
  constexpr int64_t kColumns = 2053;
  const std::unique_ptr<Backend> backend = MakeBackend({.threads = 3});
  for (const DType type : {kInt32, kUInt32}) {
    ReorderOp op = Permute({1, 0});
    op.dtype = type;
    Prepared prepared(*backend, op, {Dense(kInt32, {kRows, kColumns})});
    std::iota(prepared.Input<int32_t>(), prepared.Input<int32_t>() + kRows * kColumns, 1);
    ASSERT_EQ(backend->Run(prepared.job).outcome, Outcome::kDone);
    const auto* next = prepared.Output<int32_t>();
    int64_t wrong = 0;
    for (int64_t column = 0; column < kColumns; ++column) {
      for (int64_t row = 0; row < kRows; ++row) wrong += *next++ != row * kColumns + column + 1;
    }
    EXPECT_EQ(wrong, 0);
  }
}

TEST(CpuBackend, AllocatesNothingOutsideOneDnn) {
  const std::unique_ptr<Backend> backend = MakeBackend({.threads = 3});
  const ProgramInput x = Dense(kFloat32, {600, 700});
  const ProgramInput indices = Dense(kInt64, {600, 1});
  const std::vector<std::pair<Op, std::vector<ProgramInput>>> requests = {
      {ReduceOp{}, {x}},
      {IndexReduceOp{}, {x}},
      {TopKOp{.k = 200}, {x}},
      {Permute({1, 0}), {x}},
      {MapOp{}, {x, x}},
      {GatherOp{}, {x, indices}},
      {ScatterOp{}, {x, indices, x}}};
  for (const auto& [op, inputs] : requests) {
    const Prepared prepared(*backend, op, inputs);
    const int64_t before = allocations;
    EXPECT_EQ(backend->Run(prepared.job).outcome, Outcome::kDone);
    EXPECT_EQ(allocations, before) << OpName(op);
  }
}

TEST(CpuBackend, KeepsOneDnnFromStartingThreads) {
  const auto count_threads = [] {
    return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task"));
  };
  const std::unique_ptr<Backend> backend = MakeBackend({.threads = 3});
  const Prepared prepared(*backend, Permute({0, 2, 1}), {Dense(kFloat32, {200003, 3, 3})});
  const auto before = count_threads();
  ASSERT_EQ(backend->Run(prepared.job).outcome, Outcome::kDone);
  ASSERT_EQ(prepared.last_kernel(), "onednn.reorder");
  EXPECT_LE(count_threads(), before);
}

#ifdef __aarch64__
TEST(CpuBackend, UsesNeonOnEveryArm64Cpu) {
  EXPECT_THAT(SimdTargets(), testing::ElementsAre("NEON"));
}
#endif

TEST(CpuBackend, RefusesAnUnknownSimdTargetAndListsTheKnown) {
  const absl::Status status = UseSimdTarget("MMX");
  EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument);
  EXPECT_THAT(std::string(status.message()), testing::HasSubstr(SimdTargets().front()));
}

}  // namespace
}  // namespace tensormill::cpu
