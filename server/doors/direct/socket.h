// Frames and descriptors, to and from one Unix socket, for the connection's own thread.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "access/direct_protocol.h"
#include "google/protobuf/io/zero_copy_stream.h"
#include "server/doors/direct/spinner.h"
#include "server/engine/admission/admission.h"
#include "server/memory/file.h"
#include "server/service/wire.h"

namespace tensormill::direct {

// As a stream, it gives the body of the frame whose header was read last. After a failure to read,
// nothing more is read, and `status` tells why.
class Socket final : public google::protobuf::io::ZeroCopyInputStream {
 public:
  Socket(File file, Admission& admission, Spinner& spinner);

  // Whether the caller began with the greeting.
  bool ReadGreeting();
  // Waits for as long as it takes a frame to begin. Nothing, with an OK status, if none will.
  std::optional<RequestHeader> ReadHeader();
  // Within the time limit that already runs.
  bool ReadHeaderInTime(RequestHeader& header);
  Clock::time_point arrival() const { return arrival_; }  // of that header
  // After a wait that was the server's doing.
  void RestartReadTimeout() { read_start_ = Clock::now(); }
  Clock::time_point read_start() const { return read_start_; }

  int64_t unread_body_bytes() const { return body_bytes_; }
  bool ReadBody(void* data, int64_t bytes);
  // Passes over the rest of the body. Fails if it did not come, or a descriptor came with it.
  absl::Status EndFrame();
  // The one that came with this frame. It is not open if the server had no number to spare for it.
  std::optional<File> TakeDescriptor() { return std::exchange(descriptor_, std::nullopt); }

  const absl::Status& status() const { return status_; }

  // Blocks while the caller does not read. False if it has left.
  bool Write(std::string_view prefix, ReplyHeader header, service::WireWriter body);

  // These may be called from any thread.
  int descriptor() const { return file_.descriptor(); }
  bool HasHungUp() const;  // or has shut down its sending side
  bool IsWritingSince(Clock::time_point then) const { return writing_since_.load() <= then; }

  bool Next(const void** data, int* size) override;
  void BackUp(int count) override;
  bool Skip(int count) override;
  int64_t ByteCount() const override { return consumed_bytes_; }

 private:
  enum class Received : uint8_t { kBytes, kNothingYet, kEnd };

  Received Receive(std::span<char> into, int flags, size_t& bytes);
  // Gives how many bytes of a frame have come, or 0 after a failure.
  size_t ReceiveInTime(std::span<char> into);
  bool Read(void* data, size_t bytes);
  bool Refill();

  const File file_;
  Admission& admission_;
  Spinner& spinner_;
  std::vector<char> buffer_;
  std::span<char> unread_;  // of the buffer
  int64_t body_bytes_ = 0;
  int64_t consumed_bytes_ = 0;
  std::optional<File> descriptor_;
  absl::Status status_;
  Clock::time_point arrival_ = Clock::now();
  Clock::time_point read_start_ = arrival_;
  Clock::duration last_pause_ = Clock::duration::max();
  std::atomic<Clock::time_point> writing_since_ = Deadline::kNever;
};

}  // namespace tensormill::direct
