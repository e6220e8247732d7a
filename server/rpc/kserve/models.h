// Every model that the KServe service has, with its statistics.
#pragma once

#include <map>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "inference/kserve.pb.h"
#include "server/rpc/kserve/onnx_models.h"
#include "server/rpc/pipeline.h"

namespace tensormill::rpc::kserve {

inline constexpr const char* kModelVersion = "1";

// Thread-safe.
class Model {
 public:
  using Statistics = inference::ModelStatisticsResponse::Model;

  Model(const std::string& name, const OnnxModel* onnx, const Pipeline* pipeline);

  void Record(const Result& result, double seconds) const;
  Statistics statistics() const;

  const std::string name;
  // One of these is null.
  const OnnxModel* const onnx;
  const Pipeline* const pipeline;

 private:
  mutable std::mutex mutex_;
  mutable Statistics statistics_;  // guarded by mutex_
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

}  // namespace tensormill::rpc::kserve
