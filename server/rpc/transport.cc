#include "server/rpc/transport.h"

#include "server/rpc/call.h"

namespace tensormill::rpc {

Transport::Transport(std::unique_ptr<grpc::ServerCompletionQueue> queue, Gate& gate,
                     OnRefusal on_refusal)
    : queue_(std::move(queue)), gate_(gate), on_refusal_(std::move(on_refusal)) {}

void Transport::Serve(std::span<const RawMethod> methods) {
  // gRPC keeps further callers waiting, unread, until one of these has been replaced.
  constexpr int kAwaitedCalls = 4;
  for (const RawMethod& method : methods) {
    for (int i = 0; i < kAwaitedCalls; ++i) AwaitCall(method);
  }
}

void Transport::StartThreads(int count) { pollers_.emplace(*queue_, Call::Complete, count); }

bool Transport::Drain(Clock::duration patience) {
  std::unique_lock lock(mutex_);
  draining_ = true;
  const Calls open = calls_;
  lock.unlock();
  for (const std::weak_ptr<Call>& weak : open) {
    if (const std::shared_ptr<Call> call = weak.lock()) call->Drain();
  }
  lock.lock();
  return emptied_.wait_for(lock, patience, [this] { return calls_.empty(); });
}

void Transport::AwaitCall(const RawMethod& method) {
  (method.streaming ? MakeStreamCall(*this, method) : MakeUnaryCall(*this, method))->Await();
}

std::optional<Transport::Calls::iterator> Transport::Enrol(const std::shared_ptr<Call>& call) {
  const std::lock_guard lock(mutex_);
  if (draining_) return std::nullopt;
  return calls_.insert(calls_.end(), call);
}

void Transport::Withdraw(Calls::iterator call) {
  const std::lock_guard lock(mutex_);
  calls_.erase(call);
  if (calls_.empty()) emptied_.notify_all();
}

}  // namespace tensormill::rpc
