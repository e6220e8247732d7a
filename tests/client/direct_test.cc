// What the direct protocol adds: its choice, its connections, and what the server holds for them.
#include <sys/resource.h>
#include <sys/wait.h>

#include <atomic>
#include <fstream>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "tests/client/fixture.h"
#include "tests/client/relay.h"

namespace tensormill::client {
namespace {

Request AddTo(const std::string& name, int64_t amount) {
  return Request()
      .Input(Resident{name, Fill{DType::kInt64}})
      .Input(Fill{DType::kInt64, {}, amount})
      .Step(MapOp{})
      .Output("", ToResident{name});
}

// Leaves a process this many free descriptors, for as long as the result lives.
auto LeaveDescriptors(pid_t pid, int count) {
  rlimit before = {};
  prlimit(pid, RLIMIT_NOFILE, nullptr, &before);
  rlimit tight = {0, before.rlim_max};
  const auto is_open = [pid](rlim_t number) {
    return std::filesystem::is_symlink(absl::StrCat("/proc/", pid, "/fd/", number));
  };
  while (is_open(tight.rlim_cur) || count-- > 0) ++tight.rlim_cur;
  EXPECT_EQ(prlimit(pid, RLIMIT_NOFILE, &tight, nullptr), 0);
  return absl::Cleanup([pid, before] { prlimit(pid, RLIMIT_NOFILE, &before, nullptr); });
}

class Direct : public testing::Test {
 protected:
  const std::unique_ptr<ServerProcess> server = StartServer({"--state-dir", "off"});
  const Client client{server->address()};
};

TEST_F(Direct, AProxyThatLacksSomethingGetsTensorsInline) {
  for (const Relay::Kind kind : {Relay::Kind::kNoDescriptors, Relay::Kind::kGrpcOnly}) {
    const Relay relay(server->socket_path(), kind);
    const Client relayed(relay.address());
    const Array x = Counting(Must(relayed.SharedArray(DType::kInt32, {20000})));
    const Request request = Request().Input(x).Step(ReorderOp{});
    Stream stream = relayed.OpenStream();
    for (int i = 0; i < 4; ++i) {
      Must(stream.Send(request));
      for (const Response& response : {Must(stream.Receive()), Must(relayed.Run(request))}) {
        EXPECT_THAT(response.input_routes, ElementsAre(Route::kInline));
        EXPECT_TRUE(Values(response.outputs.at(0)) == Values(x));
      }
    }
    EXPECT_EQ(relay.connections(), kind == Relay::Kind::kGrpcOnly ? 2 : 1);
  }
}

TEST_F(Direct, ARepeatedRequestSendsOnlyItsElementsAndAWriteNothingElse) {
  const Relay relay(server->socket_path());
  const Client relayed(relay.address());
  Array x = Counting({4});
  const Request request = Request().Input(x).Step(ReduceOp{}).Output("", ToResident{"sum"});
  for (int i = 0; i < 3; ++i) Must(relayed.Run(request));
  absl::SleepFor(absl::Milliseconds(20));
  const int64_t before = relay.sent_bytes();
  x.values<int32_t>()[0] = 100;
  Must(relayed.Run(request));
  EXPECT_EQ(relay.sent_bytes() - before, 8 + x.type().bytes());
  EXPECT_THAT(Values<int64_t>(client.GetResident("sum")), ElementsAre(106));
}

TEST_F(Direct, ARequestThatChangesIsPreparedAnew) {
  const Array small = Counting({3});
  const Array shared = Counting(Must(client.SharedArray(DType::kInt32, {2, 3})));
  Request request = Request().Input("x", small).Step(ReduceOp{}, {}, {"sum"}).Output("sum");
  const auto expect = [&](int64_t sum, size_t outputs) {
    for (int i = 0; i < 4; ++i) {
      const Response response = Must(client.Run(request));
      ASSERT_EQ(response.outputs.size(), outputs);
      EXPECT_THAT(Values<int64_t>(response.outputs.back()), ElementsAre(sum));
    }
  };
  expect(3, 1);
  request.Input("x", shared.view().Select(0, 0));
  expect(3, 1);
  request.Input("x", shared.view().Select(0, 1));
  expect(12, 1);
  request.Input("x", shared.view().Select(1, 2));
  expect(7, 1);
  request.Step(MapOp{}, {"sum", "sum"}, {"twice"}).Output("twice");
  expect(14, 2);
  EXPECT_EQ(client.Run(request.Place(Placement::kGpu)).status().code(), Code::kUnavailable);
}

TEST_F(Direct, MoreRequestsThanNumbersStayApartAlsoOnAStream) {
  Stream stream = client.OpenStream();
  int64_t total = 0;
  for (int round = 0; round < 2; ++round) {
    for (int64_t amount = 0; amount < 300; ++amount) {
      const Request request = AddTo("total", amount);
      for (int i = 0; i < 3; ++i) {
        Must(round == 0 ? client.Run(request).status() : stream.Send(request));
        total += amount;
      }
    }
  }
  while (stream.pending() > 0) Must(stream.Receive());
  EXPECT_THAT(Values<int64_t>(client.GetResident("total")), ElementsAre(total));
}

TEST_F(Direct, ARequestTooLongToPrepareStillUsesSharedMemory) {
  const Array x = Counting(Must(client.SharedArray(DType::kInt32, {10000})));
  const ReorderOp op{.arithmetic = ReorderOp::Affine{.shift = std::vector(10000, 1.0)},
                     .channel_axis = 0};
  const Request request = Request().Input(x).Step(op);
  for (int i = 0; i < 4; ++i) {
    const Response response = Must(client.Run(request));
    EXPECT_THAT(response.input_routes, ElementsAre(Route::kShared));
    EXPECT_EQ(Values<double>(response.outputs.at(0)).at(9999), 10000);
  }
}

TEST_F(Direct, DroppedMemoryLeavesTheServerWithNoFurtherCall) {
  std::vector<Array> arrays(400);
  Stream stream = client.OpenStream();
  for (Array& array : arrays) {
    array = Must(client.SharedArray(DType::kInt32, {4}));
    Must(stream.Send(Request().Input(array)));
  }
  while (stream.pending() > 0) Must(stream.Receive());
  EXPECT_EQ(SegmentsOf(server->pid()), arrays.size());
  arrays.resize(1);
  EXPECT_TRUE(Eventually([&] { return SegmentsOf(server->pid()) <= 1; }));
  EXPECT_THAT(Must(client.Run(Request().Input(arrays[0]))).input_routes,
              ElementsAre(Route::kShared));
}

TEST_F(Direct, SharedArraysLeaveDescriptorsToTheProgram) {
  rlimit before = {};
  getrlimit(RLIMIT_NOFILE, &before);
  const rlimit tight = {128, before.rlim_max};
  setrlimit(RLIMIT_NOFILE, &tight);
  const absl::Cleanup restore = [&] { setrlimit(RLIMIT_NOFILE, &before); };
  std::vector<Array> arrays(300);
  for (Array& array : arrays) array = Counting(Must(client.SharedArray(DType::kInt32, {20000})));
  EXPECT_THAT(Values<int64_t>(client.ArgMax(arrays.back())), ElementsAre(19999));
  EXPECT_THAT(client.SharedArray(DType::kUInt8, {int64_t{1} << 50}).status(),
              Fails(Code::kResourceExhausted, "shared memory"));
}

TEST_F(Direct, ManyThreadsShareABoundedNumberOfConnections) {
  const Relay relay(server->socket_path());
  const Client relayed(relay.address());
  Must(relayed.Health());
  Freeze(*server);
  std::vector<std::jthread> threads(100);
  std::atomic<int> right = 0;
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] { right += relayed.Run(AddTo("count", 1)).ok() ? 1 : 0; });
  }
  EXPECT_TRUE(Eventually([&] { return relay.connections() >= 64; }));
  const Request hurried = AddTo("count", 1).Timeout(absl::Milliseconds(20));
  EXPECT_EQ(relayed.Run(hurried).status().code(), Code::kDeadlineExceeded);
  EXPECT_EQ(relay.connections(), 64);
  kill(server->pid(), SIGCONT);
  threads.clear();
  EXPECT_EQ(right, 100);
  EXPECT_THAT(Values<int64_t>(client.GetResident("count")), ElementsAre(100));
}

