// Servers that are absent, restart or hang, and clients that end without tidying up.
#include <sys/wait.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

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

// The parameter is ClientOptions::reuse_streams.
class Recovery : public testing::TestWithParam<bool> {
 protected:
  Client Connect(const std::string& address) {
    return Client(ClientOptions{.address = address, .reuse_streams = GetParam()});
  }

  const std::unique_ptr<ServerProcess> server = StartServer();
  const Client client = Connect(server->address());
  const Array x = Counting({20000});
};
INSTANTIATE_TEST_SUITE_P(StreamsAndUnary, Recovery, testing::Bool());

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
  kill(server->pid(), SIGSTOP);
  waitpid(server->pid(), nullptr, WUNTRACED);
  const Request request = Request().Input(x).Timeout(absl::Milliseconds(20));
  EXPECT_EQ(client.Run(request).status().code(), Code::kDeadlineExceeded);
  kill(server->pid(), SIGCONT);
  EXPECT_THAT(Values<int64_t>(client.ArgMax(x)), ElementsAre(19999));
}

TEST_P(Recovery, ATimeoutAlsoEndsAWriteThatFillsTheSocket) {
  const Client plain(ClientOptions{
      .address = server->address(), .use_shared_memory = false, .reuse_streams = GetParam()});
  const Array large = Counting({GetParam() ? 250000 : 4 << 20});
  Must(plain.ArgMax(large));
  kill(server->pid(), SIGSTOP);
  waitpid(server->pid(), nullptr, WUNTRACED);
  const Request request = Request().Input(large).Timeout(absl::Milliseconds(20));
  EXPECT_EQ(plain.Run(request).status().code(), Code::kDeadlineExceeded);
  kill(server->pid(), SIGCONT);
  Must(plain.ArgMax(x));
}

TEST(Stream, FailsWhatWasInFlightAndThenConnectsAgain) {
  const auto server = StartServer();
  Stream stream = Client(server->address()).OpenStream();
  Must(stream.Send(Increment()));
  Must(stream.Receive());
  kill(server->pid(), SIGSTOP);
  waitpid(server->pid(), nullptr, WUNTRACED);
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

// A child is a new run of this test, which holds a shared array when it ends.
TEST(SegmentDeathTest, ExitUnlinksAndTheNextProcessTidiesUpAfterAKill) {
  testing::FLAGS_gtest_death_test_style = "threadsafe";
  const auto say_pid = [] { std::fprintf(stderr, "%d", getpid()); };
  std::vector<pid_t> children;
  const testing::Matcher<const std::string&> note_pid =
      testing::Truly([&](const std::string& said) {
        children.push_back(std::stoi(said));
        return true;
      });
  const Array held = Must(Client().SharedArray(DType::kUInt8, {1}));
  EXPECT_EXIT((say_pid(), std::raise(SIGKILL)), testing::KilledBySignal(SIGKILL), note_pid);
  EXPECT_EXIT((say_pid(), std::exit(0)), testing::ExitedWithCode(0), note_pid);

  ASSERT_EQ(children.size(), 2U);
  for (const pid_t child : children) EXPECT_THAT(SegmentsOf(child), IsEmpty());
  EXPECT_EQ(SegmentsOf().size(), 1U);
}

}  // namespace
}  // namespace tensormill::client
