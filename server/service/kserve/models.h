// Every model that the KServe service has, with its statistics.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "inference/kserve.pb.h"
#include "kernels/core/mutex.h"
#include "server/service/kserve/onnx_models.h"
#include "server/service/service.h"

namespace tensormill::service::kserve {

inline constexpr const char* kModelVersion = "1";

struct Model {
  absl::Status failure() const {
    return pipeline != nullptr ? pipeline->failure : absl::OkStatus();
  }
  // Whether it was loaded, and every network that it needs has a worker.
  absl::Status CheckReady() const;

  std::shared_ptr<const Catalogue> catalogue;  // which holds the pipeline
  std::string name;
  // One of these is null.
  const OnnxModel* onnx = nullptr;
  const Pipeline* pipeline = nullptr;
};

// Thread-safe.
class Models {
 public:
  using Statistics = inference::ModelStatisticsResponse::Model;

  explicit Models(const Service& service) : service_(service) {}

  // NOT_FOUND lists the known ones.
  absl::StatusOr<Model> Find(const std::string& name, const std::string& version) const;
  std::map<std::string, Model> List() const;

  // These go by the name, and so outlast a reload.
  void Record(const Model& model, const Result& result, double seconds) const;
  Statistics StatisticsOf(const Model& model) const;

 private:
  const Service& service_;
  mutable Mutex mutex_;
  mutable std::map<std::string, Statistics> statistics_ TM_GUARDED_BY(mutex_);
};

}  // namespace tensormill::service::kserve
