// The types of a request's outputs, learned ahead so that large ones can come by shared memory.
//
// A plan only sizes segments. The reply says what each output is, so a plan that has gone stale can
// get a request refused for lack of room, but cannot change its result.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "client/cpp/internal/wire.h"

namespace tensormill::client::internal {

// Ordinary arrays below this size go inline: it saves no time to stage them.
inline constexpr int64_t kMinStagedBytes = int64_t{32} << 10;

struct PlannedOutput {
  std::string name;
  TensorType type;
};

struct OutputPlan {
  std::vector<PlannedOutput> outputs;
  // Whether it is known to depend on no resident tensor, whose type may change at any time. For a
  // named pipeline, only a reply tells.
  std::atomic<bool> fixed = false;
};

bool ReadsResident(const v1::RunRequest& message);
// Whether it is worth a round trip, once, to learn the sizes of the outputs.
bool MayReturnMuch(const RequestState& request);
// The request without what cannot change the types of its outputs, so that it also serves as a key.
std::string PlanQuestion(v1::RunRequest message, const std::string& steps);

// Plans by their questions, within a bound. Thread-safe.
class PlanCache {
 public:
  std::shared_ptr<OutputPlan> Find(const std::string& question);
  void Put(std::string question, std::shared_ptr<OutputPlan> plan);
  void Erase(const std::string& question);
  void Clear();

 private:
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<OutputPlan>> plans_;
};

}  // namespace tensormill::client::internal
