// What the end-to-end tests of the direct door cannot show, because of their limits or their tools.
#include <atomic>
#include <string>
#include <thread>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/server/direct_peer.h"
#include "tests/server/small_service.h"

namespace tensormill::direct {
namespace {

TEST(DirectConnection, AFrameThatIsNeverFinishedEndsIt) {
  service::SmallService small({}, {.read_timeout = std::chrono::seconds(1)});
  const DirectPeer in_greeting(small.service);
  const DirectPeer in_header(small.service);
  const DirectPeer in_body(small.service);
  const DirectPeer idle(small.service);
  in_greeting.Send("TM");
  in_header.Send(Hello() + "abc");
  in_body.Send(Hello() + Frame(Kind::kRun, 0, "\x0a\x02id").substr(0, 10));
  idle.Send(Hello());

  ReplyHeader header{};
  std::string body;
  for (const DirectPeer* peer : {&in_greeting, &in_header, &in_body}) {
    EXPECT_EQ(peer->Read(kGreeting.size()), kGreeting);
    while (peer->Receive(header, body)) {
    }
    EXPECT_EQ(header.code, static_cast<int>(absl::StatusCode::kDeadlineExceeded));
    EXPECT_EQ(header.flags, ReplyHeader::kClosing);
    EXPECT_EQ(body, "the frame has not arrived within 1 s, the limit");
  }
  idle.Send(Frame(Kind::kCheckHealth));
  idle.Read(kGreeting.size());
  ASSERT_TRUE(idle.Receive(header, body) && idle.Receive(header, body));
  EXPECT_EQ(body, "\1");
}

// Whenever the drain comes, a write has run if and only if its caller was told so.
TEST(DirectConnection, ADrainLeavesNoWriteInDoubt) {
  service::SmallService small;
  v1::RunRequest write;
  write.add_inputs()->set_dtype(v1::Tensor::BOOL);
  write.mutable_inputs(0)->mutable_fill();
  write.add_outputs()->mutable_resident()->set_name("kept");
  std::atomic<uint64_t> acknowledged = 0;
  const auto write_until_drained = [&] {
    for (int round = 0; round < 25; ++round) {
      DirectPeer peer(small.service);
      peer.Send(Hello());
      ReplyHeader header{};
      std::string body;
      peer.Read(kGreeting.size());
      ASSERT_TRUE(peer.Receive(header, body));
      std::jthread drain;
      for (int sent = 0; header.flags == 0; ++sent) {
        if (sent == round) drain = std::jthread([&] { peer.connection().Drain(); });
        peer.Send(Frame(Kind::kRun, 0, write.SerializeAsString()));
        ASSERT_TRUE(peer.Receive(header, body));
        acknowledged += header.code == 0 ? 1 : 0;
      }
      EXPECT_EQ(body, "the server is stopping");
    }
  };
  {
    const std::jthread other(write_until_drained);
    write_until_drained();
  }
  EXPECT_EQ(small.engine.stores().residents.Find("kept", Clock::now())->info.version, acknowledged);
}

TEST(Spinner, SpinsOnlyForABusyCallerAndWithACoreToSpare) {
  const service::SmallService small;
  const auto spins = [&](int cores, Clock::duration last_pause) {
    return Spinner(small.engine, cores).Spin(last_pause, [] { return true; });
  };
  EXPECT_TRUE(spins(2, std::chrono::microseconds(10)));
  EXPECT_FALSE(spins(2, std::chrono::milliseconds(1)));
  EXPECT_FALSE(spins(1, std::chrono::microseconds(10)));
  EXPECT_FALSE(Spinner(small.engine, 2).Spin({}, [] { return false; }));
}

}  // namespace
}  // namespace tensormill::direct
