#include "client/cpp/internal/dispatcher.h"

#include <fnmatch.h>

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "grpc/health/v1/health.pb.h"
#include "kernels/core/status_macros.h"

namespace tensormill::client::internal {
namespace {

constexpr size_t kMaxIdleStreams = 16;
// No server stops and starts again within this time.
constexpr absl::Duration kShortestRestart = absl::Milliseconds(5);

Dispatcher::Repeat RepeatOf(const v1::RunRequest& message) {
  // A segment that the caller names may be the memory of one of its inputs.
  if (std::ranges::any_of(message.outputs(), &v1::Output::has_shared_memory)) {
    return Dispatcher::Repeat::kNever;
  }
  // A named pipeline may write a resident tensor that the request does not show.
  const bool may_write = !message.pipeline().empty() ||
                         std::ranges::any_of(message.outputs(), &v1::Output::has_resident);
  return may_write ? Dispatcher::Repeat::kIfRefused : Dispatcher::Repeat::kIfLost;
}

bool HasDestination(const RequestState& request) {
  return std::ranges::any_of(request.outputs, [](const auto& bound) { return bound.has_value(); });
}

bool Matches(const google::protobuf::RepeatedPtrField<std::string>& globs, const Segment& segment) {
  return std::any_of(globs.begin(), globs.end(), [&](const std::string& glob) {
    return fnmatch(glob.c_str(), segment.name().c_str(), 0) == 0;
  });
}

// Failures of a preparing question that the request itself would only wait for again.
bool IsNoAnswer(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status);
}

ClientOptions WithAddress(const ClientOptions& given) {
  ClientOptions options = given;
  if (options.address.empty()) options.address = DefaultAddress();
  if (options.balance) options.reuse_streams = options.use_shared_memory = false;
  // gRPC would look a bare path up in DNS.
  if (options.address.find_first_of("/.") == 0) options.address.insert(0, "unix:");
  return options;
}

}  // namespace

absl::Time DeadlineAfter(absl::Duration timeout) {
  // The server keeps the timeout too, and its answer says more and leaves the stream open.
  constexpr absl::Duration kGrace = absl::Milliseconds(100);
  return absl::Now() + timeout + kGrace;
}

std::shared_ptr<Dispatcher> Dispatcher::Create(const ClientOptions& options) {
  return {new Dispatcher(options), [](Dispatcher* dispatcher) {
            if (!GrpcIsInherited()) delete dispatcher;
          }};
}

Dispatcher::Dispatcher(const ClientOptions& options)
    : options_(WithAddress(options)),
      channel_(options_),
      pool_(std::make_shared<StagingPool>(options_.shared_memory_mode)) {}

absl::Duration Dispatcher::TimeoutOf(const RequestState& request) const {
  const double given = request.message.timeout_seconds();
  return request.timeout.value_or(given != 0 ? absl::Seconds(given) : options_.timeout);
}

absl::StatusOr<Response> Dispatcher::Run(const RequestState& request) {
  const absl::Time deadline = DeadlineAfter(TimeoutOf(request));
  const Repeat repeat = RepeatOf(request.message);
  TM_RETURN_IF_ERROR(Begin(repeat, deadline));
  // A lost attempt would be the only one, or would cost its destinations their shared memory.
  if (repeat != Repeat::kIfLost || HasDestination(request)) DropClosedStreams();

  // Each cause for another attempt can arise only so often, so the loop ends.
  bool may_lose = repeat == Repeat::kIfLost;
  int guesses = repeat == Repeat::kNever ? 0 : 2;  // the plan that is known, and then a new one
  bool all_inline = false;
  while (true) {
    std::unique_ptr<Attempt> attempt;
    if (all_inline) {
      TM_ASSIGN_OR_RETURN(v1::RunRequest message, WithDefaults(request));
      TM_ASSIGN_OR_RETURN(attempt, Attempt::Prepare(request, std::move(message), {}));
    } else {
      TM_ASSIGN_OR_RETURN(attempt, Prepare(request, guesses > 0, deadline));
    }
    v1::RunResponse reply;
    bool lost = false;
    absl::Status status = attempt->needs_unary_call()
                              ? SendUnary(attempt->pieces(), reply, deadline, lost)
                              : Send(attempt->pieces(), reply, deadline, lost);
    attempt->Note(status, reply);
    if (status.ok()) return attempt->Finish(reply);

    if (lost && may_lose) {
      may_lose = false;
    } else if (absl::IsInvalidArgument(status) && attempt->guessed()) {
      // A resident tensor may have grown, so that an output no longer fits its segment.
      plans_.Erase(PlanQuestion(request.message, request.steps));
      --guesses;
    } else if ((absl::IsNotFound(status) || absl::IsPermissionDenied(status)) &&
               attempt->uses_shared_memory()) {
      // A segment may have been removed.
      ForgetServer();
      if (repeat == Repeat::kNever) return status;
      all_inline = true;
    } else {
      return status;
    }
  }
}

