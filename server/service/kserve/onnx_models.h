// ONNX ops as models: each turns its inputs and attributes into steps.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/engine/request.h"
#include "server/service/codec.h"

namespace tensormill::service::kserve {

class Node;

struct OnnxModel {
  const char* name;
  const char* inputs;  // for people; those in brackets are optional
  size_t min_inputs;
  size_t max_inputs;
  size_t outputs;
  absl::StatusOr<Op> (*translate)(Node& node);
  // If set, the step gives padded picks, and this makes ONNX's output of them.
  std::vector<int64_t> (*select)(const Result::Output& picks) = nullptr;
  // Whether the op takes two inputs, and becomes a step for each input after the first.
  bool folds = false;
};

std::span<const OnnxModel> OnnxModels();
const OnnxModel* FindOnnxModel(std::string_view name);  // null if there is none

class Parameters;

// Gives `request`, whose inputs are in ONNX's order and have their types, its steps. Their
// outputs are named output0, output1 in ONNX's order. Inputs that decide a shape are read here.
absl::Status Translate(const OnnxModel& model, Parameters& attributes, SharedMemory& shared_memory,
                       StepsCache& cache, Request& request);

}  // namespace tensormill::service::kserve