TEST_F(Direct, AStreamSpreadsOnlyWhatSharesNoTensor) {
  const Relay relay(server->socket_path());
  Stream stream = Client(relay.address()).OpenStream();
  for (int i = 0; i < 20; ++i) Must(stream.Send(AddTo("a", 1)));
  EXPECT_EQ(relay.connections(), 1);
  for (int i = 0; i < 20; ++i) Must(stream.Send(AddTo("a", 1).StateKey(absl::StrCat(i))));
  EXPECT_EQ(relay.connections(), 4);
}

// The proxy's socket file stays, so only the connection can tell.
TEST_F(Direct, AWriteThatCannotHaveRunIsSentAgain) {
  const Relay relay(server->socket_path());
  const Client relayed(relay.address());
  Array shared = Must(relayed.SharedArray(DType::kInt64, {}));
  const Request request = AddTo("count", 7).Step(ReorderOp{}, {}, {"copy"}).Output("copy", shared);
  Must(relayed.Run(request));
  for (const int signal : {SIGTERM, SIGKILL}) {
    server->Stop(signal);
    ASSERT_TRUE(Eventually([&] { return relay.open_connections() == 0; }));
    Must(server->Start());
    shared.values<int64_t>()[0] = 0;
    EXPECT_THAT(Must(relayed.Run(request)).output_routes,
                ElementsAre(Route::kResident, Route::kShared));
    EXPECT_THAT(Values<int64_t>(shared), ElementsAre(7));
  }
}

