#include "server/service/kserve/models.h"

#include <chrono>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/core/text.h"

namespace tensormill::service::kserve {
namespace {

void Add(double seconds, inference::ModelStatisticsResponse::Duration* total) {
  total->set_count(total->count() + 1);
  total->set_ns(total->ns() + static_cast<uint64_t>(seconds * 1e9));
}

}  // namespace

Model::Model(const std::string& name, const OnnxModel* onnx, const Pipeline* pipeline)
    : name(name), onnx(onnx), pipeline(pipeline) {
  statistics_.set_name(name);
  statistics_.set_version(kModelVersion);
}

void Model::Record(const Result& result, double seconds) const {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  const MutexLock lock(mutex_);
  statistics_.set_last_inference(now / std::chrono::milliseconds(1));
  inference::ModelStatisticsResponse::Stages& stages = *statistics_.mutable_inference_stats();
  if (!result.status.ok()) return Add(seconds, stages.mutable_fail());
  statistics_.set_inference_count(statistics_.inference_count() + 1);
  statistics_.set_execution_count(statistics_.inference_count());
  Add(seconds, stages.mutable_success());
  Add(result.times.queue_seconds, stages.mutable_queue());
  Add(result.times.copy_in_seconds, stages.mutable_compute_input());
  Add(result.times.compute_seconds, stages.mutable_compute_infer());
  Add(result.times.copy_out_seconds, stages.mutable_compute_output());
}

Model::Statistics Model::statistics() const {
  const MutexLock lock(mutex_);
  return statistics_;
}

absl::Status Model::CheckReady() const {
  if (pipeline == nullptr) return absl::OkStatus();
  for (const Step& step : pipeline->steps.list()) {
    const auto* op = std::get_if<ModelOp>(&step.op);
    if (op == nullptr) continue;
    const NetworkState state = NetworkOf(*op).state();
    if (state.device.empty()) return absl::UnavailableError(state.failure);
  }
  return pipeline->failure;
}

Models::Models(const Pipelines& pipelines) {
  // Pipelines come first, so that a new op never takes the name of a file that a user has.
  for (const auto& [name, pipeline] : pipelines)
    by_name_.try_emplace(name, name, nullptr, &pipeline);
  for (const OnnxModel& onnx : OnnxModels())
    by_name_.try_emplace(onnx.name, onnx.name, &onnx, nullptr);
}

absl::StatusOr<const Model*> Models::Find(const std::string& name,
                                          const std::string& version) const {
  const auto found = by_name_.find(name);
  if (found == by_name_.end()) {
    const auto add_name = [](std::string* out, const auto& entry) { *out += entry.first; };
    return absl::NotFoundError(absl::StrCat("model ", Quoted(name), " is unknown, expected one of ",
                                            absl::StrJoin(by_name_, ", ", add_name)));
  }
  if (version.empty() || version == kModelVersion) return &found->second;
  return absl::NotFoundError(absl::StrCat("version ", Quoted(version), " of model ", name,
                                          " is unknown, expected ", kModelVersion));
}

}  // namespace tensormill::service::kserve
