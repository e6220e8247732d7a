// What a client's calls share: the connection, its idle streams, and what is known of the server.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "client/cpp/client.h"
#include "client/cpp/internal/attempt.h"
#include "client/cpp/internal/grpc_channel.h"

namespace tensormill::client::internal {

inline constexpr const char* kRun = "/tensormill.v1.TensorService/Run";
inline constexpr const char* kRunStream = "/tensormill.v1.TensorService/RunStream";
inline constexpr const char* kGetServerInfo = "/tensormill.v1.TensorService/GetServerInfo";
inline constexpr const char* kListResidents = "/tensormill.v1.TensorService/ListResidents";
inline constexpr const char* kDeleteResident = "/tensormill.v1.TensorService/DeleteResident";
inline constexpr const char* kHealthCheck = "/grpc.health.v1.Health/Check";

// When to stop waiting for a request with this timeout that starts now.
absl::Time DeadlineAfter(absl::Duration timeout);

// Thread-safe.
class Dispatcher {
 public:
  // When a call may be sent again.
  enum class Repeat : uint8_t {
    kNever,
    kIfRefused,  // only once the server has said that it changed nothing
    kIfLost,     // also when its fate is unknown
  };

  static std::shared_ptr<Dispatcher> Create(const ClientOptions& options);

  const ClientOptions& options() const { return options_; }
  absl::Duration TimeoutOf(const RequestState& request) const;

  absl::StatusOr<Response> Run(const RequestState& request);
  absl::StatusOr<std::vector<PlannedOutput>> Plan(const RequestState& request);
  absl::Status Unary(const std::string& method, const google::protobuf::MessageLite& request,
                     google::protobuf::MessageLite& reply, Repeat repeat, absl::Time deadline);

  // For a Stream, which sends its attempts itself. Replaces `call`, which has nothing in flight,
  // unless it is open to the server that is there now.
  absl::Status Renew(std::unique_ptr<GrpcStream>& call, absl::Time deadline);
  // `may_guess` is as in OpenRoutes.
  absl::StatusOr<std::unique_ptr<Attempt>> Prepare(const RequestState& request, bool may_guess,
                                                   absl::Time deadline);
  // One attempt in a unary call. `lost` is as for Send.
  absl::Status SendUnary(const Pieces& request, v1::RunResponse& reply, absl::Time deadline,
                         bool& lost);

 private:
  struct Access {
    bool read = false;
    bool write = false;
  };

  explicit Dispatcher(const ClientOptions& options);

  // Comes first in every call, and drops a connection to a server that has since been replaced.
  absl::Status Begin(Repeat repeat, absl::Time deadline);
  // Drops the connection and all that was learned on it: the next server may be another.
  void Disconnect();
  absl::StatusOr<std::unique_ptr<GrpcStream>> OpenStream(absl::Time deadline);

  absl::StatusOr<v1::RunRequest> WithDefaults(const RequestState& request) const;
  // One attempt. `lost` says whether it failed because a connection that had worked was lost.
  absl::Status Send(const Pieces& request, v1::RunResponse& reply, absl::Time deadline, bool& lost);
  // For a request that changes nothing, and so is sent again if the connection is lost.
  absl::StatusOr<v1::RunResponse> Ask(const std::string& request, absl::Time deadline);
  std::unique_ptr<GrpcStream> TakeIdleStream();
  void DropClosedStreams();

  absl::StatusOr<Access> SharedMemoryAccess(absl::Time deadline);
  absl::StatusOr<Access> ProbeAccess(absl::Time deadline);
  absl::StatusOr<std::vector<PlannedOutput>> FetchPlan(const std::string& question,
                                                       absl::Time deadline);
  absl::StatusOr<std::shared_ptr<OutputPlan>> CachedPlan(const RequestState& request,
                                                         absl::Time deadline);
  void ForgetServer();

  const ClientOptions options_;
  GrpcChannel channel_;
  const std::shared_ptr<StagingPool> pool_;
  PlanCache plans_;
  std::atomic<int64_t> last_reply_nanoseconds_ = 0;

  std::mutex socket_file_mutex_;  // held until the connection to an earlier file is dropped
  std::optional<std::array<int64_t, 3>> socket_file_;

  std::mutex mutex_;
  std::vector<std::unique_ptr<GrpcStream>> idle_streams_;
  std::optional<Access> access_;
};

}  // namespace tensormill::client::internal
