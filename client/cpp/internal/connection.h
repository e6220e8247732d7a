// The client's only contact with gRPC. Every wait polls a completion queue on the calling thread,
// so a call costs no hand-over, and none of gRPC's callback threads is started.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "client/cpp/client.h"

namespace google::protobuf {
class MessageLite;
}
namespace grpc {
class Channel;
}

namespace tensormill::client::internal {

// A serialized message, as parts to be sent one after another. Large parts are copied only if
// there is a deadline. No function here returns while gRPC may still read the originals.
using Pieces = std::vector<std::string_view>;
inline constexpr size_t kMinBorrowedBytes = 4096;  // a smaller part is cheaper to copy

// A call that streams both ways. Any failure, a missed deadline too, ends it. Not thread-safe.
class Call {
 public:
  virtual ~Call() = default;

  // Takes in replies while it waits, since the server may be waiting for that.
  virtual absl::Status Write(const Pieces& message, absl::Time deadline) = 0;
  // Replies that arrived before the call ended can still be read.
  virtual absl::Status Read(google::protobuf::MessageLite& reply, absl::Time deadline) = 0;
  // Whether the call is open, as far as the socket tells without waiting.
  virtual bool IsOpen() = 0;

  absl::Time opened() const { return opened_; }

 private:
  const absl::Time opened_ = absl::Now();
};

// Thread-safe.
class Connection {
 public:
  // `options` outlive this.
  explicit Connection(const ClientOptions& options) : options_(options) {}

  // Whether a call has reached the server since the last Reset. If not, a failure to reach it is
  // not worth a second try.
  bool established() const { return established_; }

  absl::Status Unary(const std::string& method, const Pieces& message,
                     google::protobuf::MessageLite& reply, absl::Time deadline);
  absl::StatusOr<std::unique_ptr<Call>> Open(const std::string& method, absl::Time deadline);
  // Makes the next call connect at once, where gRPC would back off. Open calls go on.
  void Reset();

 private:
  absl::StatusOr<std::shared_ptr<grpc::Channel>> Channel();
  // Notes how a call's attempt to reach the server ended.
  absl::Status Note(absl::Status status);

  const ClientOptions& options_;
  std::mutex mutex_;
  std::shared_ptr<grpc::Channel> channel_;
  std::atomic<bool> established_ = false;
};

}  // namespace tensormill::client::internal
