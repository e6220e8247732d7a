// Moves the frames of docs/direct.md over a Unix socket, on the calling thread.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "access/direct_protocol.h"
#include "client/cpp/internal/fork.h"

namespace tensormill::client::internal {

struct ReplyFrame {
  direct::ReplyHeader header = {};
  std::shared_ptr<char> body;  // aligned for any element

  std::string_view text() const { return {body.get(), header.body_bytes}; }
  absl::Status status() const;
  bool closing() const { return (header.flags & direct::ReplyHeader::kClosing) != 0; }
};

// Any failure, a missed deadline too, ends it. A child of fork() starts with it closed. Not
// thread-safe.
class FrameSocket {
 public:
  // Other sockets of this thread. A wait takes in their replies too, since the server may be short
  // of the memory that those hold.
  using Others = std::span<FrameSocket* const>;

  // `address` is "unix:PATH".
  static absl::StatusOr<std::unique_ptr<FrameSocket>> Connect(const std::string& address,
                                                              absl::Time deadline);
  // How many this process has.
  static size_t OpenCount();

  FrameSocket(const FrameSocket&) = delete;
  FrameSocket& operator=(const FrameSocket&) = delete;
  ~FrameSocket();

  // Takes in replies while it waits, since the server may be waiting for that. `descriptor`, unless
  // it is -1, goes with the first byte.
  absl::Status Write(std::span<const std::string_view> pieces, int descriptor, absl::Time deadline,
                     Others others = {});
  // Replies that arrived before the end can still be read.
  absl::StatusOr<ReplyFrame> Read(absl::Time deadline, Others others = {});
  // Whether it is open and has nothing to read, as far as can be told without waiting.
  bool IsQuiet();

  int descriptor() const { return descriptor_; }
  bool ended() const { return !end_.ok(); }
  // Whether the server's greeting has come.
  bool greeted() const { return greeted_; }

 private:
  FrameSocket(int descriptor, std::string address);

  // One recv(). False if it brought nothing.
  bool TakeIn(int flags);
  void SplitFrames(std::string_view bytes);
  void Wait(bool to_write, absl::Time deadline, Others others);
  void End(absl::Status reason);

  const Origin origin_;
  const int descriptor_;
  const std::string address_;
  absl::Status end_;
  bool greeted_ = false;
  std::deque<ReplyFrame> replies_;
  ReplyFrame partial_;
  size_t partial_bytes_ = 0;  // of its header and then its body
  std::array<char, 8192> buffer_;
};

}  // namespace tensormill::client::internal
