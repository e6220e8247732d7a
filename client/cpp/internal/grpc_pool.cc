#include "client/cpp/internal/grpc_pool.h"

#include <limits>
#include <utility>

#include "client/cpp/internal/deadline.h"
#include "grpc/health/v1/health.pb.h"
#include "kernels/core/status_macros.h"

namespace tensormill::client::internal {
namespace {

constexpr const char* kRunStream = "/tensormill.v1.TensorService/RunStream";
constexpr size_t kMaxIdleStreams = 16;

}  // namespace

// gRPC learns of a closed connection in its own time, and of a host that has rebooted only by
// sending to it. On a Unix socket the dispatcher watches the file. Elsewhere it takes a question.
absl::Status GrpcPool::Begin(bool has_one_attempt, absl::Time deadline) {
  TM_RETURN_IF_ERROR(ClaimGrpc());
  if (!has_one_attempt) return absl::OkStatus();
  const absl::Duration silence = absl::Now() - absl::FromUnixNanos(last_reply_nanoseconds_);
  // With `balance`, the question would go to another host than the call.
  if (!options_.address.starts_with("unix:") && !options_.balance && channel_.established() &&
      silence >= kShortestRestart) {
    grpc::health::v1::HealthCheckResponse reply;
    absl::Status status = channel_.Unary(kHealthCheck, {}, reply, deadline);
    if (absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status)) Reset();
    if (absl::IsDeadlineExceeded(status)) return status;
  }
  if (std::unique_ptr<GrpcStream> stream = TakeIdle()) {
    stream->IsOpen() ? KeepIdle(std::move(stream)) : Reset();
  }
  return absl::OkStatus();
}

Outcome GrpcPool::Run(const Message& request, v1::RunResponse& reply, absl::Time deadline) {
  if (request.bytes() > std::numeric_limits<int32_t>::max()) {
    return {absl::ResourceExhaustedError(
                absl::StrCat("the request has ", request.bytes(),
                             " bytes inline, expected under 2 GiB; more needs shared memory")),
            Outcome::Fate::kUnsent};
  }
  if (!options_.reuse_streams || NeedsUnaryCall(request)) {
    return Unary(kRun, request.pieces(), reply, deadline);
  }
  std::unique_ptr<GrpcStream> stream = TakeIdle();
  if (stream == nullptr) {
    absl::StatusOr<std::unique_ptr<GrpcStream>> opened = OpenStream(deadline);
    if (!opened.ok()) return {opened.status(), Outcome::Fate::kUnsent};
    stream = *std::move(opened);
  }
  absl::Status status = stream->Write(request.pieces(), deadline);
  if (status.ok()) status = stream->Read(reply, deadline);
  if (!status.ok()) {
    Reset();
    return {status, Outcome::Fate::kUnknown};
  }
  last_reply_nanoseconds_ = absl::GetCurrentTimeNanos();
  // A connection that the server wants to end lasts as long as its streams.
  if (absl::Now() - stream->opened() < absl::Seconds(10)) KeepIdle(std::move(stream));
  return {StatusOf(reply)};
}

Outcome GrpcPool::Unary(const std::string& method, const Pieces& request,
                        google::protobuf::MessageLite& reply, absl::Time deadline) {
  const bool established = channel_.established();
  absl::Status status = channel_.Unary(method, request, reply, deadline);
  if (status.ok()) last_reply_nanoseconds_ = absl::GetCurrentTimeNanos();
  if (!absl::IsUnavailable(status)) return {status};
  Reset();
  // A connection that has never worked is not worth a second try.
  return {status, established ? Outcome::Fate::kUnknown : Outcome::Fate::kAnswered};
}

absl::Status GrpcPool::Renew(std::unique_ptr<GrpcStream>& stream, absl::Time deadline) {
  TM_RETURN_IF_ERROR(Begin(/*has_one_attempt=*/true, deadline));
  if (stream != nullptr && stream->generation() == channel_.generation()) {
    if (stream->IsOpen()) return absl::OkStatus();
    Reset();
  }
  stream = nullptr;
  TM_ASSIGN_OR_RETURN(stream, OpenStream(deadline));
  return absl::OkStatus();
}

void GrpcPool::Reset() {
  channel_.Reset();
  while (TakeIdle() != nullptr) {
  }
}

absl::StatusOr<std::unique_ptr<GrpcStream>> GrpcPool::OpenStream(absl::Time deadline) {
  // Nothing has been sent yet, so any request may try a new connection.
  const bool may_repeat = channel_.established();
  absl::StatusOr<std::unique_ptr<GrpcStream>> stream = channel_.Open(kRunStream, deadline);
  if (!absl::IsUnavailable(stream.status())) return stream;
  Reset();
  return may_repeat ? channel_.Open(kRunStream, deadline) : std::move(stream);
}

std::unique_ptr<GrpcStream> GrpcPool::TakeIdle() {
  const MutexLock lock(mutex_);
  while (!idle_.empty()) {
    std::unique_ptr<GrpcStream> stream = std::move(idle_.back());
    idle_.pop_back();
    if (stream->generation() == channel_.generation()) return stream;
  }
  return nullptr;
}

void GrpcPool::KeepIdle(std::unique_ptr<GrpcStream> stream) {
  const MutexLock lock(mutex_);
  if (idle_.size() < kMaxIdleStreams) idle_.push_back(std::move(stream));
}

}  // namespace tensormill::client::internal
