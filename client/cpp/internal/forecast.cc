#include "client/cpp/internal/forecast.h"

#include <algorithm>
#include <utility>

namespace tensormill::client::internal {
namespace {

constexpr size_t kMaxForecasts = 256;

// At most `count` of the first bytes of an input that has one axis of them.
std::string FirstBytes(const RequestState& request, int index, int64_t count) {
  if (!request.inputs[index]) return request.message.inputs(index).raw().substr(0, count);
  const View& view = request.inputs[index]->view;
  const auto* data = static_cast<const char*>(view.data());
  const int64_t stride = view.strides()[0];
  std::string bytes(std::min(count, view.shape()[0]), 0);
  for (int64_t i = 0; i < std::ssize(bytes); ++i) bytes[i] = data[i * stride];
  return bytes;
}

// Whether Decode may read an input's bytes. A pipeline does not show its steps.
bool IsFile(const RequestState& request, int index) {
  if (!request.decodes && request.message.pipeline().empty()) return false;
  const v1::Tensor& input = request.message.inputs(index);
  if (input.dtype() != v1::Tensor::UINT8 || input.shape_size() != 1) return false;
  if (request.decodes || input.has_shared_memory()) return !input.has_resident();
  const std::string start = FirstBytes(request, index, 4);
  return start.starts_with("\xff\xd8\xff") || start == "\x89PNG";
}

std::string Question(const RequestState& request, bool with_files) {
  v1::RunRequest message = request.message;
  message.set_plan_only(true);
  message.clear_id();
  message.clear_priority();
  message.clear_timeout_seconds();
  for (int i = 0; i < message.inputs_size(); ++i) {
    v1::Tensor& input = *message.mutable_inputs(i);
    if (input.has_resident()) continue;
    if (IsFile(request, i)) {
      if (with_files) {
        if (request.inputs[i]) input.set_raw(FirstBytes(request, i, input.shape(0)));
        continue;
      }
      input.set_shape(0, -1);
    }
    const bool has_numbers = input.has_values() || input.has_fill();
    input.clear_source();
    // Only numbers can take their dtype from a pipeline, and zero fits every dtype.
    if (has_numbers && input.dtype() == v1::Tensor::UNSPECIFIED) input.mutable_fill();
  }
  for (v1::Output& output : *message.mutable_outputs()) output.clear_destination();
  return message.SerializeAsString() + request.steps;
}

}  // namespace

bool ReadsResident(const v1::RunRequest& message) {
  return std::ranges::any_of(message.inputs(), &v1::Tensor::has_resident);
}

bool ReadsFile(const RequestState& request) {
  for (int i = 0; i < request.message.inputs_size(); ++i) {
    if (IsFile(request, i)) return true;
  }
  return false;
}

bool MayReturnMuch(const RequestState& request) {
  if (request.has_network) return false;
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
  return returns && (std::ranges::any_of(message.inputs(), large) || ReadsFile(request));
}

std::string PlanRequest(const RequestState& request) {
  return Question(request, /*with_files=*/true);
}

std::shared_ptr<const std::string> PlanQuestion(const RequestState& request) {
  // What is a file can change between runs, with the inputs' elements.
  if (ReadsFile(request))
    return std::make_shared<const std::string>(Question(request, /*with_files=*/false));
  if (auto known = request.plan_question.Get()) return known;
  auto question = std::make_shared<const std::string>(Question(request, /*with_files=*/false));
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
