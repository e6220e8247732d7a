#include "server/networks/batch.h"

#include <algorithm>
#include <utility>

#include "kernels/core/status_macros.h"
#include "server/networks/channel.h"

namespace tensormill::networks {
namespace {

int64_t TotalRows(std::span<const WaitingCall> calls) {
  int64_t rows = 0;
  for (const WaitingCall& waiting : calls) rows += waiting.rows();
  return rows;
}

absl::Status Nonsense() { return absl::UnavailableError("its worker's reply makes no sense"); }

}  // namespace

int64_t WaitingCall::rows() const {
  const Dims& first = call.inputs.front().type.shape;
  const auto shares_rows = [&](const HostTensor& input) {
    return input.type.rank() > 0 && input.type.shape[0] == first[0];
  };
  return !runs_alone && std::ranges::all_of(call.inputs, shares_rows) ? first[0] : 0;
}

bool WaitingCall::CanJoin(const WaitingCall& other) const {
  const auto have_like_rows = [](const HostTensor& a, const HostTensor& b) {
    return std::ranges::equal(std::span(a.type.shape).subspan(1),
                              std::span(b.type.shape).subspan(1));
  };
  return rows() > 0 && other.rows() > 0 &&
         std::ranges::equal(call.inputs, other.call.inputs, have_like_rows);
}

absl::StatusOr<TensorType> TypeOf(const wire::Tensor& tensor) {
  if (tensor.dtype() >= kDTypeCount || tensor.shape_size() > kMaxRank) return Nonsense();
  return TensorType{static_cast<DType>(tensor.dtype()),
                    Dims(tensor.shape().begin(), tensor.shape().end())};
}

absl::StatusOr<wire::Run> WriteInputs(const Batch& batch, std::span<std::byte> buffer) {
  wire::Run run;
  int64_t offset = 0;
  for (size_t i = 0; i < batch.front().call.inputs.size(); ++i) {
    const TensorType& type = batch.front().call.inputs[i].type;
    wire::Tensor& joined = *run.add_inputs();
    joined.set_dtype(static_cast<uint32_t>(type.dtype));
    joined.mutable_shape()->Assign(type.shape.begin(), type.shape.end());
    if (batch.size() > 1) joined.set_shape(0, TotalRows(batch));
    joined.set_offset(offset);
    for (const WaitingCall& waiting : batch) {
      const HostTensor& input = waiting.call.inputs[i];
      const std::span<const std::byte> bytes(input.data.data(), input.type.bytes());
      if (std::ssize(bytes) > std::ssize(buffer) - offset) {
        return absl::ResourceExhaustedError("its inputs are larger than --network-limit");
      }
      if (type.dtype == DType::kBool) {  // any byte but 0 is true here, and only 1 is there
        std::ranges::transform(bytes, buffer.data() + offset,
                               [](std::byte byte) { return std::min(byte, std::byte{1}); });
      } else {
        std::copy(bytes.begin(), bytes.end(), buffer.data() + offset);
      }
      offset += std::ssize(bytes);
    }
    offset = AlignInBuffer(offset);
  }
  run.set_outputs_offset(offset);
  return run;
}

absl::StatusOr<int64_t> CheckOutputs(const wire::Reply& reply, size_t count,
                                     std::span<const std::byte> buffer) {
  if (std::cmp_not_equal(reply.outputs_size(), count)) return Nonsense();
  int64_t end = 0;
  for (const wire::Tensor& output : reply.outputs()) {
    TM_ASSIGN_OR_RETURN(const TensorType type, TypeOf(output));
    if (!CheckType(type).ok() || output.offset() < 0 ||
        output.offset() > std::ssize(buffer) - type.bytes()) {
      return Nonsense();
    }
    end = std::max(end, output.offset() + type.bytes());
  }
  return end;
}

bool CanSplit(const Batch& batch, const wire::Reply& reply) {
  const auto has_all_rows = [rows = TotalRows(batch)](const wire::Tensor& output) {
    return output.shape_size() > 0 && output.shape(0) == rows;
  };
  return batch.size() == 1 || std::ranges::all_of(reply.outputs(), has_all_rows);
}

absl::StatusOr<std::vector<HostTensor>> ReadOutputs(const Batch& batch, size_t call,
                                                    const wire::Reply& reply,
                                                    std::span<const std::byte> buffer,
                                                    BufferPool& pool) {
  std::vector<HostTensor> outputs;
  for (const wire::Tensor& output : reply.outputs()) {
    TensorType type = *TypeOf(output);
    int64_t offset = output.offset();
    if (batch.size() > 1) {
      offset += type.bytes() / type.shape[0] * TotalRows(std::span(batch).first(call));
      type.shape[0] = batch[call].rows();
    }
    TM_ASSIGN_OR_RETURN(Block block, pool.Take(type.bytes()));
    std::copy_n(buffer.data() + offset, type.bytes(), block.data());
    outputs.push_back({std::move(type), std::move(block)});
  }
  return outputs;
}

}  // namespace tensormill::networks
