#include "server/doors/http/tf_serving_routes.h"

#include <memory>
#include <string>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "server/doors/http/predict_json.h"
#include "server/service/kserve/tf_serving.h"

namespace tensormill::http {
namespace {

namespace tf = tensorflow::serving;
using service::kserve::KServe;

// `arguments` are a name, and perhaps a version.
absl::StatusOr<tf::ModelSpec> SpecOf(const std::vector<std::string>& arguments) {
  tf::ModelSpec spec;
  spec.set_name(arguments[0]);
  int64_t version = 0;
  if (arguments.size() > 1 && !absl::SimpleAtoi(arguments[1], &version))
    return Invalid("the version is ", Quoted(arguments[1]), ", expected 1, or 0 for the latest");
  spec.mutable_version()->set_value(version);
  return spec;
}

absl::StatusOr<Response> ModelStatus(const KServe& kserve, const Call& call) {
  tf::GetModelStatusRequest request;
  TM_ASSIGN_OR_RETURN(*request.mutable_model_spec(), SpecOf(call.arguments));
  tf::GetModelStatusResponse reply;
  TM_RETURN_IF_ERROR(GetModelStatus(kserve, request, reply));
  const tf::GetModelStatusResponse::Version& one = reply.model_version_status(0);
  const auto code = static_cast<absl::StatusCode>(one.status().error_code());
  // KServe's clients read the name and the readiness.
  return Response{
      .body = ReplyBody(absl::StrCat(
          R"({"name":)", JsonString(call.arguments[0]), R"(,"ready":)",
          code == absl::StatusCode::kOk ? "true" : "false",
          R"(,"model_version_status":[{"version":")", one.version(), R"(","state":")",
          tf::GetModelStatusResponse::State_Name(one.state()), R"(","status":{"error_code":")",
          absl::StatusCodeToString(code), R"(","error_message":)",
          JsonString(one.status().error_message()), "}}]}\n"))};
}

absl::StatusOr<Response> SignatureMetadata(const KServe& kserve, const Call& call) {
  TM_ASSIGN_OR_RETURN(const tf::ModelSpec spec, SpecOf(call.arguments));
  TM_ASSIGN_OR_RETURN(const tf::SignatureDefMap signatures, SignaturesOf(kserve, spec));
  const auto& [name, signature] = *signatures.signature_def().begin();
  const auto add_size = [](std::string* json, const tf::TensorShape::Dim& dim) {
    absl::StrAppend(json, R"({"size":")", dim.size(), R"("})");
  };
  const auto add_tensor = [&](std::string* json, const auto& entry) {
    const tf::SignatureDefMap::TensorInfo& tensor = entry.second;
    absl::StrAppend(json, JsonString(entry.first), R"(:{"name":)", JsonString(tensor.name()),
                    R"(,"dtype":")", tf::DataType_Name(tensor.dtype()),
                    R"(","tensorShape":{"dim":[)",
                    absl::StrJoin(tensor.tensor_shape().dim(), ",", add_size), "]}}");
  };
  // In protobuf's camel case, which is what ovmsclient reads.
  return Response{
      .body = ReplyBody(absl::StrCat(
          R"({"modelSpec":{"name":)", JsonString(spec.name()), R"(,"version":")",
          service::kserve::kModelVersion, R"("},"metadata":{"signature_def":{"signatureDef":{)",
          JsonString(name), R"(:{"inputs":{)", absl::StrJoin(signature.inputs(), ",", add_tensor),
          R"(},"outputs":{)", absl::StrJoin(signature.outputs(), ",", add_tensor),
          R"(},"methodName":)", JsonString(signature.method_name()), "}}}}}\n"))};
}

// The path's last part ends in the verb.
absl::StatusOr<tf::ModelSpec> PredictedSpec(std::vector<std::string> arguments) {
  constexpr std::string_view kVerb = ":predict";
  std::string& last = arguments.back();
  if (!last.ends_with(kVerb)) {
    return absl::NotFoundError(
        absl::StrCat("the path ends in ", Quoted(last), ", expected :predict at its end"));
  }
  last.resize(last.size() - kVerb.size());
  return SpecOf(arguments);
}

}  // namespace

void AddTfServingRoutes(service::Service& service, const KServe& kserve, Router& router) {
  const Route::Query status = [&](const Call& call) { return ModelStatus(kserve, call); };
  const Route::Query metadata = [&](const Call& call) { return SignatureMetadata(kserve, call); };
  const Route::Run predict = [&](const Call& call) {
    BufferPool& pool = service.engine().stores().pool;
    const auto prediction = std::make_shared<Prediction>();
    router.Submit(call,
                  DecodePredictJson(kserve.NewInference({}), PredictedSpec(call.arguments),
                                    call.body(), call.budget(), prediction),
                  [&router, &pool, prediction](const std::shared_ptr<Exchange>& exchange) {
                    router.Offload([&pool, prediction, exchange] {
                      exchange->Respond(ToResponse(std::move(*prediction), pool));
                    });
                  });
  };
  for (const std::string model : {"/v1/models/*", "/v1/models/*/versions/*"}) {
    router.Add({"POST", model, predict});
    router.Add({"GET", model, status});
    router.Add({"GET", model + "/metadata", metadata});
  }
}

}  // namespace tensormill::http
