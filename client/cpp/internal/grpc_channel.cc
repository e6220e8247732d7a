#include "client/cpp/internal/grpc_channel.h"

#include <google/protobuf/message_lite.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/support/proto_buffer_reader.h>
#include <pthread.h>

#include <deque>
#include <thread>
#include <tuple>
#include <utility>

#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "access/credentials.h"
#include "client/cpp/internal/deadline.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"

namespace tensormill::client::internal {
namespace {

// gRPC reads a socket only while some thread polls, and handles one event for each poll. After a
// pause it takes a few of them to learn that the server has closed the connection. They prove
// nothing: while another thread of the process is gRPC's poller, they return without looking.
constexpr int kCatchUpPolls = 16;
constexpr absl::Duration kPause = absl::Milliseconds(1);
constexpr absl::Duration kCancelTime = absl::Milliseconds(100);

std::atomic<bool> grpc_is_inherited = false;

// A write that may be abandoned at a deadline must not point into the caller's memory.
grpc::ByteBuffer ToBuffer(const Pieces& pieces, absl::Time deadline) {
  std::vector<grpc::Slice> slices;
  slices.reserve(pieces.size());
  for (const std::string_view piece : pieces) {
    if (piece.size() >= kMinBorrowedBytes && deadline == absl::InfiniteFuture()) {
      slices.emplace_back(piece.data(), piece.size(), grpc::Slice::STATIC_SLICE);
    } else {
      slices.emplace_back(piece.data(), piece.size());
    }
  }
  return {slices.data(), slices.size()};
}

absl::Status Parse(grpc::ByteBuffer& buffer, google::protobuf::MessageLite& message) {
  grpc::ProtoBufferReader reader(&buffer);
  if (reader.status().ok() && message.ParseFromZeroCopyStream(&reader)) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("the reply is not a ", message.GetTypeName()));
}

absl::Status ToStatus(const grpc::Status& status, const std::string& address) {
  const std::string message = status.error_message();
  if (status.error_code() != grpc::UNAVAILABLE) {
    return {static_cast<absl::StatusCode>(status.error_code()), message};
  }
  absl::string_view cause = message;
  if (!absl::ConsumePrefix(&cause, "failed to connect to all addresses; last error: ")) {
    return absl::UnavailableError(absl::StrCat(address, ": ", message));
  }
  cause = absl::StripPrefix(absl::StripPrefix(cause, "UNKNOWN: "), address + ": ");
  return NoServer(address, cause);
}

// A completion queue that is drained before it is destroyed, as gRPC demands.
struct Queue : grpc::CompletionQueue {
  ~Queue() override {
    Shutdown();
    void* tag = nullptr;
    bool ok = false;
    while (Next(&tag, &ok)) {
    }
  }

  // The tag of the next operation to finish, or null at the deadline.
  void* Wait(absl::Time deadline, bool& ok) {
    void* tag = nullptr;
    return AsyncNext(&tag, &ok, absl::ToChronoTime(deadline)) == GOT_EVENT ? tag : nullptr;
  }
  void* Poll(bool& ok) { return Wait(absl::UnixEpoch(), ok); }
};

// What gRPC uses until a call's operations have finished.
struct CallState {
  Queue queue;
  grpc::ClientContext context;
  grpc::ByteBuffer incoming;
  grpc::Status status;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream;
  std::unique_ptr<grpc::GenericClientAsyncResponseReader> unary;
};

absl::StatusOr<std::unique_ptr<CallState>> NewCall(const std::string& token) {
  auto state = std::make_unique<CallState>();
  if (token.empty()) return state;
  TM_ASSIGN_OR_RETURN(const std::string clean, access::CleanToken(token));
  state->context.AddMetadata("authorization", "Bearer " + clean);
  return state;
}

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> Credentials(
    const ClientOptions& options) {
  if (!options.tls) return grpc::InsecureChannelCredentials();
  if (options.address.starts_with("unix:")) {
    return Invalid("address is ", Quoted(options.address), ", expected HOST:PORT with TLS");
  }
  TM_ASSIGN_OR_RETURN(const access::Tls tls,
                      access::ReadTls({options.tls->ca, options.tls->cert, options.tls->key}));
  return grpc::SslCredentials({tls.ca, tls.key, tls.cert});
}

// Cancels a call that has `pending` operations under way. gRPC finishes a cancelled write only once
// the socket has taken what it was given, so if the server has frozen, a thread waits in our place.
void Abandon(std::unique_ptr<CallState> state, int pending) {
  const auto drain = [](CallState& call, int count, absl::Time deadline) {
    bool ok = false;
    while (count > 0 && call.queue.Wait(deadline, ok) != nullptr) --count;
    return count;
  };
  state->context.TryCancel();
  pending = drain(*state, pending, absl::Now() + kCancelTime);
  if (pending == 0) return;
  std::thread([drain, pending, held = std::move(state)] {
    drain(*held, pending, absl::InfiniteFuture());
  }).detach();
}

class PolledStream final : public GrpcStream {
 public:
  PolledStream(std::shared_ptr<grpc::Channel> channel, const std::string& method,
               std::string address, std::unique_ptr<CallState> state, uint64_t generation)
      : GrpcStream(generation), address_(std::move(address)), state_(std::move(state)) {
    state_->stream =
        grpc::GenericStub(std::move(channel)).PrepareCall(&state_->context, method, &state_->queue);
  }

