#include "server/networks/served_network.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "server/networks/file_stamp.h"

namespace tensormill::networks {
namespace {

absl::Status Declare(const google::protobuf::RepeatedPtrField<wire::Tensor>& tensors,
                     const char* kind, std::vector<DeclaredTensor>& declared) {
  if (tensors.empty() || tensors.size() > kMaxTensors) {
    return Invalid("it has ", tensors.size(), " ", kind, ", expected 1 to ", kMaxTensors);
  }
  for (const wire::Tensor& tensor : tensors) {
    // Names go into messages, whose strings must be UTF-8.
    if (!google::protobuf::internal::IsStructurallyValidUTF8(tensor.name())) {
      return Invalid("the name ", Quoted(tensor.name()), " is not UTF-8");
    }
    TM_ASSIGN_OR_RETURN(TensorType type, TypeOf(tensor));
    for (int64_t& size : type.shape) size = std::max<int64_t>(size, -1);
    std::vector<std::string> axis_names(tensor.axis_names().begin(), tensor.axis_names().end());
    axis_names.resize(type.shape.size());
    declared.push_back({tensor.name(), std::move(type), std::move(axis_names)});
  }
  return absl::OkStatus();
}

}  // namespace

ServedNetwork::ServedNetwork(Shared& shared, Source source)
    : shared_(shared),
      source_(std::move(source)),
      content_stamp_(StampOfContent(source_.file.descriptor())),
      scheduler_(shared.options, source_.name) {}

absl::Status ServedNetwork::Start() {
  const auto add = [this](int worker) {
    runners_.push_back(std::make_unique<Runner>(shared_, source_, scheduler_, cpu_, worker,
                                                std::bind_front(&ServedNetwork::Loaded, this)));
  };
  add(kFirstCpuWorker);
  if (!scheduler_.AwaitFirstWorker()) return first_load_;
  for (int slot = 1; slot < shared_.options.cpu_slots; ++slot) add(kFirstCpuWorker + slot);
  if (shared_.options.runtime != kCpu) add(kGpuWorker);
  return absl::OkStatus();
}

void ServedNetwork::Stop() {
  scheduler_.Close();
  runners_.clear();
}

bool ServedNetwork::IsUpToDate(const std::filesystem::path& path) const {
  return StampOfFiles(path, data_files_) == stamp_;
}

const File* ServedNetwork::intact_file() const {
  return StampOfContent(source_.file.descriptor()) == content_stamp_ ? &source_.file : nullptr;
}

absl::Status ServedNetwork::Loaded(const absl::StatusOr<wire::Reply>& reply) {
  if (fingerprint_) {
    if (!reply.ok() || reply->fingerprint() == *fingerprint_) return reply.status();
    return absl::FailedPreconditionError(
        "its files have changed since the server read them; a reload serves the new ones");
  }
  first_load_ = reply.ok() ? Describe(*reply) : reply.status();
  if (!first_load_.ok()) scheduler_.Close();
  return first_load_;
}

absl::Status ServedNetwork::Describe(const wire::Reply& reply) {
  fingerprint_ = reply.fingerprint();
  stamp_ = reply.stamp();
  data_files_.assign(reply.data_files().begin(), reply.data_files().end());
  TM_RETURN_IF_ERROR(Declare(reply.inputs(), "inputs", inputs_));
  TM_RETURN_IF_ERROR(Declare(reply.outputs(), "outputs", outputs_));
  if (source_.max_batch > 0) TM_RETURN_IF_ERROR(CheckCanBatch());
  scheduler_.set_max_batch(source_.max_batch);
  return absl::OkStatus();
}

// What the outputs declare is often wrong, so each run checks those.
absl::Status ServedNetwork::CheckCanBatch() const {
  for (const DeclaredTensor& input : inputs_) {
    if (input.type.rank() > 0 && input.type.shape[0] == -1) continue;
    return Invalid("--batch names it, and its input ", Quoted(input.name), " is ",
                   ToString(input.type), ", expected a first axis that is free");
  }
  return absl::OkStatus();
}

}  // namespace tensormill::networks
