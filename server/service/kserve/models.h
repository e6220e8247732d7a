// Every model that the KServe service has, with its statistics.
#pragma once

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "inference/kserve.pb.h"
#include "kernels/core/mutex.h"
#include "server/service/kserve/onnx_models.h"
#include "server/service/pipeline.h"

namespace tensormill::service::kserve {

inline constexpr const char* kModelVersion = "1";

// Thread-safe.
class Model {
 public:
  using Statistics = inference::ModelStatisticsResponse::Model;

  Model(const std::string& name, const OnnxModel* onnx, const Pipeline* pipeline);

  void Record(const Result& result, double seconds) const;
  Statistics statistics() const;
  absl::Status failure() const {
    return pipeline != nullptr ? pipeline->failure : absl::OkStatus();
  }
  // Whether it was loaded, and every network that it needs has a worker.
  absl::Status CheckReady() const;

  const std::string name;
  // One of these is null.
  const OnnxModel* const onnx;
  const Pipeline* const pipeline;

 private:
  mutable Mutex mutex_;
  mutable Statistics statistics_ TM_GUARDED_BY(mutex_);
};

class Models {
 public:
  explicit Models(const Pipelines& pipelines);

  // NOT_FOUND lists the known ones.
  absl::StatusOr<const Model*> Find(const std::string& name, const std::string& version) const;

  const std::map<std::string, Model>& by_name() const { return by_name_; }

 private:
  std::map<std::string, Model> by_name_;
};

}  // namespace tensormill::service::kserve