  ~PolledStream() override {
    if (grpc_is_inherited) {
      std::ignore = state_.release();
    } else {
      Cancel(absl::CancelledError());
    }
  }

  absl::Status Start(absl::Time deadline) {
    state_->stream->StartCall(&writing_);
    return AwaitWrite(deadline);
  }

  absl::Status Write(const Pieces& message, absl::Time deadline) override {
    if (read_failed_) Finish();
    TM_RETURN_IF_ERROR(end_);
    state_->stream->Write(ToBuffer(message, deadline), &writing_);
    return AwaitWrite(deadline);
  }

  absl::Status Read(google::protobuf::MessageLite& reply, absl::Time deadline) override {
    while (replies_.empty() && end_.ok()) {
      if (read_failed_) {
        Finish();
      } else {
        Advance(deadline);
      }
    }
    if (replies_.empty()) return end_;
    absl::Status parsed = Parse(replies_.front(), reply);
    replies_.pop_front();
    last_poll_ = absl::Now();
    return parsed;
  }

  bool IsOpen() override {
    const int polls = absl::Now() - last_poll_ < kPause ? 1 : kCatchUpPolls;
    for (int i = 0; i < polls && end_.ok() && !read_failed_; ++i) {
      Listen();
      bool ok = false;
      const void* tag = state_->queue.Poll(ok);
      Record(tag, ok);
    }
    last_poll_ = absl::Now();
    return end_.ok() && !read_failed_;
  }

 private:
  void Listen() {
    if (reading_ || read_failed_) return;
    reading_ = true;
    state_->stream->Read(&state_->incoming, &reading_);
  }

  void Record(const void* tag, bool ok) {
    if (tag == &writing_) {
      writing_ = false;
      write_failed_ = !ok;
    } else if (tag == &reading_) {
      reading_ = false;
      read_failed_ = !ok;
      if (ok) replies_.emplace_back().Swap(&state_->incoming);
    }
  }

  // Waits for one operation to finish.
  void Advance(absl::Time deadline) {
    Listen();
    bool ok = false;
    const void* tag = state_->queue.Wait(deadline, ok);
    Record(tag, ok);
    if (tag == nullptr) Cancel(TooLate(address_));
  }

  absl::Status AwaitWrite(absl::Time deadline) {
    writing_ = true;
    while (writing_) Advance(deadline);
    if (!write_failed_) return end_;
    // The reason comes after the replies that are still on their way.
    while (!read_failed_ && end_.ok()) Advance(deadline);
    Finish();
    return end_;
  }

  void Cancel(absl::Status reason) {
    if (!end_.ok()) return;
    const int pending = int{std::exchange(reading_, false)} + int{std::exchange(writing_, false)};
    Abandon(std::move(state_), pending);
    end_ = std::move(reason);
  }

  // Collects the status of a call that the server has ended.
  void Finish() {
    if (!end_.ok()) return;
    bool ok = false;
    while (reading_ || writing_) {
      const void* tag = state_->queue.Wait(absl::InfiniteFuture(), ok);
      Record(tag, ok);
    }
    grpc::Status status;
    state_->stream->Finish(&status, &status);
    state_->queue.Wait(absl::InfiniteFuture(), ok);
    if (status.ok() || status.error_code() == grpc::CANCELLED) {
      status = {grpc::UNAVAILABLE, "the server closed the stream"};
    }
    end_ = ToStatus(status, address_);
  }

