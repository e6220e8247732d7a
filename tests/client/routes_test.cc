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
  const Client client(SharedAddress());
  ExpectRoutes(client, Counting({4}), Route::kInline, Route::kInline);
  ExpectRoutes(client, Counting(kLarge), Route::kStaged, Route::kStaged);
  ExpectRoutes(client, Shared(client, {4}), Route::kShared, Route::kInline);
  ExpectRoutes(client, Shared(client, {0, 4}), Route::kInline, Route::kInline);
}

TEST(Routes, AllGoInlineWhenAskedToOrOverGrpc) {
  const auto server = StartServer({"--listen", "127.0.0.1:0"});
  const std::string log = server->Log();
  const size_t begin = log.find("listening on 127.0.0.1:") + 13;
  const std::string tcp_address = log.substr(begin, log.find_first_of(" \n", begin) - begin);
  for (const Client& client :
       {Client(tcp_address),
        Client(ClientOptions{.address = server->address(), .use_direct = false}),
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

  EXPECT_THAT(refused, Fails(Code::kResourceExhausted, "shared memory"));
  Must(response.status());
  EXPECT_THAT(response->input_routes, ElementsAre(Route::kInline));
  EXPECT_TRUE(Values(response->outputs.at(0)) == Values(Counting(kLarge)));
  ExpectRoutes(client, Counting(kLarge), Route::kStaged, Route::kStaged);
}

TEST(Routes, RandomViewsReadAndWriteTheSameOnEveryRoute) {
  const Dims shape = {24, 32, 48};
  std::mt19937 random(1);
  for (int trial = 0; trial < 60; ++trial) {
    SCOPED_TRACE(trial);
    const Client client(ClientOptions{.address = SharedAddress(),
                                      .use_shared_memory = trial % 3 != 0,
                                      .use_direct = trial % 5 != 0});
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
    const Request request = Request().Input(view(source, 1)).Output("", view(target, -1));
    for (int i = 0; i < 3; ++i) {  // the last is prepared
      target = Counting(std::move(target));
      Must(client.Run(request));
      ASSERT_TRUE(Values(target) == Values(expected));
    }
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
    EXPECT_LE(SegmentsOf(), 20U);
  }
  for (int i = 0; i < 80; ++i) EXPECT_TRUE(Values(kept[i]) == std::vector(128 * 256, i)) << i;
  kept.clear();
  EXPECT_EQ(SegmentsOf(), 0U);
}

TEST(Routes, AResidentMayChangeShapeBetweenReads) {
  const Client client(SharedAddress());
  for (const int64_t size : {20000, 30000, 5}) {
    Must(client.PutResident({"routes/x"}, Counting({size})));
    EXPECT_TRUE(Values(client.GetResident("routes/x")) == Values(Counting({size}))) << size;
  }
}

TEST(Routes, AResidentThatWasSmallIsStagedOnceItHasGrown) {
  const Client client(SharedAddress());
  const Request read = Request().Input(Resident{"routes/growing"});
  Must(client.PutResident({"routes/growing"}, Counting({5})));
  EXPECT_THAT(Must(client.Run(read)).output_routes, ElementsAre(Route::kInline));
  Must(client.PutResident({"routes/growing"}, Counting(kLarge)));
  EXPECT_TRUE(Values(Must(client.Run(read)).outputs.at(0)) == Values(Counting(kLarge)));
  EXPECT_THAT(Must(client.Run(read)).output_routes, ElementsAre(Route::kStaged));
}

TEST(Routes, AResultThatWasSmallMayGrowPastWhatCanComeInline) {
  const auto server = StartServer({"--memory-limit", "128MiB", "--state-dir", "off"});
  const Client client(server->address());
  const Array row = Counting({1, 4000});
  for (const int64_t rows : {1, 9000}) {
    Must(client.PutResident({"column"}, Counting({rows, 1})));
    const Array table = Must(client.Map(Resident{"column"}, row, {}));
    ASSERT_THAT(table.shape(), ElementsAre(rows, 4000));
    EXPECT_EQ(table.values<int32_t>().back(), rows - 1 + 3999);
  }
}

// The parameter is ClientOptions::use_direct.
class Concurrency : public testing::TestWithParam<bool> {
 protected:
  Client Connect(const std::string& address, bool use_shared_memory = true) {
    return Client(ClientOptions{
        .address = address, .use_shared_memory = use_shared_memory, .use_direct = GetParam()});
  }
};
INSTANTIATE_TEST_SUITE_P(DirectAndGrpc, Concurrency, testing::Bool());

TEST_P(Concurrency, ThreadsShareAClient) {
  const Client client = Connect(SharedAddress());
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

TEST_P(Concurrency, RepliesComeInOrderAndAFailureIsItsOwn) {
  for (const bool use_shared_memory : {true, false}) {
    const Client client = Connect(SharedAddress(), use_shared_memory);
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

TEST_P(Concurrency, ALargeInlineRequestKeepsItsPlaceInTheOrder) {
  const auto server = StartServer();
  const Client client = Connect(server->address(), /*use_shared_memory=*/false);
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

TEST_P(Concurrency, RequestsThatShareATensorKeepTheirOrder) {
  const auto server = StartServer({"--state-dir", "off"});
  Stream stream = Connect(server->address()).OpenStream();
  std::mt19937 random(1);
  std::vector<int32_t> state(6, 0);
  std::vector<int32_t> expected;
  for (int i = 0; i < 400; ++i) {
    // Some take much longer than others, and would be overtaken.
    const int64_t padding = random() % 8 == 0 ? 1 << 20 : 1;
    const size_t from = random() % state.size();
    const size_t to = random() % state.size();
    expected.push_back(state[to] = state[from] + 1);
    Must(stream.Send(Request()
                         .Input("old", Resident{std::to_string(from), Fill{DType::kInt32}})
                         .Input("one", Fill{DType::kInt32, {}, 1.0})
                         .Input("padding", Fill{DType::kFloat32, {padding}})
                         .Step(ReduceOp{.kind = ReduceKind::kLogSumExp}, {"padding"}, {"slow"})
                         .Step(MapOp{}, {"old", "one"}, {"new"})
                         .Output("new")
                         .Output("slow")
                         .Output("new", ToResident{std::to_string(to)})));
  }
  for (const int32_t value : expected) {
    ASSERT_THAT(Values(Must(stream.Receive()).outputs.at(0)), ElementsAre(value));
  }
}

TEST_P(Concurrency, ARequestThatIsTooLongFailsAlone) {
  const auto server = StartServer({"--max-message", "2MiB"});
  Stream stream = Connect(server->address(), /*use_shared_memory=*/false).OpenStream();
  for (const int64_t size : {3, 1 << 20, 3}) {
    Must(stream.Send(Request().Input(Counting({size})).Output("", ToResident{"x"})));
  }
  Must(stream.Receive());
  EXPECT_EQ(stream.Receive().status().code(), Code::kResourceExhausted);
  EXPECT_EQ(Must(stream.Receive()).residents.at(0).version, 2U);
}

// On streams, these would all be read at once, and gRPC would end calls to keep within its quota.
TEST_P(Concurrency, ManyLargeInlineRequestsWaitForASmallServer) {
  const auto server = StartServer({"--memory-limit", "128MiB"});
  const Array x = Counting({4 << 20});
  std::vector<absl::Status> results(24);
  std::vector<std::jthread> threads;
  threads.reserve(results.size());
  for (absl::Status& result : results) {
    threads.emplace_back([&] {
      const Client client = Connect(server->address(), /*use_shared_memory=*/false);
      result = client.ArgMax(x).status();
    });
  }
  threads.clear();
  EXPECT_THAT(results, testing::Each(absl::OkStatus()));
}

}  // namespace
}  // namespace tensormill::client
