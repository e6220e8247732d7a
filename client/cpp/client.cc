#include "client/cpp/client.h"

#include <deque>
#include <utility>

#include "client/cpp/internal/dispatcher.h"
#include "grpc/health/v1/health.pb.h"
#include "kernels/core/status_macros.h"

namespace tensormill::client {
namespace {

using internal::DeadlineAfter;
using internal::Dispatcher;
using Repeat = Dispatcher::Repeat;

template <typename Reply>
absl::StatusOr<Reply> Ask(Dispatcher& dispatcher, const char* method,
                          const google::protobuf::MessageLite& request,
                          Repeat repeat = Repeat::kIfLost) {
  Reply reply;
  TM_RETURN_IF_ERROR(dispatcher.Unary(method, request, reply, repeat,
                                      DeadlineAfter(dispatcher.options().timeout)));
  return reply;
}

absl::StatusOr<Array> One(absl::StatusOr<Response> response) {
  TM_RETURN_IF_ERROR(response.status());
  if (response->outputs.empty()) return absl::InternalError("the reply has no output");
  return std::move(response->outputs[0]);
}

absl::StatusOr<Selection> Two(absl::StatusOr<Response> response) {
  TM_RETURN_IF_ERROR(response.status());
  if (response->outputs.size() < 2) return absl::InternalError("the reply lacks an output");
  return Selection{std::move(response->outputs[0]), std::move(response->outputs[1])};
}

std::vector<std::string> Strings(const google::protobuf::RepeatedPtrField<std::string>& wire) {
  return {wire.begin(), wire.end()};
}

}  // namespace

struct Stream::State {
  struct InFlight {
    std::unique_ptr<internal::Attempt> attempt;
    absl::Duration timeout;
    std::optional<absl::Status> status;  // set once the reply has been taken in, or is lost
    v1::RunResponse reply;
  };

  // Takes in the reply to `request`, whose turn it must be. Fails if the call has ended.
  absl::Status Collect(InFlight& request) const {
    if (request.status) return absl::OkStatus();
    absl::Status read = call->Read(request.reply, DeadlineAfter(request.timeout));
    request.status = read.ok() ? internal::StatusOf(request.reply) : read;
    request.attempt->Note(*request.status, request.reply);
    return read;
  }

