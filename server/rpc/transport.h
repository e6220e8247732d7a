// Serves raw methods from one completion queue. The thread that reads a request may also run it and
// write its reply, while another takes over the polling.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "grpcpp/completion_queue.h"
#include "server/engine/gate.h"
#include "server/rpc/guard.h"
#include "server/rpc/pollers.h"
#include "server/rpc/raw_method.h"

namespace tensormill::rpc {

class Call;

// A caller that takes longer over one message is the first to go when memory is short.
inline constexpr std::chrono::seconds kStalled(3);

class Transport {
 public:
  // Hears of each call that ends before any message of it reaches a handler.
  using OnRefusal = std::function<void(const absl::Status&, Clock::time_point arrival)>;

  // The gRPC server must be shut down before this is destroyed.
  Transport(std::unique_ptr<grpc::ServerCompletionQueue> queue, Gate& gate, const Guard& guard,
            int max_streams, OnRefusal on_refusal);

  // The gRPC server has started. `methods` outlive this.
  void Serve(std::span<const RawMethod> methods);
  void StartThreads(int count);
  // To be called about ten times a second after that.
  void Tick() { pollers_->Tick(); }

  size_t call_count();
  void ForEachCall(const std::function<void(Call&)>& visit);
  // Cancels the calls whose caller has long left a reply unread, and says how many.
  int CancelStalled();

  // Refuses new calls, ends each stream once it has answered what it has read, and waits for every
  // call to end. False if `patience` ran out first.
  bool Drain(Clock::duration patience);

 private:
  friend class Call;
  using Calls = std::list<std::weak_ptr<Call>>;

  void AwaitCall(const RawMethod& method);
  absl::StatusOr<Calls::iterator> Enrol(const std::shared_ptr<Call>& call, bool streaming);
  void Withdraw(Calls::iterator call, bool streaming);

  const std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  Gate& gate_;
  const Guard& guard_;
  const int max_streams_;
  const OnRefusal on_refusal_;
  std::mutex mutex_;
  std::condition_variable emptied_;
  Calls calls_;            // guarded by mutex_
  int streams_ = 0;        // guarded by mutex_
  bool draining_ = false;  // guarded by mutex_
  std::optional<Pollers> pollers_;
};

}  // namespace tensormill::rpc
