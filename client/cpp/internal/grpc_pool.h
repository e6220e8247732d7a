// A client's calls over gRPC: its channel, and the streams that it keeps open between requests.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "client/cpp/internal/encoding.h"
#include "client/cpp/internal/grpc_channel.h"
#include "client/cpp/internal/reply.h"
#include "kernels/core/mutex.h"

namespace tensormill::client::internal {

inline constexpr const char* kRun = "/tensormill.v1.TensorService/Run";
inline constexpr const char* kHealthCheck = "/grpc.health.v1.Health/Check";

// The server can hold back a unary call until it has memory for it, but not a stream's message.
inline bool NeedsUnaryCall(const Message& message) { return message.bytes() > (int64_t{1} << 20); }

// Thread-safe.
class GrpcPool {
 public:
  // `options` outlive this.
  explicit GrpcPool(const ClientOptions& options) : options_(options), channel_(options) {}

  // Comes first in every call. One that `has_one_attempt` does not spend it on a dead connection.
  absl::Status Begin(bool has_one_attempt, absl::Time deadline) TM_EXCLUDES(mutex_);
  Outcome Run(const Message& request, v1::RunResponse& reply, absl::Time deadline)
      TM_EXCLUDES(mutex_);
  Outcome Unary(const std::string& method, const Pieces& request,
                google::protobuf::MessageLite& reply, absl::Time deadline) TM_EXCLUDES(mutex_);
  // For a Stream. Replaces `stream`, which has nothing in flight, unless it is open to the server
  // that is there now.
  absl::Status Renew(std::unique_ptr<GrpcStream>& stream, absl::Time deadline) TM_EXCLUDES(mutex_);
  // Drops the connection.
  void Reset() TM_EXCLUDES(mutex_);

 private:
  absl::StatusOr<std::unique_ptr<GrpcStream>> OpenStream(absl::Time deadline) TM_EXCLUDES(mutex_);
  std::unique_ptr<GrpcStream> TakeIdle() TM_EXCLUDES(mutex_);
  void KeepIdle(std::unique_ptr<GrpcStream> stream) TM_EXCLUDES(mutex_);

  const ClientOptions& options_;
  GrpcChannel channel_;
  std::atomic<int64_t> last_reply_nanoseconds_ = 0;

  Mutex mutex_;
  std::vector<std::unique_ptr<GrpcStream>> idle_ TM_GUARDED_BY(mutex_);
};

}  // namespace tensormill::client::internal
