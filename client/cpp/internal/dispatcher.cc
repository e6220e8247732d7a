#include "client/cpp/internal/dispatcher.h"

#include <fnmatch.h>

#include <algorithm>

#include "absl/time/clock.h"
#include "kernels/core/status_macros.h"

namespace tensormill::client::internal {
namespace {

constexpr size_t kMaxIdleCalls = 16;
constexpr size_t kMaxPlans = 256;

// A named pipeline may write a resident tensor that the request does not show.
bool MayWriteResident(const v1::RunRequest& message) {
  return !message.pipeline().empty() ||
         std::any_of(message.outputs().begin(), message.outputs().end(),
                     [](const v1::Output& output) { return output.has_resident(); });
}

// Whether the request reads a resident tensor whose type only the server knows.
bool HasUntypedInput(const v1::RunRequest& message) {
  return std::any_of(message.inputs().begin(), message.inputs().end(), [](const v1::Tensor& input) {
    return input.dtype() == v1::Tensor::UNSPECIFIED;
  });
}

// Whether it is worth a round trip, once, to learn the sizes of the outputs.
bool MayReturnMuch(const RequestState& request) {
  const v1::RunRequest& message = request.message;
  bool returns = message.outputs().empty() && message.pipeline().empty();
  for (int i = 0; i < message.outputs_size(); ++i) {
    returns |= !request.outputs[i] &&
               message.outputs(i).destination_case() == v1::Output::DESTINATION_NOT_SET;
  }
  const auto large = [](const v1::Tensor& input) {
    const absl::StatusOr<TensorType> type = TypeOf(input);
    return !type.ok() || type->count() * int64_t{sizeof(double)} >= kMinStagedBytes;
  };
  return returns && std::any_of(message.inputs().begin(), message.inputs().end(), large);
}

// The request without what cannot change the types of its outputs, so that it also serves as a key.
std::string PlanQuestion(v1::RunRequest message, const std::string& steps) {
  message.set_plan_only(true);
  message.clear_id();
  message.clear_priority();
  message.clear_timeout_seconds();
  for (v1::Tensor& input : *message.mutable_inputs()) {
    if (!input.has_resident()) input.clear_source();
  }
  for (v1::Output& output : *message.mutable_outputs()) output.clear_destination();
  return message.SerializeAsString() + steps;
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

// Whether a refusal may be the fault of what the client knew: a segment has been removed, or a
// resident tensor, perhaps one that a pipeline reads, no longer has the shape it had in the plan.
bool MayBeStale(const absl::Status& refusal, const v1::RunRequest& message) {
  if (absl::IsNotFound(refusal) || absl::IsPermissionDenied(refusal)) return true;
  return absl::IsInvalidArgument(refusal) &&
         (HasUntypedInput(message) || !message.pipeline().empty());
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

Dispatcher::Dispatcher(const ClientOptions& options)
    : options_(WithAddress(options)),
      connection_(options_),
      pool_(std::make_shared<StagingPool>(options_.shared_memory_mode)) {}

absl::Duration Dispatcher::TimeoutOf(const RequestState& request) const {
  const double given = request.message.timeout_seconds();
  return request.timeout.value_or(given != 0 ? absl::Seconds(given) : options_.timeout);
}

absl::StatusOr<Response> Dispatcher::Run(const RequestState& request) {
  const absl::Time deadline = DeadlineAfter(TimeoutOf(request));
  const Repeat repeat = MayWriteResident(request.message) ? Repeat::kNever : Repeat::kOnce;
  // With one attempt only, it must not be spent on a server that has gone.
  if (repeat == Repeat::kNever) DropClosedCalls();

  v1::RunResponse reply;
  bool lost = false;
  const auto attempt = [&](const Exchange& exchange) {
    return exchange.needs_unary_call() ? SendUnary(exchange.pieces(), reply, deadline, lost)
                                       : Send(exchange.pieces(), reply, deadline, lost);
  };
  TM_ASSIGN_OR_RETURN(std::unique_ptr<Exchange> exchange, Prepare(request, repeat, deadline));
  absl::Status status = attempt(*exchange);
  if (lost && repeat == Repeat::kOnce) {
    TM_ASSIGN_OR_RETURN(exchange, Prepare(request, repeat, deadline));
    status = attempt(*exchange);
  }
  if (exchange->uses_shared_memory() && MayBeStale(status, request.message)) {
    ForgetServer();
    if (repeat == Repeat::kNever) return status;
    TM_ASSIGN_OR_RETURN(v1::RunRequest message, Settle(request));
    TM_ASSIGN_OR_RETURN(exchange, Exchange::Prepare(request, std::move(message), {}));
    status = attempt(*exchange);
  }
  TM_RETURN_IF_ERROR(status);
  return exchange->Finish(reply);
}

absl::StatusOr<OutputPlan> Dispatcher::Plan(const RequestState& request) {
  TM_ASSIGN_OR_RETURN(v1::RunRequest message, Settle(request));
  return FetchPlan(PlanQuestion(std::move(message), request.steps),
                   DeadlineAfter(TimeoutOf(request)));
}

absl::Status Dispatcher::Unary(const std::string& method,
                               const google::protobuf::MessageLite& request,
                               google::protobuf::MessageLite& reply, Repeat repeat,
                               absl::Time deadline) {
  const std::string bytes = request.SerializeAsString();
  const bool may_repeat = repeat == Repeat::kOnce && connection_.established();
  absl::Status status = connection_.Unary(method, {bytes}, reply, deadline);
  if (!absl::IsUnavailable(status)) return status;
  Disconnect();
  return may_repeat ? connection_.Unary(method, {bytes}, reply, deadline) : status;
}

absl::StatusOr<std::unique_ptr<Call>> Dispatcher::OpenCall(absl::Time deadline) {
  // Nothing has been sent yet, so any request may try a new connection.
  const bool may_repeat = connection_.established();
  absl::StatusOr<std::unique_ptr<Call>> call = connection_.Open(kRunStream, deadline);
  if (!absl::IsUnavailable(call.status())) return call;
  Disconnect();
  return may_repeat ? connection_.Open(kRunStream, deadline) : std::move(call);
}

absl::StatusOr<std::unique_ptr<Exchange>> Dispatcher::Prepare(const RequestState& request,
                                                              Repeat repeat, absl::Time deadline) {
  TM_ASSIGN_OR_RETURN(v1::RunRequest message, Settle(request));
  OpenRoutes routes{.pool = pool_.get()};
  if (options_.use_shared_memory) {
    // The plan for an untyped input can go stale, which only a second attempt can mend.
    const bool plan =
        (repeat == Repeat::kOnce || !HasUntypedInput(message)) && MayReturnMuch(request);
    if (plan || WantsSharedMemory(request)) {
      TM_ASSIGN_OR_RETURN(const Access access, SharedMemoryAccess(deadline));
      routes.read = access.read;
      routes.write = access.write;
    }
    if (plan && routes.write) {
      TM_ASSIGN_OR_RETURN(routes.plan, CachedPlan(request, deadline));
    }
  }
  return Exchange::Prepare(request, std::move(message), routes);
}

void Dispatcher::Disconnect() {
  connection_.Reset();
  ForgetServer();
  while (TakeIdleCall() != nullptr) {
  }
}

absl::StatusOr<v1::RunRequest> Dispatcher::Settle(const RequestState& request) const {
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
  const bool established = connection_.established();
  absl::Status status = connection_.Unary(kRun, request, reply, deadline);
  lost = established && absl::IsUnavailable(status);
  if (lost) Disconnect();
  return status;
}

absl::Status Dispatcher::Send(const Pieces& request, v1::RunResponse& reply, absl::Time deadline,
                              bool& lost) {
  if (!options_.reuse_streams) return SendUnary(request, reply, deadline, lost);
  lost = false;
  std::unique_ptr<Call> call = TakeIdleCall();
  if (call == nullptr) {
    TM_ASSIGN_OR_RETURN(call, OpenCall(deadline));
  }
  absl::Status status = call->Write(request, deadline);
  if (status.ok()) status = call->Read(reply, deadline);
  if (!status.ok()) {
    lost = absl::IsUnavailable(status);
    Disconnect();
    return status;
  }
  const std::lock_guard lock(mutex_);
  // A connection that the server wants to end lasts as long as its streams.
  const bool is_young = absl::Now() - call->opened() < absl::Seconds(10);
  if (is_young && idle_calls_.size() < kMaxIdleCalls) idle_calls_.push_back(std::move(call));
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

std::unique_ptr<Call> Dispatcher::TakeIdleCall() {
  const std::lock_guard lock(mutex_);
  if (idle_calls_.empty()) return nullptr;
  std::unique_ptr<Call> call = std::move(idle_calls_.back());
  idle_calls_.pop_back();
  return call;
}

void Dispatcher::DropClosedCalls() {
  std::unique_ptr<Call> call = TakeIdleCall();
  if (call == nullptr) return;
  if (!call->IsOpen()) return Disconnect();
  const std::lock_guard lock(mutex_);
  idle_calls_.push_back(std::move(call));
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
      Unary(kGetServerInfo, v1::GetServerInfoRequest(), info, Repeat::kOnce, deadline));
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

absl::StatusOr<OutputPlan> Dispatcher::FetchPlan(const std::string& question, absl::Time deadline) {
  TM_ASSIGN_OR_RETURN(const v1::RunResponse reply, Ask(question, deadline));
  OutputPlan plan;
  for (const v1::Tensor& output : reply.outputs()) {
    TM_ASSIGN_OR_RETURN(TensorType type, TypeOf(output));
    plan.push_back({output.name(), std::move(type)});
  }
  return plan;
}

// Null if the server refuses the request, which the request itself will then report.
absl::StatusOr<std::shared_ptr<const OutputPlan>> Dispatcher::CachedPlan(
    const RequestState& request, absl::Time deadline) {
  std::string question = PlanQuestion(request.message, request.steps);
  {
    const std::lock_guard lock(mutex_);
    if (const auto known = plans_.find(question); known != plans_.end()) return known->second;
  }
  absl::StatusOr<OutputPlan> plan = FetchPlan(question, deadline);
  if (IsNoAnswer(plan.status())) return plan.status();
  if (!plan.ok()) return nullptr;
  const std::lock_guard lock(mutex_);
  if (plans_.size() >= kMaxPlans) plans_.clear();
  return plans_[std::move(question)] = std::make_shared<OutputPlan>(*std::move(plan));
}

void Dispatcher::ForgetServer() {
  pool_->DropIdle();
  const std::lock_guard lock(mutex_);
  access_.reset();
  plans_.clear();
}

}  // namespace tensormill::client::internal
