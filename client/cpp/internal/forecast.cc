#include "client/cpp/internal/forecast.h"

#include <algorithm>
#include <utility>

namespace tensormill::client::internal {
namespace {

constexpr size_t kMaxForecasts = 256;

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

std::shared_ptr<const std::string> PlanQuestion(const RequestState& request) {
  if (auto known = request.plan_question.Get()) return known;
  v1::RunRequest message = request.message;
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
  auto question = std::make_shared<const std::string>(message.SerializeAsString() + request.steps);
  request.plan_question.Set(question);
  return question;
}

std::shared_ptr<Forecast> ForecastCache::Find(const std::string& question, uint64_t generation) {
  const MutexLock lock(mutex_);
  const auto known = forecasts_.find(question);
  return known == forecasts_.end() || known->second->generation != generation ? nullptr
                                                                              : known->second;
}

void ForecastCache::Put(std::string question, std::shared_ptr<Forecast> forecast) {
  const MutexLock lock(mutex_);
  if (forecasts_.size() >= kMaxForecasts) forecasts_.clear();
  forecasts_[std::move(question)] = std::move(forecast);
}

void ForecastCache::Erase(const std::string& question) {
  const MutexLock lock(mutex_);
  forecasts_.erase(question);
}

}  // namespace tensormill::client::internal