absl::StatusOr<std::vector<PlannedOutput>> Dispatcher::Plan(const RequestState& request) {
  const absl::Time deadline = DeadlineAfter(TimeoutOf(request));
  TM_RETURN_IF_ERROR(Begin(Repeat::kIfLost, deadline));
  TM_ASSIGN_OR_RETURN(v1::RunRequest message, WithDefaults(request));
  return FetchPlan(PlanQuestion(std::move(message), request.steps), deadline);
}

absl::Status Dispatcher::Unary(const std::string& method,
                               const google::protobuf::MessageLite& request,
                               google::protobuf::MessageLite& reply, Repeat repeat,
                               absl::Time deadline) {
  TM_RETURN_IF_ERROR(Begin(repeat, deadline));
  const std::string bytes = request.SerializeAsString();
  const bool may_repeat = repeat == Repeat::kIfLost && channel_.established();
  absl::Status status = channel_.Unary(method, {bytes}, reply, deadline);
  if (!absl::IsUnavailable(status)) return status;
  Disconnect();
  return may_repeat ? channel_.Unary(method, {bytes}, reply, deadline) : status;
}

// gRPC learns of a closed connection in its own time, and of a host that has rebooted only by
// sending to it. A call with one attempt cannot count on that, so the socket file tells, or else a
// question.
absl::Status Dispatcher::Begin(Repeat repeat, absl::Time deadline) {
  TM_RETURN_IF_ERROR(ClaimGrpc());
  if (const auto file = channel_.SocketFile()) {
    const std::lock_guard lock(socket_file_mutex_);
    if (std::exchange(socket_file_, file) != file) Disconnect();
    return absl::OkStatus();
  }
  const absl::Duration silence = absl::Now() - absl::FromUnixNanos(last_reply_nanoseconds_);
  // With `balance`, the question would go to another host than the call.
  if (repeat == Repeat::kIfLost || options_.balance || !channel_.established() ||
      silence < kShortestRestart) {
    return absl::OkStatus();
  }
  grpc::health::v1::HealthCheckResponse reply;
  absl::Status status = channel_.Unary(kHealthCheck, {}, reply, deadline);
  if (IsNoAnswer(status)) Disconnect();
  return absl::IsDeadlineExceeded(status) ? status : absl::OkStatus();
}

