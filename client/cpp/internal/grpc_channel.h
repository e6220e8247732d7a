// The client's only contact with gRPC. Every wait polls a completion queue on the calling thread,
// so a call costs no hand-over, and none of gRPC's callback threads is started. A message's large
// pieces are copied only if there is a deadline, and nothing here returns while gRPC may read them.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "client/cpp/client.h"
#include "client/cpp/internal/encoding.h"
#include "kernels/core/mutex.h"

namespace google::protobuf {
class MessageLite;
}
namespace grpc {
class Channel;
}

namespace tensormill::client::internal {

// gRPC's threads and sockets do not survive fork(), and a child that touched them would disturb its
// parent's calls. This comes before any use of them, and fails in a child of a process that used
// them.
absl::Status ClaimGrpc();

// A call that streams both ways. Any failure, a missed deadline too, ends it. Not thread-safe.
class GrpcStream {
 public:
  virtual ~GrpcStream() = default;

  // Takes in replies while it waits, since the server may be waiting for that.
  virtual absl::Status Write(const Pieces& message, absl::Time deadline) = 0;
  // Replies that arrived before the call ended can still be read.
  virtual absl::Status Read(google::protobuf::MessageLite& reply, absl::Time deadline) = 0;
  // Whether the call is open, as far as gRPC can tell without waiting.
  virtual bool IsOpen() = 0;

  absl::Time opened() const { return opened_; }
  // The connection's generation when the call was opened.
  uint64_t generation() const { return generation_; }

 protected:
  explicit GrpcStream(uint64_t generation) : generation_(generation) {}

 private:
  const absl::Time opened_ = absl::Now();
  const uint64_t generation_;
};

// Thread-safe.
class GrpcChannel {
 public:
  // `options` outlive this.
  explicit GrpcChannel(const ClientOptions& options) : options_(options) {}

  // Whether a call has reached the server since the last Reset. If not, a failure to reach it is
  // not worth a second try.
  bool established() const { return established_; }

  // How many times it has been reset.
  uint64_t generation() const { return generation_; }

  absl::Status Unary(const std::string& method, const Pieces& message,
                     google::protobuf::MessageLite& reply, absl::Time deadline);
  absl::StatusOr<std::unique_ptr<GrpcStream>> Open(const std::string& method, absl::Time deadline);
  // Makes the next call connect at once, where gRPC would back off. Open calls go on.
  void Reset() TM_EXCLUDES(mutex_);

 private:
  absl::StatusOr<std::shared_ptr<grpc::Channel>> Channel() TM_EXCLUDES(mutex_);
  // Notes how a call's attempt to reach the server ended.
  absl::Status Note(absl::Status status);

  const ClientOptions& options_;
  Mutex mutex_;
  std::shared_ptr<grpc::Channel> channel_ TM_GUARDED_BY(mutex_);
  std::atomic<bool> established_ = false;
  std::atomic<uint64_t> generation_ = 0;
};

}  // namespace tensormill::client::internal
