#include "server/rpc/call.h"

#include <utility>

namespace tensormill::rpc {

Call::~Call() {
  if (enrolment_) transport_.Withdraw(*enrolment_);
}

void Call::Await() {
  context_.AsyncNotifyWhenDone(Tag(kDone));
  method_.await_call(&context_, &stream_, transport_.queue_.get(), Tag(kStarted));
}

void* Call::Tag(Event event) {
  pending_[event] = {shared_from_this(), event};
  return &pending_[event];
}

void Call::Complete(void* tag, bool ok) {
  const auto [call, event] = std::move(*static_cast<Pending*>(tag));
  switch (event) {
    case kStarted:
      // A call that never starts is never reported done.
      return ok ? call->Start() : call->pending_[kDone].call.reset();
    case kRead:
      return call->OnRead(ok);
    case kWritten:
      return call->OnWritten(ok);
    case kDone:
      if (!call->context_.IsCancelled()) return;
      call->cancelled_ = true;
      return call->OnCancelled();
    default:
      return;
  }
}

void Call::Start() {
  transport_.AwaitCall(method_);
  peer_ = PeerOf(context_);
  patience_.deadline = DeadlineOf(context_);
  enrolment_ = transport_.Enrol(shared_from_this());
  if (!enrolment_) return Call::Fail(absl::UnavailableError("the server is stopping"));
  OnStarted();
}

void Call::Fail(const absl::Status& status) { stream_.Finish(ToGrpc(status), Tag(kFinished)); }

void Call::Handle(Exchange& exchange) const {
  constexpr size_t kSlowToDecodeBytes = 256 << 10;
  if (exchange.message.Length() > kSlowToDecodeBytes) Pollers::HandOver();
  method_.handle(exchange);
}

Exchange Call::MakeExchange(Clock::time_point arrival, Clock::time_point admission) {
  Exchange exchange{
      .replier = shared_from_this(),
      .on_stream = method_.streaming,
      .peer = peer_,
      .patience = patience_,
      .arrival = arrival,
      .admission = admission,
  };
  exchange.message.Swap(&message_);
  return exchange;
}

}  // namespace tensormill::rpc
