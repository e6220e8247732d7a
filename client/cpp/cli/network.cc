#include "client/cpp/cli/network.h"

#include <algorithm>
#include <string>

#include "client/cpp/internal/wire.h"
#include "kernels/core/status_macros.h"

namespace tensormill::cli {
namespace {

using Network = client::ServerInfo::Network;

void NameInputs(const Network& network, Invocation& invocation) {
  v1::RunRequest& request = invocation.request;
  for (size_t i = 0; i < invocation.inputs.size(); ++i) {
    std::string& name = invocation.inputs[i].name;
    if (name.empty() && i < network.inputs.size()) name = network.inputs[i].name;
    if (name.empty()) continue;
    request.mutable_steps(0)->mutable_model()->add_input_names(name);
    const auto declared = std::ranges::find(network.inputs, name, &Network::Tensor::name);
    v1::Tensor& input = *request.add_inputs();
    input.set_name(name);
    if (declared == network.inputs.end()) continue;
    input.set_dtype(client::internal::ToWire(declared->type.dtype));
  }
}

void NameOutputs(const Network& network, v1::RunRequest& request) {
  v1::Step& step = *request.mutable_steps(0);
  v1::Model& op = *step.mutable_model();
  if (op.output_names().empty()) {
    for (const Network::Tensor& output : network.outputs) op.add_output_names(output.name);
  }
  const auto is_input = [&](const std::string& name) {
    return std::ranges::count(op.input_names(), name) > 0;
  };
  for (const std::string& name : op.output_names()) {
    step.add_outputs(is_input(name) ? "" : name);  // An output with an input's name is that input.
    request.add_outputs()->set_name(name);
  }
  if (op.max_size() == 0) return;
  std::string sizes = "sizes";
  while (is_input(sizes) || std::ranges::count(op.output_names(), sizes) > 0) sizes += '_';
  step.add_outputs(sizes);
  request.add_outputs()->set_name(sizes);
}

// By name, or else by position. Null if there is none.
template <typename Declared>
const Declared* Pick(const std::vector<Declared>& declared, const std::string& name, int position) {
  if (name.empty()) return position < std::ssize(declared) ? &declared[position] : nullptr;
  const auto found = std::ranges::find(declared, name, &Declared::name);
  return found == declared.end() ? nullptr : &*found;
}

std::optional<DeclaredInput> NetworkInput(const client::ServerInfo& info,
                                          const std::string& network, const std::string& name,
                                          int position) {
  const auto found = std::ranges::find(info.networks, network, &Network::name);
  const auto* input = found == info.networks.end() ? nullptr : Pick(found->inputs, name, position);
  if (input == nullptr) return std::nullopt;
  // A network shows a tensor of unknown rank as one with no axes.
  return DeclaredInput{input->name, input->type, "", /*any_shape=*/input->type.rank() == 0};
}

}  // namespace

bool DeclaredInput::Takes(const TensorType& given) const {
  return any_shape ? given.dtype == type.dtype : Fits(given, type);
}

std::optional<DeclaredInput> FindDeclaredInput(const client::ServerInfo& info,
                                               const v1::RunRequest& request,
                                               const std::string& name, int position) {
  for (const client::ServerInfo::Pipeline& pipeline : info.pipeline_details) {
    if (pipeline.name != request.pipeline()) continue;
    const auto* input = Pick(pipeline.inputs, name, position);
    if (input == nullptr) return std::nullopt;
    return DeclaredInput{input->name, input->type, input->description};
  }
  if (!request.pipeline().empty()) return NetworkInput(info, request.pipeline(), name, position);
  for (int i = 0; i < request.steps_size(); ++i) {
    const v1::Step& step = request.steps(i);
    const auto named = std::ranges::find(step.inputs(), name);
    const bool takes_all = i == 0 && step.inputs().empty();
    if (!step.has_model() || (!takes_all && named == step.inputs().end())) continue;
    const int place = takes_all ? position : static_cast<int>(named - step.inputs().begin());
    const auto& names = step.model().input_names();
    return NetworkInput(info, step.model().name(), place < names.size() ? names[place] : "", place);
  }
  return std::nullopt;
}

absl::StatusOr<Invocation> NameNetworkTensors(const client::ServerInfo& info,
                                              Invocation invocation) {
  const auto network =
      std::ranges::find(info.networks, invocation.request.steps(0).model().name(), &Network::name);
  if (network == info.networks.end() || network->outputs.empty()) return invocation;
  NameInputs(*network, invocation);
  NameOutputs(*network, invocation.request);
  if (std::ssize(invocation.outputs) > invocation.request.outputs_size()) {
    return Invalid("-o is given ", invocation.outputs.size(), " times, expected at most ",
                   invocation.request.outputs_size());
  }
  return invocation;
}

}  // namespace tensormill::cli
