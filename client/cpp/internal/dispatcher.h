// What a client's calls share: the choice of protocol, the rules for another attempt, and what is
// known of the server.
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
#include "client/cpp/internal/direct_pool.h"
#include "client/cpp/internal/fork.h"
#include "client/cpp/internal/grpc_pool.h"
#include "kernels/core/mutex.h"

namespace tensormill::client::internal {

// A call other than running a request, as each protocol names it.
struct Method {
  const char* path;
  direct::Kind kind;
  bool writes = false;
};

// Thread-safe.
class Dispatcher : public std::enable_shared_from_this<Dispatcher> {
 public:
  static std::shared_ptr<Dispatcher> Create(const ClientOptions& options);
  // This one, or in a child of fork() one that stands in for it. A child must not touch its
  // parent's connections, nor locks that threads which it lacks may hold.
  Dispatcher& OfThisProcess();

  const ClientOptions& options() const { return options_; }
  bool inherited() const { return origin_.inherited(); }

  absl::StatusOr<Response> Run(const RequestState& request);
  absl::StatusOr<std::vector<PlannedOutput>> Plan(const RequestState& request);
  absl::Status Ask(const Method& method, const std::string& request,
                   google::protobuf::MessageLite& reply, absl::Time deadline);

  // For the networks that the server last listed. Null until it is asked.
  const Memo<v1::GetServerInfoResponse>& last_info() const { return last_info_; }

  // The rest is also for a Stream, which sends its requests itself.
  DirectPool& direct() { return *direct_; }
  GrpcPool& grpc() { return grpc_; }
  // Fails if the request is not fit to send.
  absl::StatusOr<Settings> SettingsOf(const RequestState& request) const;
  // Drops the connections to a server that has since been replaced.
  void CheckSocketFile(bool may_write) TM_EXCLUDES(socket_file_mutex_);
  // The routes to a server that takes segments. `may_guess` is as in OpenRoutes.
  absl::StatusOr<OpenRoutes> SegmentRoutes(const RequestState& request, bool may_guess,
                                           absl::Time deadline);
  void ForgetForecast(const RequestState& request) { forecasts_.Erase(*PlanQuestion(request)); }

 private:
  explicit Dispatcher(const ClientOptions& options);

  Outcome Send(DirectPool::Offer offer, const RequestState& request, const Attempt& attempt,
               bool may_write, Reply& reply, absl::Time deadline);
  Outcome AskOnce(const Method& method, const std::string& request,
                  google::protobuf::MessageLite& reply, absl::Time deadline);
  // Takes note of an outcome over gRPC.
  Outcome AfterGrpc(Outcome outcome);
  // Sets the outputs of `plan`, its signature and whether it has a network, unless it fails.
  absl::Status FetchPlan(const std::string& question, absl::Time deadline, Forecast& plan);

  const Origin origin_;
  const ClientOptions options_;
  const std::shared_ptr<StagingPool> staging_ = std::make_shared<StagingPool>();
  const std::shared_ptr<DirectPool> direct_;
  GrpcPool grpc_;
  ForecastCache forecasts_;
  Memo<v1::GetServerInfoResponse> last_info_;

  std::atomic<int64_t> last_check_nanoseconds_ = 0;
  Mutex socket_file_mutex_;  // held until the connections to an earlier file are dropped
  std::optional<std::array<int64_t, 3>> socket_file_ TM_GUARDED_BY(socket_file_mutex_);

  std::once_flag stand_in_made_;
  std::shared_ptr<Dispatcher> stand_in_;
};

}  // namespace tensormill::client::internal
