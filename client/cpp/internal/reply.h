// What comes back from a server, on either protocol.
#pragma once

#include <google/protobuf/arena.h>

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "tensormill/v1/service.pb.h"

namespace tensormill::client::internal {

// How one attempt at a call ended.
struct Outcome {
  enum class Fate : uint8_t {
    kAnswered,  // the status is the server's last word
    kUnsent,    // it could not be sent, and another attempt would fare no better
    kNotRun,    // it has provably not run, and may on another connection or by other routes
    kUnknown,   // no answer came, so it may have run, or be running
  };

  absl::Status status;
  Fate fate = Fate::kAnswered;
};

// Whether a request was refused for its `if_signatures`, and so has not run.
inline bool IsStale(const absl::Status& status) {
  return absl::IsAborted(status) && absl::StartsWith(status.message(), "if_signatures");
}

// The reply to a request. A small one is parsed with next to no allocation.
class Reply {
  alignas(8) char block_[2048];
  google::protobuf::Arena arena_{block_, sizeof(block_)};

 public:
  Reply() {}  // NOLINT(modernize-use-equals-default): so that block_ is never zeroed

  v1::RunResponse& message = *google::protobuf::Arena::CreateMessage<v1::RunResponse>(&arena_);
  // For a prepared request, whose outputs' elements follow the message: the frame's body, and how
  // much of it has been used.
  std::shared_ptr<char> body;
  size_t body_bytes = 0;
  size_t taken_bytes = 0;
};

}  // namespace tensormill::client::internal