TEST_F(Direct, TheEndOfAStreamCancelsWhatWaitsOnItsConnection) {
  Must(client.Run(AddTo("count", 1)));
  Freeze(*server);
  {
    Stream stream = client.OpenStream();
    for (int i = 0; i < 20; ++i) Must(stream.Send(AddTo("count", 1)));
  }
  kill(server->pid(), SIGCONT);
  absl::SleepFor(absl::Milliseconds(200));
  // The first may have started before the server could tell.
  EXPECT_LE(Must(client.ListResidents("count")).at(0).version, 2U);
}

TEST_F(Direct, AnArrayOfHugePagesOutlivesATimeoutAndAFork) {
  const Dims shape = {(5 << 18) + 3};
  Array shared = Counting(Must(client.SharedArray(DType::kInt32, shape)));
  const Array result = Must(client.Reorder(shared, {}));
  Freeze(*server);
  const Request clear = Request()
                            .Input(Fill{DType::kInt32, shape})
                            .Output("", shared)
                            .Timeout(absl::Milliseconds(20));
  EXPECT_EQ(client.Run(clear).status().code(), Code::kDeadlineExceeded);
  kill(server->pid(), SIGCONT);
  const pid_t child = fork();
  if (child == 0) _exit(Values(client.Reorder(result, {})) == Values(shared) ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(Values(shared) == Values(Counting(shape)));
}

TEST_F(Direct, AResultMayChangeOnceAStreamHasSentIt) {
  Array result = Must(client.Reorder(Counting({20000}), {}));
  Stream stream = client.OpenStream();
  const Request request = Request().Input(result.view()).Output("", ToResident{"kept"});
  Freeze(*server);
  const absl::Status sent = stream.Send(request);
  std::ranges::fill(result.values<int32_t>(), 7);
  kill(server->pid(), SIGCONT);
  Must(sent);
  Must(stream.Receive());
  EXPECT_TRUE(Values(client.GetResident("kept")) == Values(Counting({20000})));
  EXPECT_THAT(Must(client.Run(request)).input_routes, ElementsAre(Route::kShared));
}

TEST_F(Direct, AShortTimeoutDoesNotCancelTheRequestAheadOfItOnAStream) {
  const Client plain(ClientOptions{.address = server->address(), .use_shared_memory = false});
  Must(plain.Health());
  Stream stream = plain.OpenStream();
  const Request hurried = Request()
                              .Input(Counting({1 << 20}))
                              .Output("", ToResident{"count"})
                              .Timeout(absl::Milliseconds(20));
  Freeze(*server);
  const std::jthread thaw([&] {
    absl::SleepFor(absl::Milliseconds(400));
    kill(server->pid(), SIGCONT);
  });
  Must(stream.Send(AddTo("count", 1)));
  Must(stream.Send(hurried));
  EXPECT_EQ(Must(stream.Receive()).residents.at(0).version, 1U);
}

TEST_F(Direct, AClientThatConnectedWithItsLastDescriptorStillSharesMemory) {
  const Array x = Counting({20000});
  const Request request = Request().Input(x);
  absl::StatusOr<Response> starved;
  {
    const auto restore = LeaveDescriptors(getpid(), 1);
    starved = client.Run(request);
  }
  EXPECT_TRUE(Values(Must(std::move(starved)).outputs.at(0)) == Values(x));
  EXPECT_THAT(Must(client.Run(request)).input_routes, ElementsAre(Route::kStaged));
}

TEST_F(Direct, ASegmentThatTheServerRefusesGoesInlineOrIsNamedAsTheCause) {
  const Array x = Counting(Must(client.SharedArray(DType::kInt32, {4})));
  const Request request = Request().Input(x).Output("", ToResident{"x"});
  Must(client.Health());
  {
    const auto restore = LeaveDescriptors(server->pid(), 0);
    const Response response = Must(client.Run(request));
    EXPECT_THAT(response.input_routes, ElementsAre(Route::kInline));
    EXPECT_EQ(response.residents.at(0).version, 1U);
    Stream stream = client.OpenStream();
    for (int i = 0; i < 3; ++i) Must(stream.Send(request));
    for (int i = 0; i < 3; ++i) {
      EXPECT_THAT(stream.Receive().status(), Fails(Code::kResourceExhausted, "open files"));
    }
  }
  const Response response = Must(client.Run(request));
  EXPECT_THAT(response.input_routes, ElementsAre(Route::kShared));
  EXPECT_EQ(response.residents.at(0).version, 2U);
}

TEST_F(Direct, ARequestThatCannotBePreparedIsNotOfferedAgain) {
  const Relay relay(server->socket_path());
  const Client relayed(relay.address());
  Must(relayed.Health());
  const Request request = Request().Pipeline("absent");
  std::vector<int64_t> sent;
  for (int i = 0; i < 5; ++i) {
    const int64_t before = relay.sent_bytes();
    EXPECT_THAT(relayed.Run(request).status(), Fails(Code::kNotFound, "absent"));
    sent.push_back(relay.sent_bytes() - before);
  }
  EXPECT_EQ(sent.back(), sent.front());
}

TEST(DirectLimits, AStreamMakesDoWithTheConnectionsThatItGets) {
  const auto server = StartServer({"--max-streams", "1"});
  const Client client(server->address());
  Stream stream = client.OpenStream();
  for (int64_t i = 0; i < 10; ++i) Must(stream.Send(Request().Input(Fill{DType::kInt32, {}, i})));
  EXPECT_EQ(client.ArgMax(Counting({4})).status().code(), Code::kResourceExhausted);
  Must(client.Health());
  for (int i = 0; i < 10; ++i) {
    EXPECT_THAT(Values(Must(stream.Receive()).outputs.at(0)), ElementsAre(i));
  }
}

TEST(DirectLimits, ATokenIsNeededForAllButHealth) {
  const auto keeper = StartServer();
  const std::string path = keeper->directory() + "/token";
  const std::string token(32, 'a');
  std::ofstream(path) << token;
  const auto server = StartServer({"--token-file", path});
  for (const bool use_direct : {true, false}) {
    const auto with = [&](const std::string& given) {
      return Client(
          ClientOptions{.address = server->address(), .token = given, .use_direct = use_direct});
    };
    Must(with(token).ArgMax(Counting({4})));
    for (const char* wrong : {"", "b"}) {
      EXPECT_EQ(with(wrong).ArgMax(Counting({4})).status().code(), Code::kUnauthenticated);
      Must(with(wrong).Health());
    }
  }
}

TEST_F(Direct, AChildCallsByItselfAndLeavesItsParentsStreamAlone) {
  Array shared = Must(client.SharedArray(DType::kInt32, {20000}));
  Stream stream = client.OpenStream();
  Must(stream.Send(AddTo("count", 1)));
  const pid_t child = fork();
  if (child == 0) {
    const bool refused = absl::IsFailedPrecondition(stream.Receive().status());
    const Request write = Request().Input(Counting({20000})).Output("", shared);
    _exit(refused && stream.Send(write).ok() && stream.Receive().ok() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(Must(stream.Receive()).residents.at(0).version, 1U);
  EXPECT_THAT(Values<int64_t>(client.ArgMax(shared)), ElementsAre(19999));
}

}  // namespace
}  // namespace tensormill::client
