#include "server/engine/network_step.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"

namespace tensormill {
namespace {

Input AsInput(std::string name, HostTensor tensor, int step) {
  return {.name = std::move(name),
          .type = std::move(tensor.type),
          .source = std::make_shared<const Block>(std::move(tensor.data)),
          .step = step};
}

// Copies the part of `from` whose first `axis` coordinates are fixed.
void CopyIntoCorner(const std::byte* from, const TensorType& from_type, std::byte* to,
                    const TensorType& to_type, int axis, int64_t from_bytes, int64_t to_bytes) {
  if (from_bytes == to_bytes || axis + 1 == from_type.rank()) {
    std::memcpy(to, from, from_bytes);
    return;
  }
  from_bytes /= from_type.shape[axis];
  to_bytes /= to_type.shape[axis];
  for (int64_t i = 0; i < from_type.shape[axis]; ++i) {
    CopyIntoCorner(from + i * from_bytes, from_type, to + i * to_bytes, to_type, axis + 1,
                   from_bytes, to_bytes);
  }
}

// Adds the sizes that the padded axes had to `sizes`.
absl::Status PadUnknownAxes(const ModelOp& op, const DeclaredTensor& declared, BufferPool& pool,
                            HostTensor& tensor, std::vector<int64_t>& sizes) {
  if (tensor.type.rank() != declared.type.rank()) {
    return Invalid("output ", Quoted(declared.name), " is ", ToString(tensor.type),
                   ", and max_size needs it to have the axes that the file declares, ",
                   ToString(declared.type.shape));
  }
  TensorType padded = tensor.type;
  for (const int64_t axis : UnknownAxes(*op.network, declared)) {
    if (padded.shape[axis] > op.max_size) {
      return Invalid("output ", Quoted(declared.name), " is ", ToString(tensor.type),
                     ", expected axis ", axis, " to be no longer than max_size, ", op.max_size);
    }
    sizes.push_back(std::exchange(padded.shape[axis], op.max_size));
  }
  if (padded == tensor.type) return absl::OkStatus();
  TM_RETURN_IF_ERROR(CheckType(padded));
  TM_ASSIGN_OR_RETURN(Block block, pool.Take(padded.bytes()));
  std::memset(block.data(), 0, block.bytes());
  if (tensor.type.count() > 0) {
    CopyIntoCorner(tensor.data.data(), tensor.type, block.data(), padded, 0, tensor.type.bytes(),
                   padded.bytes());
  }
  tensor = {std::move(padded), std::move(block)};
  return absl::OkStatus();
}

absl::StatusOr<std::vector<HostTensor>> ChooseResults(const ModelOp& op,
                                                      std::vector<HostTensor> outputs,
                                                      BufferPool& pool) {
  TM_ASSIGN_OR_RETURN(const std::vector<int> chosen, MatchNetworkOutputs(op));
  std::vector<HostTensor> results;
  std::vector<int64_t> sizes;
  for (const int position : chosen) {
    results.push_back(std::move(outputs[position]));
    if (op.max_size == 0) continue;
    TM_RETURN_IF_ERROR(
        PadUnknownAxes(op, op.network->outputs()[position], pool, results.back(), sizes));
  }
  if (op.max_size == 0) return results;
  const TensorType type{DType::kInt64, {std::ssize(sizes)}};
  TM_ASSIGN_OR_RETURN(Block block, pool.Take(type.bytes()));
  std::ranges::copy(sizes, reinterpret_cast<int64_t*>(block.data()));
  results.push_back({type, std::move(block)});
  return results;
}

}  // namespace

NetworkCall BeginNetworkStep(const Program& program, Request& request, Result& result) {
  std::vector<Result::Output> outputs = std::exchange(result.outputs, {});
  result.residents.clear();  // the last part tells how the request leaves them
  std::vector<TensorType> types;
  for (int i = 0; i < std::ssize(outputs); ++i) {
    auto& [name, type, data, values_buffer] = outputs[i];
    if (i < *program.network_inputs) {
      types.push_back(type);
    } else {
      request.inputs.push_back(AsInput(std::move(name), {type, std::move(data)}, -1));
    }
  }
  NetworkCall call{
      .placement = request.placement, .priority = request.priority, .deadline = request.deadline};
  // The planner has checked these.
  const auto sources =
      MatchNetworkInputs(std::get<ModelOp>(request.steps.list()[program.end_step].op), types);
  for (const int source : *sources) {
    call.inputs.push_back({std::move(types[source]), std::move(outputs[source].data)});
  }
  return call;
}

absl::Status EndNetworkStep(int step, NetworkReply reply, BufferPool& pool, Request& request,
                            Result& result) {
  result.times.queue_seconds += reply.queue_seconds;
  result.times.compute_seconds += reply.run.seconds;
  TM_RETURN_IF_ERROR(reply.status);
  const std::span<const Step> steps = request.steps.list();
  const auto& op = std::get<ModelOp>(steps[step].op);
  const std::vector<std::string>& names = steps[step].outputs;
  TM_ASSIGN_OR_RETURN(std::vector<HostTensor> results,
                      ChooseResults(op, std::move(reply.outputs), pool));
  if (names.size() > results.size()) {
    return Invalid("names ", names.size(), " outputs, expected at most ", results.size());
  }
  for (size_t i = 0; i < results.size(); ++i) {
    request.inputs.push_back(
        AsInput(i < names.size() ? names[i] : "", std::move(results[i]), step));
  }

  result.kernels[step] = absl::StrCat("onnxruntime.", reply.run.device);
  if (std::ssize(result.networks) == step) {  // no other kind of step has run
    result.device = reply.run.device;
    result.on_gpu = reply.run.device != "cpu";
  }
  reply.run.step = step;
  reply.run.name = op.name;
  result.networks.push_back(std::move(reply.run));
  return absl::OkStatus();
}

}  // namespace tensormill
