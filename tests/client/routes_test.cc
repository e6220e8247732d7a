// Every route gives the same elements, and the fastest open one is taken.
#include <sys/resource.h>

#include <atomic>
#include <csignal>
#include <random>
#include <thread>

#include "tests/client/fixture.h"

namespace tensormill::client {
namespace {

const Dims kLarge = {128, 256};

// Copies `x` through the server, and expects these routes there and back.
void ExpectRoutes(const Client& client, const Array& x, Route in, Route out) {
  const Response response = Must(client.Run(Request().Input(x).Step(ReorderOp{})));
  EXPECT_THAT(response.input_routes, ElementsAre(in));
  EXPECT_THAT(response.output_routes, ElementsAre(out));
  EXPECT_TRUE(Values(response.outputs.at(0)) == Values(x));
}

Array Shared(const Client& client, const Dims& shape) {
  return Counting(Must(client.SharedArray(DType::kInt32, shape)));
}

TEST(Routes, SmallGoesInlineLargeIsStagedAndSharedGoesByReference) {
  for (const bool reuse_streams : {true, false}) {
    const Client client(ClientOptions{.address = SharedAddress(), .reuse_streams = reuse_streams});
    ExpectRoutes(client, Counting({4}), Route::kInline, Route::kInline);
    ExpectRoutes(client, Counting(kLarge), Route::kStaged, Route::kStaged);
    ExpectRoutes(client, Shared(client, {4}), Route::kShared, Route::kInline);
    ExpectRoutes(client, Shared(client, {0, 4}), Route::kInline, Route::kInline);
  }
}

TEST(Routes, AllGoInlineWhenAskedToOrOverTcp) {
  const auto server = StartServer({"--listen", "127.0.0.1:0"});
  const std::string log = server->Log();
  const size_t begin = log.find("listening on 127.0.0.1:") + 13;
  const std::string tcp_address = log.substr(begin, log.find_first_of(" \n", begin) - begin);
  for (const Client& client :
       {Client(tcp_address),
        Client(ClientOptions{.address = server->address(), .use_shared_memory = false})}) {
    ExpectRoutes(client, Counting(kLarge), Route::kInline, Route::kInline);
    ExpectRoutes(client, Shared(client, kLarge), Route::kInline, Route::kInline);
  }
}

TEST(Routes, AllGoInlineWhileSharedMemoryHasNoRoom) {
  const Client client(SharedAddress());
  rlimit before = {};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit tight = {4096, before.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  const absl::Status refused = client.SharedArray(DType::kInt32, kLarge).status();
  const absl::StatusOr<Response> response = client.Run(Request().Input(Counting(kLarge)));
  setrlimit(RLIMIT_FSIZE, &before);

  EXPECT_THAT(refused, Fails(Code::kResourceExhausted, "/dev/shm"));
  Must(response.status());
  EXPECT_THAT(response->input_routes, ElementsAre(Route::kInline));
  EXPECT_TRUE(Values(response->outputs.at(0)) == Values(Counting(kLarge)));
  ExpectRoutes(client, Counting(kLarge), Route::kStaged, Route::kStaged);
}

TEST(Routes, ASegmentThatWasRemovedGoesInline) {
  const Client client(SharedAddress());
  const Array x = Shared(client, kLarge);
  ExpectRoutes(client, x, Route::kShared, Route::kStaged);
  for (const auto& path : SegmentsOf()) std::filesystem::remove(path);
  ExpectRoutes(client, x, Route::kInline, Route::kInline);
  ExpectRoutes(client, Counting(kLarge), Route::kStaged, Route::kStaged);
}

TEST(Routes, AWriteSurvivesASegmentThatWasRemoved) {
  const Client client(SharedAddress());
  const Array x = Counting(kLarge);
  Must(client.PutResident({"routes/removed"}, x));
  for (const auto& path : SegmentsOf()) std::filesystem::remove(path);
  EXPECT_EQ(Must(client.PutResident({"routes/removed"}, x)).version, 2U);
}

TEST(Routes, RandomViewsReadAndWriteTheSameOnEveryRoute) {
  const Dims shape = {24, 32, 48};
  std::mt19937 random(1);
  for (int trial = 0; trial < 60; ++trial) {
    SCOPED_TRACE(trial);
    const Client client(
        ClientOptions{.address = SharedAddress(), .use_shared_memory = trial % 3 != 0});
    Array source = trial % 2 == 0 ? Shared(client, shape) : Counting(shape);
    Array target = trial % 4 < 2 ? Shared(client, shape) : Counting(shape);
    Array expected = Counting(shape);
    Dims axes = {0, 1, 2};
    std::shuffle(axes.begin(), axes.end(), random);
    const int64_t axis = random() % 3;
    const int64_t step = Dims{1, -1, 2, -3}[random() % 4];
    const auto view = [&](Array& array, int64_t sign) {
      return array.view().Permute(axes).Slice(axis, {}, {}, sign * step);
    };
    Must(Copy(view(source, 1), view(expected, -1)));
    Must(client.Run(Request().Input(view(source, 1)).Output("", view(target, -1))));
    ASSERT_TRUE(Values(target) == Values(expected));
  }
}

TEST(Routes, AnOutputMayOverwriteItsInput) {
  const Client client(SharedAddress());
  Array x = Shared(client, kLarge);
  Array y = Shared(client, kLarge);
  const Response response = Must(client.Run(Request()
                                                .Input(x)
                                                .Step(ReorderOp{.flip = {0, 1}}, {}, {"flipped"})
                                                .Output("flipped", x)
                                                .Output("flipped", y)));
  EXPECT_THAT(response.output_routes, ElementsAre(Route::kStaged, Route::kShared));
  EXPECT_THAT(response.outputs, IsEmpty());
  std::vector<int32_t> expected = Values(Counting(kLarge));
  std::reverse(expected.begin(), expected.end());
  EXPECT_TRUE(Values(x) == expected && Values(y) == expected);
}

TEST(Routes, ResultsStayWholeWhileLaterCallsReuseSegments) {
  std::vector<Array> kept;
  {
    const Client client(SharedAddress());
    for (int64_t i = 0; i < 80; ++i) {
      kept.push_back(Must(client.Reorder(Fill{DType::kInt32, kLarge, i}, {})));
    }
    EXPECT_LE(SegmentsOf().size(), 20U);
  }
  for (int i = 0; i < 80; ++i) EXPECT_TRUE(Values(kept[i]) == std::vector(128 * 256, i)) << i;
  kept.clear();
  EXPECT_THAT(SegmentsOf(), IsEmpty());
}

TEST(Routes, AResidentMayChangeShapeBetweenReads) {
  const Client client(SharedAddress());
  for (const int64_t size : {20000, 30000, 5}) {
    Must(client.PutResident({"routes/x"}, Counting({size})));
    EXPECT_TRUE(Values(client.GetResident("routes/x")) == Values(Counting({size}))) << size;
  }
}

TEST(Routes, ThreadsShareAClient) {
  const Client client(SharedAddress());
  std::atomic<int> right = 0;
  std::vector<std::jthread> threads;
  threads.reserve(8);
  for (int64_t thread = 1; thread <= 8; ++thread) {
    threads.emplace_back([&, thread] {
      const Array x = Counting({thread * 3000});
      for (int i = 0; i < 25; ++i) {
        const absl::StatusOr<Array> copy = client.Reorder(x, {});
        right += copy.ok() && Values(copy) == Values(x) ? 1 : 0;
      }
    });
  }
  threads.clear();
  EXPECT_EQ(right, 8 * 25);
}

TEST(Stream, RepliesComeInOrderAndAFailureIsItsOwn) {
  for (const bool use_shared_memory : {true, false}) {
    const Client client(
        ClientOptions{.address = SharedAddress(), .use_shared_memory = use_shared_memory});
    Stream stream = client.OpenStream();
    // More than the server takes at once, and than the socket holds.
    constexpr int kCount = 300;
    Array x = Counting(kLarge);
    for (int i = 0; i < kCount; ++i) {
      x.values<int32_t>()[0] = i;
      Must(stream.Send(Request().Input(x).Step(ReorderOp{.flip = {i == 7 ? 5 : 1}})));
    }
    EXPECT_EQ(stream.pending(), size_t{kCount});
    for (int i = 0; i < kCount; ++i) {
      absl::StatusOr<Response> response = stream.Receive();
      if (i == 7) {
        EXPECT_THAT(response.status(), Fails(Code::kInvalidArgument, "step 0"));
      } else {
        ASSERT_EQ(Must(std::move(response)).outputs.at(0).values<int32_t>()[255], i);
      }
    }
    EXPECT_THAT(stream.Receive().status(), Fails(Code::kFailedPrecondition, "pending"));
  }
}

TEST(Stream, ALargeInlineRequestKeepsItsPlaceInTheOrder) {
  const Client client(ClientOptions{.address = SharedAddress(), .use_shared_memory = false});
  Stream stream = client.OpenStream();
  const Dims sizes = {3, 200000, 300000, 5, 400000, 400001, 7};
  for (const int64_t size : sizes) {
    Must(stream.Send(Request().Input(Counting({size})).Output("", ToResident{"routes/last"})));
  }
  Must(stream.Send(Request().Input(Counting({300000})).Step(ReduceOp{.axes = {1}})));
  for (size_t i = 0; i < sizes.size(); ++i) {
    const ResidentInfo written = Must(stream.Receive()).residents.at(0);
    EXPECT_EQ(written.version, i + 1);
    EXPECT_THAT(written.type.shape, ElementsAre(sizes[i]));
  }
  EXPECT_THAT(stream.Receive().status(), Fails(Code::kInvalidArgument, "step 0"));
}

// On streams, these would all be read at once, and gRPC would end calls to keep within its quota.
TEST(Routes, ManyLargeInlineRequestsWaitForASmallServer) {
  const auto server = StartServer({"--memory-limit", "128MiB"});
  const Array x = Counting({4 << 20});
  std::vector<absl::Status> results(24);
  std::vector<std::jthread> threads;
  threads.reserve(results.size());
  for (absl::Status& result : results) {
    threads.emplace_back([&] {
      const Client client(ClientOptions{.address = server->address(), .use_shared_memory = false});
      result = client.ArgMax(x).status();
    });
  }
  threads.clear();
  EXPECT_THAT(results, testing::Each(absl::OkStatus()));
}

}  // namespace
}  // namespace tensormill::client