  const std::string address_;
  std::unique_ptr<CallState> state_;  // null once cancelled
  std::deque<grpc::ByteBuffer> replies_;
  // Whether an operation is under way. Their addresses are the operations' tags.
  bool reading_ = false;
  bool writing_ = false;
  bool read_failed_ = false;
  bool write_failed_ = false;
  absl::Status end_;  // OK until the call has ended
  absl::Time last_poll_ = absl::Now();
};

}  // namespace

absl::Status ClaimGrpc() {
  if (grpc_is_inherited) {
    return absl::FailedPreconditionError(
        "this process was forked from one that had called a server by gRPC, which does not survive "
        "that: "
        "fork before the first call, or exec after the fork");
  }
  static const int error = pthread_atfork(nullptr, nullptr, [] { grpc_is_inherited = true; });
  return error == 0 ? absl::OkStatus() : absl::ErrnoToStatus(error, "pthread_atfork");
}

absl::Status GrpcChannel::Unary(const std::string& method, const Pieces& message,
                                google::protobuf::MessageLite& reply, absl::Time deadline) {
  TM_ASSIGN_OR_RETURN(auto channel, Channel());
  grpc::GenericStub stub(std::move(channel));
  TM_ASSIGN_OR_RETURN(auto state, NewCall(options_.token));
  bool ok = false;
  for (int i = 0; i < kCatchUpPolls; ++i) state->queue.Poll(ok);

  state->context.set_deadline(absl::ToChronoTime(deadline));
  state->unary =
      stub.PrepareUnaryCall(&state->context, method, ToBuffer(message, deadline), &state->queue);
  state->unary->StartCall();
  state->unary->Finish(&state->incoming, &state->status, state.get());
  if (state->queue.Wait(deadline, ok) == nullptr) {
    Abandon(std::move(state), 1);
    return Note(TooLate(options_.address));
  }
  TM_RETURN_IF_ERROR(Note(ToStatus(state->status, options_.address)));
  return Parse(state->incoming, reply);
}

absl::StatusOr<std::unique_ptr<GrpcStream>> GrpcChannel::Open(const std::string& method,
                                                              absl::Time deadline) {
  const uint64_t generation = generation_;
  TM_ASSIGN_OR_RETURN(auto channel, Channel());
  TM_ASSIGN_OR_RETURN(auto state, NewCall(options_.token));
  auto call = std::make_unique<PolledStream>(std::move(channel), method, options_.address,
                                             std::move(state), generation);
  TM_RETURN_IF_ERROR(Note(call->Start(deadline)));
  return call;
}

void GrpcChannel::Reset() {
  const MutexLock lock(mutex_);
  channel_ = nullptr;
  established_ = false;
  ++generation_;
}

absl::Status GrpcChannel::Note(absl::Status status) {
  if (absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status)) {
    Reset();
  } else {
    established_ = true;
  }
  return status;
}

absl::StatusOr<std::shared_ptr<grpc::Channel>> GrpcChannel::Channel() {
  const MutexLock lock(mutex_);
  if (channel_ != nullptr) return channel_;
  // gRPC would take the first for a host with port 443, and the second for one called "http".
  if (options_.address.find(':') == std::string::npos || options_.address.starts_with("http://") ||
      options_.address.starts_with("https://")) {
    return Invalid("address is ", Quoted(options_.address), ", expected HOST:PORT or unix:PATH");
  }
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  // gRPC's retries would keep pointers into the caller's tensors after a write has returned.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  // The process-wide pool would hand a new channel the old one's back-off.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // Despite its name, this is how long one attempt to connect may take.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS,
                   static_cast<int>(absl::ToInt64Milliseconds(kConnectTimeout)));
  // $http_proxy is for the internet, and gRPC would apply it even to 127.0.0.1.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  if (options_.balance) arguments.SetLoadBalancingPolicyName("round_robin");
  TM_ASSIGN_OR_RETURN(const auto credentials, Credentials(options_));
  channel_ = grpc::CreateCustomChannel(options_.address, credentials, arguments);
  return channel_;
}

}  // namespace tensormill::client::internal
