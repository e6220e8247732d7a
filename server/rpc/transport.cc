#include "server/rpc/transport.h"

#include "server/rpc/call.h"

namespace tensormill::rpc {

Transport::~Transport() {
  queue_->Shutdown();
  if (threads_.empty()) StartThreads(1);  // the queue must be emptied
  threads_.clear();
}

void Transport::Serve(std::span<const RawMethod> methods) {
  // gRPC keeps further callers waiting, unread, until one of these has been replaced.
  constexpr int kAwaitedCalls = 4;
  for (const RawMethod& method : methods) {
    for (int i = 0; i < kAwaitedCalls; ++i) AwaitCall(method);
  }
}

void Transport::StartThreads(int count) {
  for (int i = 0; i < count; ++i) {
    threads_.emplace_back([this] {
      void* tag = nullptr;
      bool ok = false;
      while (queue_->Next(&tag, &ok)) Call::Complete(tag, ok);
    });
  }
}

void Transport::Drain(Clock::time_point deadline) {
  std::unique_lock lock(mutex_);
  draining_ = true;
  const Calls open = calls_;
  lock.unlock();
  for (const std::weak_ptr<Call>& weak : open) {
    if (const std::shared_ptr<Call> call = weak.lock()) call->Drain();
  }
  lock.lock();
  emptied_.wait_until(lock, deadline, [this] { return calls_.empty(); });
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
