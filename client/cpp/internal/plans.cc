#include "client/cpp/internal/plans.h"

#include <algorithm>
#include <utility>

namespace tensormill::client::internal {
namespace {

constexpr size_t kMaxPlans = 256;

}  // namespace

bool ReadsResident(const v1::RunRequest& message) {
  return std::ranges::any_of(message.inputs(), &v1::Tensor::has_resident);
}

bool MayReturnMuch(const RequestState& request) {
  const v1::RunRequest& message = request.message;
  bool returns = message.outputs().empty() && message.pipeline().empty();
  for (int i = 0; i < message.outputs_size(); ++i) {
    returns |= !request.outputs[i] &&
               message.outputs(i).destination_case() == v1::Output::DESTINATION_NOT_SET;
  }
  const auto large = [](const v1::Tensor& input) {
    if (input.has_resident() && input.shape().empty()) return true;
    const absl::StatusOr<TensorType> widest = TypeFromWire(v1::Tensor::FLOAT64, input.shape());
    return !widest.ok() || widest->bytes() >= kMinStagedBytes;
  };
  return returns && std::ranges::any_of(message.inputs(), large);
}

std::string PlanQuestion(v1::RunRequest message, const std::string& steps) {
  message.set_plan_only(true);
  message.clear_id();
  message.clear_priority();
  message.clear_timeout_seconds();
  for (v1::Tensor& input : *message.mutable_inputs()) {
    if (input.has_resident()) continue;
    const bool has_numbers = input.has_values() || input.has_fill();
    input.clear_source();
    // Only numbers can take their dtype from a pipeline, and zero fits every dtype.
    if (has_numbers && input.dtype() == v1::Tensor::UNSPECIFIED) input.mutable_fill();
  }
  for (v1::Output& output : *message.mutable_outputs()) output.clear_destination();
  return message.SerializeAsString() + steps;
}

std::shared_ptr<OutputPlan> PlanCache::Find(const std::string& question) {
  const std::lock_guard lock(mutex_);
  const auto known = plans_.find(question);
  return known == plans_.end() ? nullptr : known->second;
}

void PlanCache::Put(std::string question, std::shared_ptr<OutputPlan> plan) {
  const std::lock_guard lock(mutex_);
  if (plans_.size() >= kMaxPlans) plans_.clear();
  plans_[std::move(question)] = std::move(plan);
}

void PlanCache::Erase(const std::string& question) {
  const std::lock_guard lock(mutex_);
  plans_.erase(question);
}

void PlanCache::Clear() {
  const std::lock_guard lock(mutex_);
  plans_.clear();
}

}  // namespace tensormill::client::internal
