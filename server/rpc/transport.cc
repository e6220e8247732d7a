#include "server/rpc/transport.h"

#include "absl/strings/str_cat.h"
#include "server/rpc/call.h"

namespace tensormill::rpc {

Transport::Transport(std::unique_ptr<grpc::ServerCompletionQueue> queue, Gate& gate,
                     const Guard& guard, int max_streams, OnRefusal on_refusal)
    : queue_(std::move(queue)),
      gate_(gate),
      guard_(guard),
      max_streams_(max_streams),
      on_refusal_(std::move(on_refusal)) {}

void Transport::Serve(std::span<const RawMethod> methods) {
  // gRPC keeps further callers waiting, unread, until one of these has been replaced.
  constexpr int kAwaitedCalls = 4;
  for (const RawMethod& method : methods) {
    for (int i = 0; i < kAwaitedCalls; ++i) AwaitCall(method);
  }
}

void Transport::StartThreads(int count) { pollers_.emplace(*queue_, Call::Complete, count); }

int Transport::CancelStalled() {
  const Clock::time_point long_ago = Clock::now() - kStalled;
  int count = 0;
  ForEachCall([&](Call& call) { count += call.CancelIfWritingSince(long_ago) ? 1 : 0; });
  return count;
}

size_t Transport::call_count() {
  const std::lock_guard lock(mutex_);
  return calls_.size();
}

// Visits outside the lock, since the last reference to a call withdraws it.
void Transport::ForEachCall(const std::function<void(Call&)>& visit) {
  std::unique_lock lock(mutex_);
  const Calls open = calls_;
  lock.unlock();
  for (const std::weak_ptr<Call>& weak : open) {
    if (const std::shared_ptr<Call> call = weak.lock()) visit(*call);
  }
}

bool Transport::Drain(Clock::duration patience) {
  std::unique_lock lock(mutex_);
  draining_ = true;
  lock.unlock();
  ForEachCall(&Call::Drain);
  lock.lock();
  return emptied_.wait_for(lock, patience, [this] { return calls_.empty(); });
}

void Transport::AwaitCall(const RawMethod& method) {
  (method.streaming ? MakeStreamCall(*this, method) : MakeUnaryCall(*this, method))->Await();
}

absl::StatusOr<Transport::Calls::iterator> Transport::Enrol(const std::shared_ptr<Call>& call,
                                                            bool streaming) {
  const std::lock_guard lock(mutex_);
  if (draining_) return absl::UnavailableError("the server is stopping");
  if (streaming && streams_ >= max_streams_) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the server has ", max_streams_, " streams open, which is its --max-streams"));
  }
  streams_ += streaming ? 1 : 0;
  return calls_.insert(calls_.end(), call);
}

void Transport::Withdraw(Calls::iterator call, bool streaming) {
  const std::lock_guard lock(mutex_);
  streams_ -= streaming ? 1 : 0;
  calls_.erase(call);
  if (calls_.empty()) emptied_.notify_all();
}

}  // namespace tensormill::rpc