  std::shared_ptr<Dispatcher> dispatcher;
  std::deque<InFlight> in_flight;
  std::unique_ptr<internal::GrpcStream>
      call;  // last, so it is cancelled before its memory is let go
};

Stream::Stream(std::shared_ptr<Dispatcher> dispatcher)
    : state_(new State{.dispatcher = std::move(dispatcher)}) {}
Stream::Stream(Stream&& other) noexcept = default;
Stream& Stream::operator=(Stream&& other) noexcept = default;
Stream::~Stream() = default;

absl::Status Stream::Send(const Request& request) {
  auto& [dispatcher, in_flight, call] = *state_;
  const absl::Duration timeout = dispatcher->TimeoutOf(*request.state_);
  const absl::Time deadline = DeadlineAfter(timeout);
  TM_RETURN_IF_ERROR(internal::ClaimGrpc());
  if (in_flight.empty()) TM_RETURN_IF_ERROR(dispatcher->Renew(call, deadline));
  // A second attempt would lose the request its place in the order.
  TM_ASSIGN_OR_RETURN(auto attempt,
                      dispatcher->Prepare(*request.state_, /*may_guess=*/false, deadline));
  State::InFlight sent{.attempt = std::move(attempt), .timeout = timeout};
  if (sent.attempt->needs_unary_call()) {
    // Nothing orders it among the stream's requests, so it runs alone.
    for (State::InFlight& earlier : in_flight) TM_RETURN_IF_ERROR(state_->Collect(earlier));
    bool lost = false;
    sent.status =
        dispatcher->SendUnary(sent.attempt->pieces(), sent.reply, DeadlineAfter(timeout), lost);
    sent.attempt->Note(*sent.status, sent.reply);
  } else {
    TM_RETURN_IF_ERROR(call->Write(sent.attempt->pieces(), deadline));
  }
  in_flight.push_back(std::move(sent));
  return absl::OkStatus();
}

absl::StatusOr<Response> Stream::Receive() {
  if (state_->in_flight.empty()) return absl::FailedPreconditionError("no request is pending");
  State::InFlight oldest = std::move(state_->in_flight.front());
  state_->in_flight.pop_front();
  TM_RETURN_IF_ERROR(internal::ClaimGrpc());
  TM_RETURN_IF_ERROR(state_->Collect(oldest));
  TM_RETURN_IF_ERROR(*oldest.status);
  return oldest.attempt->Finish(oldest.reply);
}

size_t Stream::pending() const { return state_->in_flight.size(); }

Client::Client(const ClientOptions& options) : dispatcher_(Dispatcher::Create(options)) {}

const std::string& Client::address() const { return dispatcher_->options().address; }

absl::StatusOr<Array> Client::SharedArray(DType dtype, Dims shape) const {
  TensorType type{dtype, std::move(shape)};
  TM_RETURN_IF_ERROR(CheckType(type));
  const uint32_t mode = dispatcher_->options().shared_memory_mode;
  TM_ASSIGN_OR_RETURN(const auto segment, internal::Segment::Create(type.bytes(), mode));
  return Array(std::move(type), std::shared_ptr<void>(segment, segment->data()));
}

absl::StatusOr<Array> Client::Reduce(const Operand& x, const ReduceOp& op) const {
  return One(Run(Request().Input(x).Step(op)));
}

absl::StatusOr<Selection> Client::IndexReduce(const Operand& x, const IndexReduceOp& op) const {
  return Two(Run(Request().Input(x).Step(op)));
}

absl::StatusOr<Array> Client::ArgMax(const Operand& x, Dims axes) const {
  const IndexReduceOp op{.kind = IndexReduceKind::kMax, .axes = std::move(axes)};
  return One(Run(Request().Input(x).Step(op).Output()));
}

absl::StatusOr<Array> Client::ArgMin(const Operand& x, Dims axes) const {
  const IndexReduceOp op{.kind = IndexReduceKind::kMin, .axes = std::move(axes)};
  return One(Run(Request().Input(x).Step(op).Output()));
}

absl::StatusOr<Selection> Client::TopK(const Operand& x, const TopKOp& op) const {
  return Two(Run(Request().Input(x).Step(op)));
}

absl::StatusOr<Array> Client::Scatter(const Operand& data, const Operand& indices,
                                      const Operand& updates, const ScatterOp& op) const {
  return One(Run(Request().Input(data).Input(indices).Input(updates).Step(op)));
}

absl::StatusOr<Array> Client::Gather(const Operand& data, const Operand& indices,
                                     const GatherOp& op) const {
  return One(Run(Request().Input(data).Input(indices).Step(op)));
}

absl::StatusOr<Array> Client::Reorder(const Operand& x, const ReorderOp& op,
                                      const std::vector<Operand>& more) const {
  Request request;
  request.Input(x);
  for (const Operand& operand : more) request.Input(operand);
  return One(Run(request.Step(op)));
}

absl::StatusOr<Array> Client::Map(const Operand& a, const Operand& b, const MapOp& op) const {
  return One(Run(Request().Input(a).Input(b).Step(op)));
}

absl::StatusOr<Array> Client::Image(const Operand& frames, const ImageOp& op,
                                    const std::optional<Operand>& crops) const {
  Request request;
  request.Input(frames);
  if (crops) request.Input(*crops);
  return One(Run(request.Step(op)));
}

absl::StatusOr<Detections> Client::Nms(const Operand& boxes, const Operand& scores,
                                       float score_threshold, float iou_threshold, const NmsOp& op,
                                       const std::vector<Operand>& more) const {
  Request request;
  request.Input(boxes).Input(scores);
  for (const double threshold : {score_threshold, iou_threshold}) {
    request.Input(Fill{DType::kFloat32, {}, threshold});
  }
  for (const Operand& operand : more) request.Input(operand);
  TM_ASSIGN_OR_RETURN(Response response, Run(request.Step(op)));
  std::vector<Array>& outputs = response.outputs;
  if (outputs.size() != 3) return absl::InternalError("the reply lacks an output");
  return Detections{std::move(outputs[0]), std::move(outputs[1]), std::move(outputs[2])};
}

absl::StatusOr<Response> Client::Run(const Request& request) const {
  return dispatcher_->Run(*request.state_);
}

absl::StatusOr<std::vector<TensorType>> Client::Plan(const Request& request) const {
  TM_ASSIGN_OR_RETURN(const auto plan, dispatcher_->Plan(*request.state_));
  std::vector<TensorType> types;
  types.reserve(plan.size());
  for (const internal::PlannedOutput& output : plan) types.push_back(output.type);
  return types;
}

Stream Client::OpenStream() const { return Stream(dispatcher_); }

absl::StatusOr<ResidentInfo> Client::PutResident(const ToResident& destination,
                                                 const Operand& value) const {
  TM_ASSIGN_OR_RETURN(Response response, Run(Request().Input(value).Output("", destination)));
  for (ResidentInfo& resident : response.residents) {
    if (resident.name == destination.name) return std::move(resident);
  }
  return absl::InternalError("the reply does not list the resident tensor");
}

absl::StatusOr<Array> Client::GetResident(const std::string& name) const {
  return One(Run(Request().Input(Resident{name})));
}

absl::StatusOr<std::vector<ResidentInfo>> Client::ListResidents(const std::string& prefix) const {
  v1::ListResidentsRequest request;
  request.set_prefix(prefix);
  TM_ASSIGN_OR_RETURN(const auto reply, Ask<v1::ListResidentsResponse>(
                                            *dispatcher_, internal::kListResidents, request));
  return internal::FromWire(reply.residents());
}

absl::Status Client::DeleteResident(const std::string& name,
                                    std::optional<uint64_t> if_version) const {
  v1::DeleteResidentRequest request;
  request.set_name(name);
  if (if_version) request.set_if_version(*if_version);
  return Ask<v1::DeleteResidentResponse>(*dispatcher_, internal::kDeleteResident, request,
                                         Repeat::kNever)
      .status();
}

absl::StatusOr<ServerInfo> Client::Info() const {
  TM_ASSIGN_OR_RETURN(const auto reply,
                      Ask<v1::GetServerInfoResponse>(*dispatcher_, internal::kGetServerInfo,
                                                     v1::GetServerInfoRequest()));
  ServerInfo info{.version = reply.version(),
                  .max_message_bytes = reply.limits().max_message_bytes(),
                  .memory_limit_bytes = reply.limits().memory_limit_bytes(),
                  .resident_limit_bytes = reply.limits().resident_limit_bytes(),
                  .max_stream_requests = reply.limits().max_stream_requests(),
                  .shared_memory_read = Strings(reply.shared_memory_read()),
                  .shared_memory_write = Strings(reply.shared_memory_write()),
                  .pipelines = Strings(reply.pipelines()),
                  .calibrated = reply.calibrated(),
                  .store = {.directory = reply.store().directory(),
                            .save_interval = absl::Seconds(reply.store().save_seconds()),
                            .failure = reply.store().failure()}};
  for (const auto& device : reply.devices()) {
    info.devices.push_back(
        {device.name(), device.description(), device.parallelism(), device.failure()});
  }
  for (const auto& backend : reply.unused_backends()) {
    info.unused_backends.push_back({backend.name(), backend.reason()});
  }
  return info;
}

absl::Status Client::Health() const {
  using Reply = grpc::health::v1::HealthCheckResponse;
  TM_ASSIGN_OR_RETURN(const Reply reply, Ask<Reply>(*dispatcher_, internal::kHealthCheck,
                                                    grpc::health::v1::HealthCheckRequest()));
  if (reply.status() == Reply::SERVING) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat(address(), " is ", Reply::ServingStatus_Name(reply.status())));
}

}  // namespace tensormill::client
