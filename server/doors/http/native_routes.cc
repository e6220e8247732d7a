// The native API, health, metrics and the status page.
#include <memory>
#include <string>
#include <utility>

#include "absl/strings/numbers.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "server/doors/http/message_json.h"
#include "server/doors/http/routes.h"
#include "server/doors/http/run_json.h"

namespace tensormill::http {
namespace {

constexpr const char* kPageHtml =
#include "page/index.html.inc"
    ;
constexpr const char* kPageStyle =
#include "page/status.css.inc"
    ;
constexpr const char* kPageScript =
#include "page/status.js.inc"
    ;

Route::Open PageFile(const char* content_type, const char* text) {
  return [=] {
    return Response{
        .content_type = content_type,
        .headers =
            "Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; "
            "connect-src 'self'; img-src data:; frame-ancestors 'none'; base-uri 'none'; "
            "form-action 'none'\r\n",
        .body = ReplyBody(text)};
  };
}

Response InProtobufJson(const google::protobuf::Message& message) {
  return {.body = ReplyBody(ToJson(message, {.quotes_int64 = true}))};
}

absl::StatusOr<uint64_t> QueryNumber(const std::string& name, const std::string& text) {
  if (uint64_t number = 0; absl::SimpleAtoi(text, &number)) return number;
  return Invalid("the query's ", name, " is ", Quoted(text), ", expected a whole number");
}

absl::StatusOr<Response> ListResidents(service::Service& service, const Call& call) {
  TM_ASSIGN_OR_RETURN(const auto query, call.Query());
  v1::ListResidentsRequest request;
  uint64_t limit = UINT64_MAX;
  for (const auto& [name, value] : query) {
    if (name == "prefix") {
      request.set_prefix(value);
    } else if (name == "limit") {
      TM_ASSIGN_OR_RETURN(limit, QueryNumber(name, value));
    } else {
      return Invalid("the query has ", Quoted(name), ", expected prefix or limit");
    }
  }
  v1::ListResidentsResponse reply;
  TM_RETURN_IF_ERROR(service.ListResidents(
      request, [&] { return call.StillWanted(); }, reply));
  while (std::cmp_greater(reply.residents_size(), limit)) reply.mutable_residents()->RemoveLast();
  return InProtobufJson(reply);
}

absl::StatusOr<Response> DeleteResident(service::Service& service, const Call& call) {
  TM_ASSIGN_OR_RETURN(const auto query, call.Query());
  v1::DeleteResidentRequest request;
  request.set_name(call.arguments[0]);
  for (const auto& [name, value] : query) {
    if (name != "if_version")
      return Invalid("the query has ", Quoted(name), ", expected if_version");
    TM_ASSIGN_OR_RETURN(const uint64_t version, QueryNumber(name, value));
    request.set_if_version(version);
  }
  TM_RETURN_IF_ERROR(service.DeleteResident(request, [&] { return call.StillWanted(); }));
  return InProtobufJson(v1::DeleteResidentResponse());
}

}  // namespace

Response MetricsResponse(service::Service& service) {
  return {.content_type = "text/plain; version=0.0.4; charset=utf-8",
          .body = ReplyBody(service.metrics().Scrape())};
}

void AddNativeRoutes(service::Service& service, Router& router) {
  const Route::Run run = [&](const Call& call) {
    const auto reply = std::make_shared<ReplyBody>();
    router.Submit(call, DecodeRunJson(service, call, reply),
                  [reply](const std::shared_ptr<Exchange>& exchange) {
                    exchange->Respond({.body = std::move(*reply)});
                  });
  };
  const Route::Query info = [&](const Call& /*call*/) -> absl::StatusOr<Response> {
    v1::GetServerInfoRequest request;
    request.set_describe_pipelines(true);
    v1::GetServerInfoResponse reply;
    TM_RETURN_IF_ERROR(service.GetServerInfo(request, {}, reply));
    return InProtobufJson(reply);
  };
  const Route::Query reload = [&](const Call& call) -> absl::StatusOr<Response> {
    v1::ReloadResponse reply;
    TM_RETURN_IF_ERROR(service.Reload(
        {}, [&] { return call.StillWanted(); }, reply));
    return InProtobufJson(reply);
  };
  const Route::Query list = [&](const Call& call) { return ListResidents(service, call); };
  const Route::Query remove = [&](const Call& call) { return DeleteResident(service, call); };
  const Route::Query metrics = [&](const Call& /*call*/) { return MetricsResponse(service); };
  const Route::Open health = [&] {
    const bool ready = service.ready;
    return Response{.code = ready ? 200 : 503,
                    .content_type = "text/plain",
                    .body = ReplyBody(ready ? "SERVING\n" : "NOT_SERVING\n")};
  };
  router.Add({"POST", "/v1/run", run});
  router.Add({"GET", "/v1/info", info});
  router.Add({"POST", "/v1/reload", reload, /*waits=*/true});
  router.Add({"GET", "/v1/residents", list, /*waits=*/true});
  router.Add({"DELETE", "/v1/residents/**", remove, /*waits=*/true});
  router.Add({"GET", "/metrics", metrics});
  router.Add({"GET", "/healthz", health});
  router.Add({"GET", "/", PageFile("text/html; charset=utf-8", kPageHtml)});
  router.Add({"GET", "/status.css", PageFile("text/css; charset=utf-8", kPageStyle)});
  router.Add({"GET", "/status.js", PageFile("text/javascript; charset=utf-8", kPageScript)});
}

}  // namespace tensormill::http
