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

void Models::Record(const Model& model, const Result& result, double seconds) const {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  const MutexLock lock(mutex_);
  Statistics& statistics = statistics_[model.name];
  statistics.set_last_inference(now / std::chrono::milliseconds(1));
  inference::ModelStatisticsResponse::Stages& stages = *statistics.mutable_inference_stats();
  if (!result.status.ok()) return Add(seconds, stages.mutable_fail());
  statistics.set_inference_count(statistics.inference_count() + 1);
  statistics.set_execution_count(statistics.inference_count());
  Add(seconds, stages.mutable_success());
  Add(result.times.queue_seconds, stages.mutable_queue());
  Add(result.times.copy_in_seconds, stages.mutable_compute_input());
  Add(result.times.compute_seconds, stages.mutable_compute_infer());
  Add(result.times.copy_out_seconds, stages.mutable_compute_output());
}

Models::Statistics Models::StatisticsOf(const Model& model) const {
  const MutexLock lock(mutex_);
  Statistics statistics = statistics_[model.name];
  statistics.set_name(model.name);
  statistics.set_version(kModelVersion);
  // In JSON, a stage that has never been set would be left out.
  inference::ModelStatisticsResponse::Stages& stages = *statistics.mutable_inference_stats();
  stages.mutable_success();
  stages.mutable_fail();
  stages.mutable_queue();
  inference::ModelStatisticsResponse::Batch batch;
  batch.set_batch_size(1);
  *batch.mutable_compute_input() = *stages.mutable_compute_input();
  *batch.mutable_compute_infer() = *stages.mutable_compute_infer();
  *batch.mutable_compute_output() = *stages.mutable_compute_output();
  if (statistics.execution_count() > 0) *statistics.add_batch_stats() = batch;
  return statistics;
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

std::map<std::string, Model> Models::List() const {
  const std::shared_ptr<const Catalogue> catalogue = service_.catalogue();
  std::map<std::string, Model> models;
  for (const auto& [name, pipeline] : catalogue->pipelines)
    models.try_emplace(name, Model{catalogue, name, nullptr, &pipeline});
  for (const OnnxModel& onnx : OnnxModels())
    models.try_emplace(onnx.name, Model{catalogue, onnx.name, &onnx, nullptr});
  return models;
}

absl::StatusOr<Model> Models::Find(const std::string& name, const std::string& version) const {
  Model model{service_.catalogue(), name};
  // Pipelines come first, so that a new op never takes the name of a file that a user has.
  const Pipelines& pipelines = model.catalogue->pipelines;
  if (const auto found = pipelines.find(name); found != pipelines.end()) {
    model.pipeline = &found->second;
  } else if (model.onnx = FindOnnxModel(name); model.onnx == nullptr) {
    return UnknownName("model", name, List());
  }
  if (version.empty() || version == kModelVersion) return model;
  return absl::NotFoundError(absl::StrCat("version ", Quoted(version), " of model ", name,
                                          " is unknown, expected ", kModelVersion));
}

}  // namespace tensormill::service::kserve
