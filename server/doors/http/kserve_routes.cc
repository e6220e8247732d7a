// KServe's REST protocol, and Triton's extensions of it.
#include <memory>
#include <string>
#include <utility>

#include "kernels/core/status_macros.h"
#include "server/doors/http/infer_json.h"
#include "server/doors/http/message_json.h"
#include "server/doors/http/routes.h"
#include "server/doors/http/tf_serving_routes.h"

namespace tensormill::http {
namespace {

using service::kserve::KServe;
using Answer = absl::StatusOr<Response>;

Response Plain(const google::protobuf::Message& message) {
  return {.body = ReplyBody(ToJson(message, {}))};
}

Answer Empty(const absl::Status& status) {
  if (!status.ok()) return status;
  return Response{.body = ReplyBody("{}\n")};
}

// Triton's replies with several entries are a bare list.
Response ListOf(const auto& entries, auto message_of) {
  std::string json = "[";
  for (const auto& entry : entries)
    absl::StrAppend(&json, json.size() > 1 ? "," : "", ToJson(message_of(entry), {}));
  return {.body = ReplyBody(json + "]\n")};
}

std::string ArgumentOf(const Call& call, size_t index) {
  return index < call.arguments.size() ? call.arguments[index] : "";
}

template <typename Request>
Request ForModel(const Call& call) {
  Request request;
  request.set_name(ArgumentOf(call, 0));
  request.set_version(ArgumentOf(call, 1));
  return request;
}

template <typename Request>
absl::StatusOr<Request> FromBody(const Call& call) {
  TM_ASSIGN_OR_RETURN(const JsonValue body, ParseJson(call.body(), call.budget()));
  Request request;
  TM_RETURN_IF_ERROR(FromJson(body, request));
  return request;
}

template <typename Request>
absl::StatusOr<Request> ForRepository(const Call& call) {
  TM_ASSIGN_OR_RETURN(const JsonValue body, ParseJson(call.body(), call.budget()));
  TM_RETURN_IF_ERROR(body.CheckMembers({"parameters"}));
  TM_ASSIGN_OR_RETURN(const JsonValue* parameters, body.Find("parameters", JsonKind::kObject));
  Request request;
  request.set_model_name(call.arguments[0]);
  if (parameters == nullptr) return request;
  for (const JsonValue& value : parameters->items)
    (*request.mutable_parameters())[value.name].set_string_param(std::string(value.source));
  return request;
}

void Infer(const KServe& kserve, Router& router, const Call& call) {
  service::kserve::Inference inference = kserve.NewInference({});
  inference.message().set_model_name(call.arguments[0]);
  inference.message().set_model_version(ArgumentOf(call, 1));
  const auto reply = std::make_shared<InferReply>();
  router.Submit(call, DecodeInferJson(std::move(inference), call, reply),
                [&router, reply](const std::shared_ptr<Exchange>& exchange) {
                  const auto respond = [=] { exchange->Respond(ToResponse(std::move(*reply))); };
                  reply->has_binary && !reply->body.size() ? router.Offload(respond) : respond();
                });
}

void AddModelRoutes(KServe& kserve, Router& router) {
  const Route::Query statistics = [&](const Call& call) -> Answer {
    inference::ModelStatisticsResponse reply;
    TM_RETURN_IF_ERROR(
        kserve.ModelStatistics(ForModel<inference::ModelStatisticsRequest>(call), reply));
    return Plain(reply);
  };
  const Route::Query metadata = [&](const Call& call) -> Answer {
    inference::ModelMetadataResponse reply;
    TM_RETURN_IF_ERROR(
        kserve.ModelMetadata(ForModel<inference::ModelMetadataRequest>(call), reply));
    return Plain(reply);
  };
  const Route::Query config = [&](const Call& call) -> Answer {
    inference::ModelConfigResponse reply;
    TM_RETURN_IF_ERROR(kserve.ModelConfig(ForModel<inference::ModelConfigRequest>(call), reply));
    return Plain(reply.config());
  };
  const Route::Query ready = [&](const Call& call) -> Answer {
    inference::ModelReadyResponse reply;
    TM_RETURN_IF_ERROR(kserve.ModelReady(ForModel<inference::ModelReadyRequest>(call), reply));
    return Response{
        .code = reply.ready() ? 200 : 503,
        .body = ReplyBody(absl::StrCat(R"({"name":)", JsonString(call.arguments[0]), R"(,"ready":)",
                                       reply.ready() ? "true" : "false", "}\n"))};
  };
  const Route::Run infer = [&](const Call& call) { Infer(kserve, router, call); };
  router.Add({"GET", "/v2/models/stats", statistics});
  for (const std::string model : {"/v2/models/*", "/v2/models/*/versions/*"}) {
    router.Add({"POST", model + "/infer", infer});
    router.Add({"GET", model, metadata});
    router.Add({"GET", model + "/config", config});
    router.Add({"GET", model + "/ready", ready});
    router.Add({"GET", model + "/stats", statistics});
  }
}

void AddRepositoryRoutes(KServe& kserve, Router& router) {
  const Route::Query index = [&](const Call& call) -> Answer {
    TM_ASSIGN_OR_RETURN(const auto request, FromBody<inference::RepositoryIndexRequest>(call));
    inference::RepositoryIndexResponse reply;
    TM_RETURN_IF_ERROR(kserve.RepositoryIndex(request, reply));
    return ListOf(reply.models(), std::identity());
  };
  const Route::Query load = [&](const Call& call) -> Answer {
    TM_ASSIGN_OR_RETURN(const auto request,
                        ForRepository<inference::RepositoryModelLoadRequest>(call));
    return Empty(kserve.RepositoryModelLoad(request, [&] { return call.StillWanted(); }));
  };
  const Route::Query unload = [&](const Call& call) -> Answer {
    TM_ASSIGN_OR_RETURN(const auto request,
                        ForRepository<inference::RepositoryModelUnloadRequest>(call));
    return Empty(kserve.RepositoryModelUnload(request, [&] { return call.StillWanted(); }));
  };
  router.Add({"POST", "/v2/repository/index", index});
  router.Add({"POST", "/v2/repository/models/*/load", load, /*waits=*/true});
  router.Add({"POST", "/v2/repository/models/*/unload", unload, /*waits=*/true});
}

void AddSharedMemoryRoutes(KServe& kserve, Router& router) {
  const Route::Query add = [&](const Call& call) -> Answer {
    TM_ASSIGN_OR_RETURN(auto request, FromBody<inference::SystemSharedMemoryRegisterRequest>(call));
    request.set_name(call.arguments[0]);
    return Empty(kserve.SystemSharedMemoryRegister(request, {}));
  };
  const Route::Query status = [&](const Call& call) -> Answer {
    inference::SystemSharedMemoryStatusRequest request;
    request.set_name(ArgumentOf(call, 0));
    inference::SystemSharedMemoryStatusResponse reply;
    TM_RETURN_IF_ERROR(kserve.SystemSharedMemoryStatus(request, {}, reply));
    return ListOf(reply.regions(), [](const auto& entry) { return entry.second; });
  };
  const Route::Query remove = [&](const Call& call) {
    inference::SystemSharedMemoryUnregisterRequest request;
    request.set_name(ArgumentOf(call, 0));
    return Empty(kserve.SystemSharedMemoryUnregister(request, {}));
  };
  // No region of CUDA's can be registered.
  const Route::Query remove_none = [](const Call& /*call*/) { return Empty(absl::OkStatus()); };
  const Route::Query list_none = [&](const Call& call) -> Answer {
    inference::CudaSharedMemoryStatusRequest request;
    request.set_name(ArgumentOf(call, 0));
    inference::CudaSharedMemoryStatusResponse reply;
    TM_RETURN_IF_ERROR(kserve.CudaSharedMemoryStatus(request, reply));
    return Response{.body = ReplyBody("[]\n")};
  };
  router.Add({"POST", "/v2/systemsharedmemory/region/*/register", add});
  for (const std::string which : {"", "/region/*"}) {
    router.Add({"GET", "/v2/systemsharedmemory" + which + "/status", status});
    router.Add({"POST", "/v2/systemsharedmemory" + which + "/unregister", remove});
    router.Add({"GET", "/v2/cudasharedmemory" + which + "/status", list_none});
    router.Add({"POST", "/v2/cudasharedmemory" + which + "/unregister", remove_none});
  }
}

void AddUnsupportedRoutes(Router& router) {
  const auto refuse = [](const absl::Status& status) -> Route::Query {
    return [status](const Call& /*call*/) { return status; };
  };
  router.Add(
      {"POST", "/v2/cudasharedmemory/region/*/register", refuse(KServe::NoCudaSharedMemory())});
  for (const char* method : {"GET", "POST"}) {
    router.Add({method, "/v2/logging", refuse(KServe::NoLogSettings())});
    router.Add({method, "/v2/trace/setting", refuse(KServe::NoTraceSettings())});
    router.Add({method, "/v2/models/*/trace/setting", refuse(KServe::NoTraceSettings())});
  }
}

}  // namespace

void AddKServeRoutes(service::Service& service, KServe& kserve, Router& router) {
  AddModelRoutes(kserve, router);
  AddRepositoryRoutes(kserve, router);
  AddSharedMemoryRoutes(kserve, router);
  AddUnsupportedRoutes(router);
  AddTfServingRoutes(service, kserve, router);
  const Route::Open live = [] { return Response{.body = ReplyBody("{\"live\":true}\n")}; };
  const Route::Open ready = [&service] {
    const bool is_ready = service.ready;
    return Response{.code = is_ready ? 200 : 503,
                    .body = ReplyBody(is_ready ? "{\"ready\":true}\n" : "{\"ready\":false}\n")};
  };
  const Route::Query metadata = [&kserve](const Call& /*call*/) -> Answer {
    inference::ServerMetadataResponse reply;
    TM_RETURN_IF_ERROR(kserve.ServerMetadata(reply));
    return Plain(reply);
  };
  router.Add({"GET", "/v2/health/live", live});
  router.Add({"GET", "/v2/health/ready", ready});
  router.Add({"GET", "/v2", metadata});
}

}  // namespace tensormill::http
