#include "server/rpc/call.h"

#include <utility>

#include "kernels/core/status_macros.h"

namespace tensormill::rpc {

Call::~Call() {
  if (enrolment_) transport_.Withdraw(*enrolment_, method_.streaming);
}

void Call::Await() {
  context_.AsyncNotifyWhenDone(Tag(kDone));
  method_.await_call(&context_, &stream_, transport_.queue_.get(), Tag(kStarted));
}

void* Call::Tag(Event event) {
  if (event == kWritten || event == kFinished) writing_since_ = Clock::now();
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
      if (call->reading_since_.exchange(kNever) == kShed) return call->message_.Clear();
      return call->OnRead(ok);
    case kWritten:
      call->writing_since_ = kNever;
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
  connection_ = Connection(context_);
  peer_ = connection_.ReadPeer();
  patience_.deadline = DeadlineOf(context_);
  const absl::Status status = [&] {
    TM_RETURN_IF_ERROR(transport_.guard_.Check(context_));
    TM_ASSIGN_OR_RETURN(enrolment_, transport_.Enrol(shared_from_this(), method_.streaming));
    return absl::OkStatus();
  }();
  if (status.ok()) return OnStarted();
  ReportRefusal(status, Clock::now());
  Call::Fail(status);
}

void Call::Read(bool expects_large) {
  void* const tag = Tag(kRead);
  expects_large_ = expects_large;
  flooded_ = false;
  reading_since_ = Clock::now();
  stream_.Read(&message_, tag);
}

std::optional<Clock::time_point> Call::reading_since() const {
  const Clock::time_point since = reading_since_;
  if (since == kNever || since == kShed) return std::nullopt;
  return since;
}

bool Call::WasFlooded() {
  constexpr int64_t kFloodBytes = 32 << 10;
  if (!flooded_ && connection_.UnreadBytes() >= kFloodBytes) flooded_ = true;
  return flooded_;
}

void Call::Shed(const absl::Status& status) {
  std::optional<Clock::time_point> since = reading_since();
  if (since && reading_since_.compare_exchange_strong(*since, kShed)) OnShed(status);
}

bool Call::CancelIfWritingSince(Clock::time_point then) {
  if (writing_since_.load() > then || cancelled_.exchange(true)) return false;
  context_.TryCancel();
  return true;
}

void Call::Fail(const absl::Status& status) { stream_.Finish(ToGrpc(status), Tag(kFinished)); }

void Call::Handle(Exchange& exchange) const {
  if (exchange.message.Length() >= kLargeMessageBytes) Pollers::HandOver();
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
