// What a client's calls share: the connection, its idle streams, and what is known of the server.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "client/cpp/client.h"
#include "client/cpp/internal/connection.h"
#include "client/cpp/internal/exchange.h"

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
  // Whether a call may be sent again when its fate is unknown.
  enum class Repeat : bool { kNever, kOnce };

  explicit Dispatcher(const ClientOptions& options);

  const ClientOptions& options() const { return options_; }
  absl::Duration TimeoutOf(const RequestState& request) const;

  absl::StatusOr<Response> Run(const RequestState& request);
  absl::StatusOr<OutputPlan> Plan(const RequestState& request);
  absl::Status Unary(const std::string& method, const google::protobuf::MessageLite& request,
                     google::protobuf::MessageLite& reply, Repeat repeat, absl::Time deadline);

  // For a Stream, which sends its exchanges itself.
  absl::StatusOr<std::unique_ptr<Call>> OpenCall(absl::Time deadline);
  absl::StatusOr<std::unique_ptr<Exchange>> Prepare(const RequestState& request, Repeat repeat,
                                                    absl::Time deadline);
  // One attempt in a unary call. `lost` is as for Send.
  absl::Status SendUnary(const Pieces& request, v1::RunResponse& reply, absl::Time deadline,
                         bool& lost);
  // Drops the connection and all that was learned on it: the next server may be another.
  void Disconnect();

 private:
  struct Access {
    bool read = false;
    bool write = false;
  };

  absl::StatusOr<v1::RunRequest> Settle(const RequestState& request) const;
  // One attempt. `lost` says whether it failed because a connection that had worked was lost.
  absl::Status Send(const Pieces& request, v1::RunResponse& reply, absl::Time deadline, bool& lost);
  // For a request that changes nothing, and so is sent again if the connection is lost.
  absl::StatusOr<v1::RunResponse> Ask(const std::string& request, absl::Time deadline);
  std::unique_ptr<Call> TakeIdleCall();
  void DropClosedCalls();

  absl::StatusOr<Access> SharedMemoryAccess(absl::Time deadline);
  absl::StatusOr<Access> ProbeAccess(absl::Time deadline);
  absl::StatusOr<OutputPlan> FetchPlan(const std::string& question, absl::Time deadline);
  absl::StatusOr<std::shared_ptr<const OutputPlan>> CachedPlan(const RequestState& request,
                                                               absl::Time deadline);
  void ForgetServer();

  const ClientOptions options_;
  Connection connection_;
  const std::shared_ptr<StagingPool> pool_;

  std::mutex mutex_;
  std::vector<std::unique_ptr<Call>> idle_calls_;
  std::optional<Access> access_;
  std::map<std::string, std::shared_ptr<const OutputPlan>> plans_;  // by plan_only request
};

}  // namespace tensormill::client::internal
