// Servers that are absent, restart or hang, and clients that end without tidying up.
#include <csignal>

#include "absl/time/clock.h"
#include "tests/client/fixture.h"
#include "tests/client/relay.h"

namespace tensormill::client {
namespace {

// Adds 1 to the resident tensor "count".
Request Increment() {
  const Fill zero{DType::kInt32};
  const Fill one{DType::kInt32, {}, 1.0};
  return Request()
      .Input(Resident{"count", zero})
      .Input(one)
      .Step(MapOp{})
      .Output("", ToResident{"count"});
}

enum class Protocol : uint8_t { kDirect, kGrpcStreams, kGrpcUnary };

class Recovery : public testing::TestWithParam<Protocol> {
 protected:
  bool direct() const { return GetParam() == Protocol::kDirect; }
  Client Connect(const std::string& address, bool use_shared_memory = true) {
    return Client(ClientOptions{.address = address,
                                .use_shared_memory = use_shared_memory,
                                .reuse_streams = GetParam() != Protocol::kGrpcUnary,
                                .use_direct = direct()});
  }

  // With no store, each start is a server that has never seen "count".
  const std::unique_ptr<ServerProcess> server = StartServer({"--state-dir", "off"});
  const Client client = Connect(server->address());
  const Array x = Counting({20000});
};
INSTANTIATE_TEST_SUITE_P(EachProtocol, Recovery,
                         testing::Values(Protocol::kDirect, Protocol::kGrpcStreams,
                                         Protocol::kGrpcUnary));

TEST_P(Recovery, TheFirstCallAfterARestartWorks) {
  const auto restart = [&](int signal) {
    Must(client.ArgMax(x));
    server->Stop(signal);
    Must(server->Start());
  };
  for (const int signal : {SIGKILL, SIGTERM}) {
    restart(signal);
    EXPECT_THAT(Values<int64_t>(client.ArgMax(x)), ElementsAre(19999));
    restart(signal);
    EXPECT_EQ(Must(client.Run(Increment())).residents.at(0).version, 1U);
    restart(signal);
    EXPECT_THAT(client.DeleteResident("count"), Fails(Code::kNotFound, "count"));
    restart(signal);
    Must(client.Health());
  }
}

// No connection shows the change here, since the old server's end of the socket stays open.
TEST_P(Recovery, AWriteGoesToTheServerThatIsThereNow) {
  const auto next = StartServer();
  const std::string path = server->directory() + "/current.sock";
  std::filesystem::create_symlink(server->socket_path(), path);
  const Client linked = Connect(path);
  Stream stream = linked.OpenStream();
  Must(stream.Send(Increment()));
  Must(stream.Receive());
  Must(linked.Run(Increment()));
  std::filesystem::remove(path);
  std::filesystem::create_symlink(next->socket_path(), path);

  EXPECT_THAT(linked.DeleteResident("count"), Fails(Code::kNotFound, "count"));
  Must(linked.Run(Increment()));
  Must(stream.Send(Increment()));
  Must(stream.Receive());
  EXPECT_THAT(Values(client.GetResident("count")), ElementsAre(2));
  EXPECT_THAT(Values(Client(next->address()).GetResident("count")), ElementsAre(2));
}

TEST_P(Recovery, AWriteIsNotSpentOnAHostThatHasRebooted) {
  Relay relay(server->socket_path(), Relay::Kind::kTcp);
  const Client relayed = Connect(relay.address());
  const auto reboot = [&] {
    Must(relayed.ArgMax(Counting({4})));
    absl::SleepFor(absl::Milliseconds(10));  // the least that a restart takes
    relay.BreakSilently();
  };
  reboot();
  EXPECT_THAT(relayed.DeleteResident("count"), Fails(Code::kNotFound, "count"));
  reboot();
  Must(relayed.Run(Increment()));
  Stream stream = relayed.OpenStream();
  for (int i = 0; i < 2; ++i) {
    reboot();
    Must(stream.Send(Increment()));
    Must(stream.Receive());
  }
  EXPECT_THAT(Values(client.GetResident("count")), ElementsAre(3));
}

// An input that is not aligned is copied on its way, so the server cannot see the overlap.
TEST_P(Recovery, ASecondAttemptReadsTheInputThatTheFirstDid) {
  Relay relay(server->socket_path());
  const Client relayed = Connect(relay.address());
  Array memory = Counting(Must(relayed.SharedArray(DType::kInt32, {20001})));
  const View input(DType::kInt32, static_cast<const char*>(memory.data()) + 1, {20000});
  const Array expected = Must(Array::CopyOf(input));
  Must(relayed.ArgMax(x));

  relay.LoseNextReply();
  const MutableView output = memory.view().Slice(0, 0, 20000);
  Must(relayed.Run(Request().Input(input).Output("", output)));
  EXPECT_EQ(relay.lost_replies(), 1);
  EXPECT_TRUE(Values(Array::CopyOf(output)) == Values(expected));
}

TEST_P(Recovery, ATimeoutLeavesTheRestOfASharedArrayAsItWas) {
  Array memory = Counting(Must(client.SharedArray(DType::kInt32, {2, 20000})));
  Request request = Request().Input(x).Output("", memory.view().Select(0, 0));
  EXPECT_THAT(Must(client.Run(request)).output_routes,
              ElementsAre(direct() ? Route::kShared : Route::kInline));
  Freeze(*server);
  EXPECT_EQ(client.Run(request.Timeout(absl::Milliseconds(20))).status().code(),
            Code::kDeadlineExceeded);
  kill(server->pid(), SIGCONT);

  request.Timeout(absl::InfiniteDuration());
  EXPECT_THAT(Must(client.Run(request)).output_routes,
              ElementsAre(direct() ? Route::kStaged : Route::kInline));
  EXPECT_TRUE(Values(memory) == Values(Counting({2, 20000})));
}

TEST_P(Recovery, AnAbsentServerIsNamedAndFoundOnceItIsBack) {
  server->Stop();
  const auto absent = Fails(Code::kUnavailable, "no server answers at " + server->address());
  EXPECT_THAT(client.ArgMax(x).status(), absent);
  EXPECT_THAT(client.Run(Increment()).status(), absent);
  EXPECT_THAT(client.Info().status(), absent);
  EXPECT_THAT(client.OpenStream().Send(Increment()), absent);
  Must(server->Start());
  Must(client.Run(Increment()));
}

TEST_P(Recovery, ALostReplyRepeatsAReadButNeverAResidentWrite) {
  Relay relay(server->socket_path());
  const Client relayed = Connect(relay.address());
  Must(relayed.Run(Increment()));

  relay.LoseNextReply();
  EXPECT_THAT(Values<int64_t>(relayed.ArgMax(Counting({4}))), ElementsAre(3));
  relay.LoseNextReply();
  EXPECT_EQ(relayed.Run(Increment()).status().code(), Code::kUnavailable);
  EXPECT_EQ(relay.lost_replies(), 2);
  EXPECT_THAT(Values(relayed.GetResident("count")), ElementsAre(2));
}

TEST_P(Recovery, ATimeoutEndsTheWaitForAServerThatHangs) {
  Must(client.ArgMax(x));
  Freeze(*server);
  const Request request = Request().Input(x).Timeout(absl::Milliseconds(20));
  EXPECT_EQ(client.Run(request).status().code(), Code::kDeadlineExceeded);
  kill(server->pid(), SIGCONT);
  EXPECT_THAT(Values<int64_t>(client.ArgMax(x)), ElementsAre(19999));
}

TEST_P(Recovery, ATimeoutAlsoEndsAWriteThatFillsTheSocket) {
  const Client plain = Connect(server->address(), /*use_shared_memory=*/false);
  const Array large = Counting({GetParam() == Protocol::kGrpcStreams ? 250000 : 4 << 20});
  Must(plain.ArgMax(large));
  Freeze(*server);
  const Request request = Request().Input(large).Timeout(absl::Milliseconds(20));
  EXPECT_EQ(plain.Run(request).status().code(), Code::kDeadlineExceeded);
  kill(server->pid(), SIGCONT);
  Must(plain.ArgMax(x));
}

TEST_P(Recovery, AStreamFailsWhatWasInFlightAndThenConnectsAgain) {
  Stream stream = client.OpenStream();
  Must(stream.Send(Increment()));
  Must(stream.Receive());
  Freeze(*server);
  Must(stream.Send(Increment()));
  Must(stream.Send(Increment()));
  server->Stop();
  Must(server->Start());

  EXPECT_EQ(stream.Receive().status().code(), Code::kUnavailable);
  EXPECT_EQ(stream.Receive().status().code(), Code::kUnavailable);
  Must(stream.Send(Increment()));
  EXPECT_EQ(Must(stream.Receive()).residents.at(0).version, 1U);
}

TEST(Address, AMistypedOneIsRefusedAndAPathIsASocket) {
  EXPECT_THAT(Client("localhost").Health(), Fails(Code::kInvalidArgument, "HOST:PORT"));
  EXPECT_THAT(Client("http://127.0.0.1:1").Health(), Fails(Code::kInvalidArgument, "HOST:PORT"));
  Must(Client(SharedAddress().substr(5)).Health());
}

TEST(Segments, ThoseOfAKilledProcessLeaveTheServerThoughItsChildLives) {
  const auto server = StartServer();
  int hold[2];
  ASSERT_EQ(pipe(hold), 0);
  const pid_t child = fork();
  if (child == 0) {
    const Client client(server->address());
    const absl::StatusOr<Array> held = client.SharedArray(DType::kUInt8, {1});
    if (!held.ok() || !client.ArgMax(*held).ok()) _exit(1);
    close(hold[1]);
    if (fork() != 0) std::raise(SIGSTOP);
    char none = 0;
    _exit(static_cast<int>(read(hold[0], &none, 1)));
  }
  waitpid(child, nullptr, WUNTRACED);
  EXPECT_EQ(SegmentsOf(server->pid()), 1U);
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  EXPECT_TRUE(Eventually([&] { return SegmentsOf(server->pid()) == 0; }));
  for (const int end : hold) close(end);
}

}  // namespace
}  // namespace tensormill::client
