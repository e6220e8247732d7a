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

}  // namespace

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
