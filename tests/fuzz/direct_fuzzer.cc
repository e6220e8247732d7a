// Any bytes as what a direct caller sends after its greeting, with memory attached as number 1.
#include <fcntl.h>
#include <sys/mman.h>

#include <future>

#include "google/protobuf/stubs/logging.h"
#include "tests/fuzz/small_server.h"
#include "tests/server/direct_peer.h"

namespace tensormill::fuzz {

File SealedPage() {
  File file(memfd_create("fuzz", MFD_ALLOW_SEALING));
  Require(fallocate(file.descriptor(), 0, 0, 4096) == 0 &&
              fcntl(file.descriptor(), F_ADD_SEALS, F_SEAL_SHRINK) == 0,
          "a page can be made");
  return file;
}

// Every reply must be whole, and none may follow a closing one.
void CheckReplies(const direct::DirectPeer& peer) {
  Require(peer.Read(direct::kGreeting.size()) == direct::kGreeting, "the greeting comes first");
  direct::ReplyHeader header{};
  std::string body;
  for (int count = 0; count < 2; ++count) {
    Require(peer.Receive(header, body) && header.code == 0,
            "the greeting and the memory are taken");
  }
  for (bool closed = false; peer.Receive(header, body); closed = header.flags != 0) {
    Require(!closed, "nothing follows a closing reply");
    Require(header.code == 0 ? header.flags == 0 : !body.empty(), "an error says why");
  }
  Require(body.size() == header.body_bytes, "the last reply is whole");
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static SmallServer server;
  static const File kPage = SealedPage();
  const google::protobuf::LogSilencer quiet;
  {
    direct::DirectPeer peer(server.service);
    peer.Send(direct::Hello());
    peer.Send(direct::Frame(direct::Kind::kAttach, 1), kPage.descriptor());
    peer.Send({data, size}, size % 16 == 15 ? kPage.descriptor() : -1);
    shutdown(peer.socket().descriptor(), SHUT_WR);
    std::future<void> checked = std::async(std::launch::async, [&] { CheckReplies(peer); });
    // A few bytes can ask for minutes of work.
    if (checked.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready)
      peer.connection().Cancel();
    checked.get();
  }
  server.RequireNothingLeft();
  Require(server.engine.stores().shared_memory.attached() == 0, "the memory is let go");
  return 0;
}

}  // namespace tensormill::fuzz