absl::Status Dispatcher::Renew(std::unique_ptr<GrpcStream>& call, absl::Time deadline) {
  TM_RETURN_IF_ERROR(Begin(Repeat::kNever, deadline));
  if (call != nullptr && call->generation() == channel_.generation()) {
    if (call->IsOpen()) return absl::OkStatus();
    Disconnect();
  }
  call = nullptr;
  TM_ASSIGN_OR_RETURN(call, OpenStream(deadline));
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<GrpcStream>> Dispatcher::OpenStream(absl::Time deadline) {
  // Nothing has been sent yet, so any request may try a new connection.
  const bool may_repeat = channel_.established();
  absl::StatusOr<std::unique_ptr<GrpcStream>> call = channel_.Open(kRunStream, deadline);
  if (!absl::IsUnavailable(call.status())) return call;
  Disconnect();
  return may_repeat ? channel_.Open(kRunStream, deadline) : std::move(call);
}

absl::StatusOr<std::unique_ptr<Attempt>> Dispatcher::Prepare(const RequestState& request,
                                                             bool may_guess, absl::Time deadline) {
  TM_ASSIGN_OR_RETURN(v1::RunRequest message, WithDefaults(request));
  OpenRoutes routes{.pool = pool_.get(), .may_guess = may_guess};
  if (options_.use_shared_memory) {
    const bool plan = (may_guess || !ReadsResident(message)) && MayReturnMuch(request);
    if (plan || WantsSharedMemory(request)) {
      TM_ASSIGN_OR_RETURN(const Access access, SharedMemoryAccess(deadline));
      routes.read = access.read;
      routes.write = access.write;
    }
    if (plan && routes.write) {
      TM_ASSIGN_OR_RETURN(routes.plan, CachedPlan(request, deadline));
    }
  }
  return Attempt::Prepare(request, std::move(message), routes);
}

void Dispatcher::Disconnect() {
  channel_.Reset();
  ForgetServer();
  while (TakeIdleStream() != nullptr) {
  }
}

absl::StatusOr<v1::RunRequest> Dispatcher::WithDefaults(const RequestState& request) const {
  for (size_t i = 0; i < request.inputs.size(); ++i) {
    const auto& input = request.inputs[i];
    if (input && !input->view.status().ok()) return At(input->view.status(), "inputs[", i, "]");
  }
  for (size_t i = 0; i < request.outputs.size(); ++i) {
    const auto& output = request.outputs[i];
    if (output && !output->view.status().ok()) return At(output->view.status(), "outputs[", i, "]");
  }
  const absl::Duration timeout = TimeoutOf(request);
  if (timeout <= absl::ZeroDuration()) {
    return absl::DeadlineExceededError(absl::StrCat("timeout is ", absl::FormatDuration(timeout)));
  }

  v1::RunRequest message = request.message;
  if (request.placement || message.placement() == v1::RunRequest::AUTO) {
    message.set_placement(ToWire(request.placement.value_or(options_.placement)));
  }
  message.set_timeout_seconds(timeout == absl::InfiniteDuration() ? 0
                                                                  : absl::ToDoubleSeconds(timeout));
  return message;
}

absl::Status Dispatcher::SendUnary(const Pieces& request, v1::RunResponse& reply,
                                   absl::Time deadline, bool& lost) {
  const bool established = channel_.established();
  absl::Status status = channel_.Unary(kRun, request, reply, deadline);
  lost = established && absl::IsUnavailable(status);
  if (lost) Disconnect();
  if (status.ok()) last_reply_nanoseconds_ = absl::GetCurrentTimeNanos();
  return status;
}

absl::Status Dispatcher::Send(const Pieces& request, v1::RunResponse& reply, absl::Time deadline,
                              bool& lost) {
  if (!options_.reuse_streams) return SendUnary(request, reply, deadline, lost);
  lost = false;
  std::unique_ptr<GrpcStream> call = TakeIdleStream();
  if (call == nullptr) {
    TM_ASSIGN_OR_RETURN(call, OpenStream(deadline));
  }
  absl::Status status = call->Write(request, deadline);
  if (status.ok()) status = call->Read(reply, deadline);
  if (!status.ok()) {
    lost = absl::IsUnavailable(status);
    Disconnect();
    return status;
  }
  last_reply_nanoseconds_ = absl::GetCurrentTimeNanos();
  const std::lock_guard lock(mutex_);
  // A connection that the server wants to end lasts as long as its streams.
  const bool is_young = absl::Now() - call->opened() < absl::Seconds(10);
  if (is_young && idle_streams_.size() < kMaxIdleStreams) idle_streams_.push_back(std::move(call));
  return StatusOf(reply);
}

absl::StatusOr<v1::RunResponse> Dispatcher::Ask(const std::string& request, absl::Time deadline) {
  v1::RunResponse reply;
  bool lost = false;
  absl::Status status = Send({request}, reply, deadline, lost);
  if (lost) status = Send({request}, reply, deadline, lost);
  TM_RETURN_IF_ERROR(status);
  return reply;
}

std::unique_ptr<GrpcStream> Dispatcher::TakeIdleStream() {
  const std::lock_guard lock(mutex_);
  while (!idle_streams_.empty()) {
    std::unique_ptr<GrpcStream> call = std::move(idle_streams_.back());
    idle_streams_.pop_back();
    if (call->generation() == channel_.generation()) return call;
  }
  return nullptr;
}

void Dispatcher::DropClosedStreams() {
  std::unique_ptr<GrpcStream> call = TakeIdleStream();
  if (call == nullptr) return;
  if (!call->IsOpen()) return Disconnect();
  const std::lock_guard lock(mutex_);
  idle_streams_.push_back(std::move(call));
}

absl::StatusOr<Dispatcher::Access> Dispatcher::SharedMemoryAccess(absl::Time deadline) {
  if (const std::lock_guard lock(mutex_); access_) return *access_;
  const absl::StatusOr<Access> access = ProbeAccess(deadline);
  if (IsNoAnswer(access.status())) return access.status();
  if (!access.ok()) return Access{};
  const std::lock_guard lock(mutex_);
  access_ = *access;
  return *access;
}

// The globs say what is allowed. Only a trial shows whether the server sees the same /dev/shm and
// may open this user's files. A failure here means that the answer is not known yet.
absl::StatusOr<Dispatcher::Access> Dispatcher::ProbeAccess(absl::Time deadline) {
  v1::GetServerInfoResponse info;
  TM_RETURN_IF_ERROR(
      Unary(kGetServerInfo, v1::GetServerInfoRequest(), info, Repeat::kIfLost, deadline));
  if (info.shared_memory_read().empty() && info.shared_memory_write().empty()) return Access{};
  TM_ASSIGN_OR_RETURN(const auto segment, Segment::Create(1, options_.shared_memory_mode));

  const auto works = [&](bool write) -> absl::StatusOr<bool> {
    if (!Matches(write ? info.shared_memory_write() : info.shared_memory_read(), *segment)) {
      return false;
    }
    v1::RunRequest request;
    request.set_placement(v1::RunRequest::CPU);
    v1::Tensor& input = *request.add_inputs();
    input.set_dtype(v1::Tensor::UINT8);
    if (write) {
      input.mutable_fill();
      request.add_outputs()->mutable_shared_memory()->set_name(segment->name());
    } else {
      input.mutable_shared_memory()->set_name(segment->name());
    }
    absl::Status status = Ask(request.SerializeAsString(), deadline).status();
    if (IsNoAnswer(status) || absl::IsResourceExhausted(status)) return status;
    return status.ok();
  };
  Access access;
  TM_ASSIGN_OR_RETURN(access.read, works(false));
  TM_ASSIGN_OR_RETURN(access.write, works(true));
  return access;
}

absl::StatusOr<std::vector<PlannedOutput>> Dispatcher::FetchPlan(const std::string& question,
                                                                 absl::Time deadline) {
  TM_ASSIGN_OR_RETURN(const v1::RunResponse reply, Ask(question, deadline));
  std::vector<PlannedOutput> plan;
  for (const v1::Tensor& output : reply.outputs()) {
    TM_ASSIGN_OR_RETURN(TensorType type, TypeOf(output));
    plan.push_back({output.name(), std::move(type)});
  }
  return plan;
}

// Null if the server refuses the request, which the request itself will then report.
absl::StatusOr<std::shared_ptr<OutputPlan>> Dispatcher::CachedPlan(const RequestState& request,
                                                                   absl::Time deadline) {
  std::string question = PlanQuestion(request.message, request.steps);
  if (auto known = plans_.Find(question)) return known;
  absl::StatusOr<std::vector<PlannedOutput>> outputs = FetchPlan(question, deadline);
  if (IsNoAnswer(outputs.status())) return outputs.status();
  if (!outputs.ok()) return nullptr;
  auto plan = std::make_shared<OutputPlan>();
  plan->outputs = *std::move(outputs);
  plan->fixed = request.message.pipeline().empty() && !ReadsResident(request.message);
  plans_.Put(std::move(question), plan);
  return plan;
}

void Dispatcher::ForgetServer() {
  pool_->DropIdle();
  plans_.Clear();
  const std::lock_guard lock(mutex_);
  access_.reset();
}

}  // namespace tensormill::client::internal
