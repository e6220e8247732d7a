#include "client/cpp/client.h"

#include <algorithm>
#include <utility>

#include "client/cpp/internal/deadline.h"
#include "client/cpp/internal/dispatcher.h"
#include "client/cpp/internal/server_info.h"
#include "grpc/health/v1/health.pb.h"
#include "kernels/core/status_macros.h"

namespace tensormill::client {
namespace {

using internal::Dispatcher;
using internal::Method;
using NetworkInfo = v1::GetServerInfoResponse::Network;

// How often a network is looked up for one call. Only replicas that differ could need more.
constexpr int kMaxStaleAttempts = 64;

constexpr Method kGetServerInfo = {"/tensormill.v1.TensorService/GetServerInfo",
                                   direct::Kind::kGetServerInfo};
constexpr Method kListResidents = {"/tensormill.v1.TensorService/ListResidents",
                                   direct::Kind::kListResidents};
constexpr Method kDeleteResident = {"/tensormill.v1.TensorService/DeleteResident",
                                    direct::Kind::kDeleteResident, /*writes=*/true};
constexpr Method kReload = {"/tensormill.v1.TensorService/Reload", direct::Kind::kReload};
constexpr Method kCheckHealth = {internal::kHealthCheck, direct::Kind::kCheckHealth};

template <typename Reply>
absl::StatusOr<Reply> Ask(const std::shared_ptr<Dispatcher>& dispatcher, const Method& method,
                          const google::protobuf::MessageLite& request) {
  Reply reply;
  const absl::Time deadline = internal::DeadlineAfter(dispatcher->options().timeout);
  TM_RETURN_IF_ERROR(
      dispatcher->OfThisProcess().Ask(method, request.SerializeAsString(), reply, deadline));
  return reply;
}

absl::StatusOr<Array> One(absl::StatusOr<Response> response) {
  TM_RETURN_IF_ERROR(response.status());
  if (response->outputs.empty()) return absl::InternalError("the reply has no output");
  return std::move(response->outputs[0]);
}

template <typename Pair>
absl::StatusOr<Pair> Two(absl::StatusOr<Response> response) {
  TM_RETURN_IF_ERROR(response.status());
  if (response->outputs.size() < 2) return absl::InternalError("the reply lacks an output");
  return Pair{std::move(response->outputs[0]), std::move(response->outputs[1])};
}

template <typename Triple>
absl::StatusOr<Triple> Three(absl::StatusOr<Response> response) {
  TM_RETURN_IF_ERROR(response.status());
  std::vector<Array>& outputs = response->outputs;
  if (outputs.size() < 3) return absl::InternalError("the reply lacks an output");
  return Triple{std::move(outputs[0]), std::move(outputs[1]), std::move(outputs[2])};
}

Request ImageRequest(const Operand& frames, const ImageOp& op,
                     const std::optional<Operand>& crops) {
  Request request;
  request.Input(frames);
  if (crops) request.Input(*crops);
  request.Step(op);
  return request;
}

// Null if there is no such network, or it could not be loaded.
const NetworkInfo* FindLoaded(const v1::GetServerInfoResponse* info, const std::string& name) {
  if (info == nullptr) return nullptr;
  const auto found = std::ranges::find(info->networks(), name, &NetworkInfo::name);
  return found == info->networks().end() || found->outputs().empty() ? nullptr : &*found;
}

// The step names its outputs, so that no result can be given another's name.
absl::StatusOr<Response> RunNetwork(const Client& client, const std::vector<Operand>& inputs,
                                    ModelOp op, Request request) {
  for (const Operand& input : inputs) request.Input(input);
  TM_ASSIGN_OR_RETURN(Response response, client.Run(request.Step(op)));
  std::vector<std::string>& names = op.output_names;
  if (op.max_size > 0) names.emplace_back("sizes");
  if (names.size() == response.outputs.size()) response.names = std::move(names);
  return response;
}

}  // namespace

Client::Client(const ClientOptions& options) : dispatcher_(Dispatcher::Create(options)) {}

const std::string& Client::address() const { return dispatcher_->options().address; }

absl::StatusOr<Array> Client::SharedArray(DType dtype, Dims shape) const {
  TensorType type{dtype, std::move(shape)};
  TM_RETURN_IF_ERROR(CheckType(type));
  TM_ASSIGN_OR_RETURN(const auto segment, internal::Segment::Create(type.bytes()));
  return Array(std::move(type), std::shared_ptr<void>(segment, segment->data()));
}

absl::StatusOr<Array> Client::Reduce(const Operand& x, const ReduceOp& op) const {
  return One(Run(Request().Input(x).Step(op)));
}

absl::StatusOr<Selection> Client::IndexReduce(const Operand& x, const IndexReduceOp& op) const {
  return Two<Selection>(Run(Request().Input(x).Step(op)));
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
  return Two<Selection>(Run(Request().Input(x).Step(op)));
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

absl::StatusOr<Array> Client::Unary(const Operand& x, const UnaryOp& op) const {
  return One(Run(Request().Input(x).Step(op)));
}

absl::StatusOr<Array> Client::Where(const Operand& condition, const Operand& a, const Operand& b,
                                    const WhereOp& op) const {
  return One(Run(Request().Input(condition).Input(a).Input(b).Step(op)));
}

absl::StatusOr<Array> Client::Concat(const std::vector<Operand>& xs, const ConcatOp& op) const {
  Request request;
  for (const Operand& x : xs) request.Input(x);
  return One(Run(request.Step(op)));
}

absl::StatusOr<Array> Client::Softmax(const Operand& x, const SoftmaxOp& op) const {
  return One(Run(Request().Input(x).Step(op)));
}

absl::StatusOr<Array> Client::Matmul(const Operand& a, const Operand& b, const MatmulOp& op) const {
  return One(Run(Request().Input(a).Input(b).Step(op)));
}

absl::StatusOr<Array> Client::Resize(const Operand& x, const ResizeOp& op) const {
  return One(Run(Request().Input(x).Step(op)));
}

absl::StatusOr<Array> Client::Blur(const Operand& x, const BlurOp& op) const {
  return One(Run(Request().Input(x).Step(op)));
}

absl::StatusOr<Array> Client::Morphology(const Operand& x, const MorphologyOp& op) const {
  return One(Run(Request().Input(x).Step(op)));
}

absl::StatusOr<Regions> Client::Components(const Operand& masks, const ComponentsOp& op) const {
  return Three<Regions>(Run(Request().Input(masks).Step(op)));
}

absl::StatusOr<Array> Client::Decode(const Operand& file, const DecodeOp& op) const {
  return One(Run(Request().Input(file).Step(op)));
}

absl::StatusOr<Array> Client::Image(const Operand& frames, const ImageOp& op,
                                    const std::optional<Operand>& crops) const {
  return One(Run(ImageRequest(frames, op, crops)));
}

absl::StatusOr<Images> Client::ImageWithWindows(const Operand& frames, ImageOp op,
                                                const std::optional<Operand>& crops) const {
  op.window = true;
  return Two<Images>(Run(ImageRequest(frames, op, crops)));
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
  return Three<Detections>(Run(request.Step(op)));
}

absl::StatusOr<Response> Client::Model(const std::vector<Operand>& inputs,
                                       const ModelOp& op) const {
  if (!op.output_names.empty()) return RunNetwork(*this, inputs, op, Request());
  const auto& last_info = dispatcher_->OfThisProcess().last_info();
  std::shared_ptr<const v1::GetServerInfoResponse> info = last_info.Get();
  for (int attempts = 1;; ++attempts) {
    if (attempts > 1 || FindLoaded(info.get(), op.name) == nullptr) {
      TM_ASSIGN_OR_RETURN(auto latest, Ask<v1::GetServerInfoResponse>(dispatcher_, kGetServerInfo,
                                                                      v1::GetServerInfoRequest()));
      info = std::make_shared<const v1::GetServerInfoResponse>(std::move(latest));
      last_info.Set(info);
    }
    // With no network the server is to say why. None that it loads meanwhile has the signature 0.
    const NetworkInfo* const found = FindLoaded(info.get(), op.name);
    const NetworkInfo& network = found != nullptr ? *found : NetworkInfo::default_instance();
    ModelOp named = op;
    for (const v1::Tensor& output : network.outputs()) named.output_names.push_back(output.name());
    v1::RunRequest condition;
    condition.add_if_signatures(network.signature());
    absl::StatusOr<Response> response =
        RunNetwork(*this, inputs, std::move(named), Request(condition));
    if (!internal::IsStale(response.status()) || attempts == kMaxStaleAttempts) return response;
  }
}

absl::StatusOr<Response> Client::Run(const Request& request) const {
  return dispatcher_->OfThisProcess().Run(*request.state_);
}

absl::StatusOr<std::vector<TensorType>> Client::Plan(const Request& request) const {
  TM_ASSIGN_OR_RETURN(const auto plan, dispatcher_->OfThisProcess().Plan(*request.state_));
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
  TM_ASSIGN_OR_RETURN(const auto reply,
                      Ask<v1::ListResidentsResponse>(dispatcher_, kListResidents, request));
  return internal::FromWire(reply.residents());
}

absl::Status Client::DeleteResident(const std::string& name,
                                    std::optional<uint64_t> if_version) const {
  v1::DeleteResidentRequest request;
  request.set_name(name);
  if (if_version) request.set_if_version(*if_version);
  return Ask<v1::DeleteResidentResponse>(dispatcher_, kDeleteResident, request).status();
}

absl::StatusOr<ServerInfo> Client::Info() const {
  v1::GetServerInfoRequest request;
  request.set_describe_pipelines(true);
  TM_ASSIGN_OR_RETURN(const auto reply,
                      Ask<v1::GetServerInfoResponse>(dispatcher_, kGetServerInfo, request));
  return internal::FromWire(reply);
}

absl::StatusOr<ReloadReport> Client::Reload(absl::Duration timeout) const {
  v1::ReloadResponse reply;
  TM_RETURN_IF_ERROR(
      dispatcher_->OfThisProcess().Ask(kReload, "", reply, internal::DeadlineAfter(timeout)));
  return internal::FromWire(reply);
}

absl::Status Client::Health() const {
  using Reply = grpc::health::v1::HealthCheckResponse;
  TM_ASSIGN_OR_RETURN(const Reply reply, Ask<Reply>(dispatcher_, kCheckHealth,
                                                    grpc::health::v1::HealthCheckRequest()));
  if (reply.status() == Reply::SERVING) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat(address(), " is ", Reply::ServingStatus_Name(reply.status())));
}

}  // namespace tensormill::client
