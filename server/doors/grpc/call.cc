#include "server/doors/grpc/call.h"

#include <utility>

#include "grpcpp/support/proto_buffer_reader.h"
#include "kernels/core/status_macros.h"
#include "server/doors/grpc/compression.h"
#include "server/doors/grpc/context.h"

namespace tensormill::grpc_door {

void Call::Await() {
  context_.AsyncNotifyWhenDone(Tag(kDone));
  method_.await_call(&context_, &stream_, &transport_.queue(), Tag(kStarted));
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
      if (ok) call->InflateMessage();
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
  deadline_.time = DeadlineOf(context_);
  const auto& metadata = context_.client_metadata();
  if (const auto found = metadata.find("traceparent"); found != metadata.end())
    traceparent_ = {found->second.data(), found->second.size()};
  const absl::Status status = [&] {
    TM_RETURN_IF_ERROR(Authenticate(service(), context_));
    TM_ASSIGN_OR_RETURN(registration_, admission().Register(shared_from_this(), method_.streaming));
    return absl::OkStatus();
  }();
  if (status.ok()) return OnStarted();
  RecordRefusal(status, Clock::now());
  Finish(status);
}

void Call::StartRead(bool expects_large) {
  void* const tag = Tag(kRead);
  expects_large_ = expects_large;
  flooded_ = false;
  reading_since_ = Clock::now();
  stream_.Read(&message_, tag);
}

std::optional<Caller::Read> Call::PendingRead() {
  constexpr int64_t kFloodBytes = 32 << 10;
  const Clock::time_point since = reading_since_;
  if (since == kNever || since == kShed) return std::nullopt;
  if (!expects_large_ && !flooded_ && connection_.UnreadBytes() >= kFloodBytes) flooded_ = true;
  return Read{since, expects_large_, flooded_};
}

void Call::Shed(const absl::Status& status) {
  Clock::time_point since = reading_since_;
  if (since == kNever || since == kShed) return;
  if (reading_since_.compare_exchange_strong(since, kShed)) OnShed(status);
}

bool Call::CancelIfWritingSince(Clock::time_point then) {
  if (writing_since_.load() > then || cancelled_.exchange(true)) return false;
  context_.TryCancel();
  return true;
}

void Call::Finish(const absl::Status& status) { stream_.Finish(ToGrpc(status), Tag(kFinished)); }

void Call::InflateMessage() {
  if (!IsCompressed(message_)) return;
  Pollers::HandOver();  // however small it is now, it may take long
  unreadable_ =
      Inflate(message_, admission().options().max_message_bytes, service().engine().stores().pool);
}

std::unique_ptr<service::Codec> Call::Decode() {
  if (message_bytes() >= admission().options().large_message_bytes) Pollers::HandOver();
  grpc::ByteBuffer message;
  message.Swap(&message_);
  grpc::ProtoBufferReader reader(&message);
  std::unique_ptr<service::Codec> codec =
      method_.decode({reader, static_cast<int>(message.Length())}, peer_);
  if (!unreadable_.ok()) codec->request = std::exchange(unreadable_, absl::OkStatus());
  return codec;
}

service::Origin Call::OriginAt(Clock::time_point arrival, Clock::time_point read_start) const {
  return {peer_, deadline_, arrival, read_start, CallerThread::kReplaceable, "grpc", traceparent_};
}

void Call::Submit(std::unique_ptr<service::Codec> codec, Clock::time_point arrival,
                  Clock::time_point read_start, Engine::Accepted accepted,
                  service::Service::Respond respond) {
  const auto hand_over = [&](int64_t reply_bytes) {
    accepted(reply_bytes);
    Pollers::HandOver();
  };
  // The request holds the call, and so its deadline's flag.
  service().Submit(std::move(codec), OriginAt(arrival, read_start), hand_over,
                   [call = shared_from_this(), respond = std::move(respond)](
                       const absl::Status& status, service::WireWriter message) mutable {
                     respond(status, std::move(message));
                   });
}

}  // namespace tensormill::grpc_door
