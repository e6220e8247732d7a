#include "client/cpp/cli/json.h"

#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "client/cpp/cli/print.h"

namespace tensormill::cli {
namespace {

using Json = nlohmann::ordered_json;

// A path can have bytes that are not UTF-8, which JSON cannot. Each becomes U+FFFD.
std::string Dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Json OrNull(const std::string& text) { return text.empty() ? Json() : Json(text); }

template <typename Item, typename Describe>
Json ListOf(const std::vector<Item>& items, const Describe& describe) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(describe(item));
  return list;
}

Json WithType(Json object, const TensorType& type) {
  object["dtype"] = DTypeName(type.dtype);
  object["shape"] = std::vector<int64_t>(type.shape.begin(), type.shape.end());
  return object;
}

// JSON has no such numbers as the first three, so they are strings, as in a request. A float has a
// fraction or an exponent, so that a parser keeps it a float, and keeps the sign of a zero.
std::string JsonElement(const client::Array& array, int64_t index) {
  std::string text = FormatElement(array.dtype(), array.data(), index);
  if (!IsFloat(array.dtype())) return text;
  if (text == "nan") return R"("NaN")";
  if (text == "inf") return R"("Infinity")";
  if (text == "-inf") return R"("-Infinity")";
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

// Not by the library, which would take 16 bytes an element and give a float32 a double's digits.
void AppendValues(const client::Array& array, int axis, int64_t& index, std::string& text) {
  if (axis == array.type().rank()) {
    text += JsonElement(array, index++);
    return;
  }
  text += '[';
  for (int64_t i = 0; i < array.shape()[axis]; ++i) {
    if (i > 0) text += ',';
    AppendValues(array, axis + 1, index, text);
  }
  text += ']';
}

void AppendOutput(const std::string& name, const client::Array& array, const Target& target,
                  std::string& text) {
  Json output = WithType({{"name", OrNull(name)}}, array.type());
  if (!target.path.empty()) output["file"] = target.path;
  if (!target.tensor.empty()) output["tensor"] = target.tensor;
  text += Dump(output);
  if (!target.path.empty()) return;
  text.back() = ',';
  text += R"("values":)";
  if (int64_t index = 0; array.type().count() > 0) {
    AppendValues(array, 0, index, text);
  } else {
    text += "[]";  // Its other axes may be of any size.
  }
  text += '}';
}

Json DescribeResident(const client::ResidentInfo& resident) {
  Json json = WithType({{"name", resident.name}}, resident.type);
  const bool expires = resident.ttl != absl::InfiniteDuration();
  json.update({{"version", resident.version},
               {"device", resident.device},
               {"ttl_seconds", expires ? Json(absl::ToDoubleSeconds(resident.ttl)) : Json()},
               {"transient", resident.transient},
               {"lost", resident.lost}});
  return json;
}

Json DescribeExecution(const client::Response& response) {
  const client::Execution& ran = response.execution;
  const auto network = [](const client::Execution::Network& one) -> Json {
    return {{"step", one.step},
            {"name", one.name},
            {"device", one.device},
            {"batch_size", one.batch_size},
            {"compute_seconds", absl::ToDoubleSeconds(one.compute)}};
  };
  return {{"device", ran.device},
          {"reason", ran.reason},
          {"kernels", ran.kernels},
          {"fused", ran.fused},
          {"networks", ListOf(ran.networks, network)},
          {"input_routes", ListOf(response.input_routes, RouteName)},
          {"output_routes", ListOf(response.output_routes, RouteName)},
          {"queue_seconds", absl::ToDoubleSeconds(ran.queue)},
          {"copy_in_seconds", absl::ToDoubleSeconds(ran.copy_in)},
          {"compute_seconds", absl::ToDoubleSeconds(ran.compute)},
          {"copy_out_seconds", absl::ToDoubleSeconds(ran.copy_out)}};
}

Json DescribeTensor(const client::ServerInfo::Network::Tensor& tensor) {
  return WithType({{"name", tensor.name}}, tensor.type);
}

Json DescribePipeline(const client::ServerInfo::Pipeline& pipeline) {
  const auto input = [](const client::ServerInfo::Pipeline::Input& one) {
    Json json = WithType({{"name", one.name}}, one.type);
    const Dims& example = one.example_shape;
    json.update({{"description", OrNull(one.description)},
                 {"has_default", one.has_default},
                 {"resident", OrNull(one.resident)},
                 {"example_shape", std::vector<int64_t>(example.begin(), example.end())},
                 {"is_picture_file", one.is_picture_file}});
    return json;
  };
  return {{"name", pipeline.name},
          {"description", OrNull(pipeline.description)},
          {"inputs", ListOf(pipeline.inputs, input)},
          {"outputs", ListOf(pipeline.outputs, DescribeTensor)},
          {"failure", OrNull(pipeline.failure)}};
}

Json DescribeError(const client::ModelError& error) {
  return {{"name", error.name},
          {"message", error.message},
          {"old_version_serves", error.old_version_serves}};
}

Json DescribeNetwork(const client::ServerInfo::Network& network) {
  return {{"name", network.name},
          {"inputs", ListOf(network.inputs, DescribeTensor)},
          {"outputs", ListOf(network.outputs, DescribeTensor)},
          {"device", OrNull(network.device)},
          {"max_batch", network.max_batch},
          {"failure", OrNull(network.failure)}};
}

}  // namespace

std::string ToJson(const client::Response& response, const std::vector<Target>& targets) {
  std::string text = R"({"outputs":[)";
  for (size_t i = 0; i < targets.size(); ++i) {
    if (i > 0) text += ',';
    AppendOutput(response.names[i], response.outputs[i], targets[i], text);
  }
  absl::StrAppend(&text, R"(],"residents":)", Dump(ListOf(response.residents, DescribeResident)),
                  R"(,"execution":)", Dump(DescribeExecution(response)), "}\n");
  return text;
}

std::string ToJson(const std::vector<TensorType>& plan) {
  const auto output = [](const TensorType& type) { return WithType(Json::object(), type); };
  return Dump({{"outputs", ListOf(plan, output)}}) + "\n";
}

std::string ToJson(const client::ServerInfo& info) {
  const auto device = [](const client::ServerInfo::Device& one) -> Json {
    return {{"name", one.name},
            {"description", one.description},
            {"parallelism", one.parallelism},
            {"failure", OrNull(one.failure)}};
  };
  const auto backend = [](const client::ServerInfo::UnusedBackend& one) -> Json {
    return {{"name", one.name}, {"reason", one.reason}};
  };
  Json store;
  if (!info.store.directory.empty()) {
    store = {{"directory", info.store.directory},
             {"save_seconds", absl::ToDoubleSeconds(info.store.save_interval)},
             {"failure", OrNull(info.store.failure)}};
  }
  const Json json = {{"version", info.version},
                     {"devices", ListOf(info.devices, device)},
                     {"unused_backends", ListOf(info.unused_backends, backend)},
                     {"calibrated", info.calibrated},
                     {"max_message_bytes", info.max_message_bytes},
                     {"memory_limit_bytes", info.memory_limit_bytes},
                     {"resident_limit_bytes", info.resident_limit_bytes},
                     {"store", store},
                     {"max_stream_requests", info.max_stream_requests},
                     {"shared_memory_read", info.shared_memory_read},
                     {"shared_memory_write", info.shared_memory_write},
                     {"pipelines", info.pipelines},
                     {"networks", ListOf(info.networks, DescribeNetwork)},
                     {"pipeline_details", ListOf(info.pipeline_details, DescribePipeline)},
                     {"model_errors", ListOf(info.model_errors, DescribeError)}};
  return Dump(json) + "\n";
}

std::string ToJson(const client::ReloadReport& report) {
  const Json json = {{"added", report.added},
                     {"replaced", report.replaced},
                     {"removed", report.removed},
                     {"unloaded", report.unloaded},
                     {"errors", ListOf(report.errors, DescribeError)}};
  return Dump(json) + "\n";
}

std::string ToJson(const std::vector<client::ResidentInfo>& residents) {
  return Dump({{"residents", ListOf(residents, DescribeResident)}}) + "\n";
}

std::string ToJson(const BenchReport& report) {
  const Json round_trip = {{"p50", report.p50_seconds},
                           {"p90", report.p90_seconds},
                           {"p99", report.p99_seconds},
                           {"max", report.max_seconds}};
  const Json json = {{"requests", report.requests},
                     {"seconds", report.seconds},
                     {"requests_per_second", report.RequestsPerSecond()},
                     {"round_trip_seconds", round_trip},
                     {"devices", report.requests_by_device}};
  return Dump(json) + "\n";
}

std::string ServingJson(const std::string& address) {
  return Dump({{"serving", true}, {"address", address}}) + "\n";
}

std::string DeletedJson(const std::string& name) { return Dump({{"deleted", name}}) + "\n"; }

}  // namespace tensormill::cli
