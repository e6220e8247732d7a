// The client's only contact with gRPC. Every wait polls a completion queue on the calling thread,
// so a call costs no hand-over, and none of gRPC's callback threads is started.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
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

// gRPC's threads and sockets do not survive fork(), and a child that touched them would disturb its
// parent's calls. This comes before any use of them, and fails in a child of a process that used
// them.
absl::Status ClaimGrpc();
// Whether this is such a child. It must not even destroy what it has of gRPC.
bool GrpcIsInherited();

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
  // Identifies the socket file at the address, which each start of a server makes anew. Nothing if
  // the address is not a path, or has no file.
  std::optional<std::array<int64_t, 3>> SocketFile() const;

  absl::Status Unary(const std::string& method, const Pieces& message,
                     google::protobuf::MessageLite& reply, absl::Time deadline);
  absl::StatusOr<std::unique_ptr<GrpcStream>> Open(const std::string& method, absl::Time deadline);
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
  std::atomic<uint64_t> generation_ = 0;
};

}  // namespace tensormill::client::internal
