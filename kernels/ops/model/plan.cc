// Model has no kernel, since a worker runs the network between two programs. Its plan gives the
// types that the network's file declares, so that the steps after it can be checked beforehand.
#include <algorithm>
#include <numeric>
#include <optional>

#include "absl/strings/str_join.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "kernels/ops/model/network_type.h"
#include "kernels/plan/ops.h"

namespace tensormill {
namespace {

std::string ListTensorNames(std::span<const DeclaredTensor> tensors) {
  return absl::StrJoin(
      tensors, ", ", [](std::string* out, const DeclaredTensor& one) { *out += Quoted(one.name); });
}

// With no `names`, every position in order.
absl::StatusOr<std::vector<int>> FindTensors(const std::vector<std::string>& names,
                                             std::span<const DeclaredTensor> tensors,
                                             const ModelOp& op, const char* kind) {
  std::vector<int> positions(names.empty() ? tensors.size() : 0);
  std::iota(positions.begin(), positions.end(), 0);
  for (const std::string& name : names) {
    const auto found = std::ranges::find(tensors, name, &DeclaredTensor::name);
    if (found == tensors.end()) {
      return Invalid("network ", Quoted(op.name), " has no ", kind, " ", Quoted(name),
                     ", expected one of ", ListTensorNames(tensors));
    }
    const auto position = static_cast<int>(found - tensors.begin());
    if (std::ranges::count(positions, position) > 0) {
      return Invalid("the ", kind, " ", Quoted(name), " is named twice, expected once");
    }
    positions.push_back(position);
  }
  return positions;
}

bool Accepts(const TensorType& declared, const TensorType& given) {
  return declared.rank() == 0 ? declared.dtype == given.dtype : Fits(given, declared);
}

struct InputAxis {
  size_t input;
  size_t axis;
};

std::optional<InputAxis> FindInputAxis(const NetworkType& network, const std::string& name) {
  for (size_t i = 0; !name.empty() && i < network.inputs().size(); ++i) {
    const std::vector<std::string>& names = network.inputs()[i].axis_names;
    const auto found = std::ranges::find(names, name);
    if (found != names.end()) return InputAxis{i, static_cast<size_t>(found - names.begin())};
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<std::vector<int>> MatchNetworkInputs(const ModelOp& op,
                                                    std::span<const TensorType> given) {
  if (op.network == nullptr) return Invalid("only a server runs networks");
  const std::span<const DeclaredTensor> declared = op.network->inputs();
  TM_ASSIGN_OR_RETURN(const auto fed, FindTensors(op.input_names, declared, op, "input"));
  if (given.size() != declared.size()) {
    return Invalid("got ", given.size(), given.size() == 1 ? " input" : " inputs", ", expected ",
                   declared.size(), " (", ListTensorNames(declared), ")");
  }
  if (fed.size() != given.size()) {
    return Invalid("input_names has ", fed.size(), " names, expected none or ", given.size());
  }
  std::vector<int> sources(declared.size());
  for (int i = 0; i < std::ssize(given); ++i) {
    const DeclaredTensor& wanted = declared[fed[i]];
    if (!Accepts(wanted.type, given[i])) {
      return Invalid("input ", Quoted(wanted.name), " of network ", Quoted(op.name), " is ",
                     ToString(given[i]), ", expected ", ToString(wanted.type));
    }
    sources[fed[i]] = i;
  }
  return sources;
}

absl::StatusOr<std::vector<int>> MatchNetworkOutputs(const ModelOp& op) {
  if (op.max_size < 0) return Invalid("max_size is ", op.max_size, ", expected 0 or more");
  return FindTensors(op.output_names, op.network->outputs(), op, "output");
}

Dims UnknownAxes(const NetworkType& network, const DeclaredTensor& output) {
  Dims axes;
  for (int axis = 0; axis < output.type.rank(); ++axis) {
    if (output.type.shape[axis] >= 0 || FindInputAxis(network, output.axis_names[axis])) continue;
    axes.push_back(axis);
  }
  return axes;
}

namespace plan {

absl::StatusOr<Values> Plan(const ModelOp& op, Inputs inputs, Builder& builder) {
  std::vector<TensorType> given;
  for (const Value& input : inputs) given.push_back(input.type);
  TM_ASSIGN_OR_RETURN(const std::vector<int> sources, MatchNetworkInputs(op, given));
  TM_ASSIGN_OR_RETURN(const std::vector<int> chosen, MatchNetworkOutputs(op));
  Values results;
  int64_t padded_axes = 0;
  for (const int position : chosen) {
    const DeclaredTensor& output = op.network->outputs()[position];
    TensorType type = output.type;
    if (type.rank() == 0) builder.draft().program.guesses_sizes = true;  // or has unknown rank
    for (int axis = 0; axis < type.rank(); ++axis) {
      if (type.shape[axis] >= 0) continue;
      if (const auto same = FindInputAxis(*op.network, output.axis_names[axis])) {
        type.shape[axis] = given[sources[same->input]].shape[same->axis];
      } else if (op.max_size > 0) {
        type.shape[axis] = op.max_size;
        ++padded_axes;
      } else {
        type.shape[axis] = kExampleSize;
        builder.draft().program.guesses_sizes = true;
      }
    }
    TM_ASSIGN_OR_RETURN(results.emplace_back(), builder.NewTensor(std::move(type)));
  }
  if (op.max_size > 0) {
    TM_ASSIGN_OR_RETURN(results.emplace_back(), builder.NewTensor({DType::kInt64, {padded_axes}}));
  }
  return results;
}

}  // namespace plan
}  // namespace tensormill
