// The types of a request's outputs, learned ahead so that large ones can come by shared memory.
//
// A forecast only sizes segments. The reply says what each output is, so a forecast that has gone
// stale can get a request refused for lack of room, but cannot change its result. A reload may
// change a pipeline at any time, so a call that goes by its forecast carries its signature.
//
// No plan can tell the sizes of a network's results: its file may leave them open or state them
// wrongly, and they may differ from call to call. So a request with a network gets them inline.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "client/cpp/internal/wire.h"
#include "kernels/core/mutex.h"

namespace tensormill::client::internal {

// Ordinary arrays below this size go inline: it saves no time to stage them.
inline constexpr int64_t kMinStagedBytes = int64_t{32} << 10;

struct PlannedOutput {
  std::string name;
  TensorType type;
};

struct Forecast {
  std::vector<PlannedOutput> outputs;  // none if the server refused the plan
  // Then `outputs` are only what its file declares. If a guessed size spoilt the plan, a reply
  // tells.
  std::atomic<bool> has_network = false;
  // Whether it is known to depend on no resident tensor, whose type may change at any time. For a
  // named pipeline, only a reply tells.
  std::atomic<bool> fixed = false;
  std::atomic<uint64_t> signature = 0;  // of a pipeline, once a plan or a reply has told it
  bool reads_file = false;              // then it is never fixed
  // Of the connections when it was learned. A later one may lead to a server with other pipelines.
  uint64_t generation = 0;

  bool has_sizes() const { return !outputs.empty() && !has_network; }
};

bool ReadsResident(const v1::RunRequest& message);
// Whether the types of the outputs may depend on the bytes of a JPEG or PNG file.
bool ReadsFile(const RequestState& request);
// Whether it is worth a round trip, once, to learn the sizes of the outputs.
bool MayReturnMuch(const RequestState& request);
// The request without what cannot change the types of its outputs.
std::string PlanRequest(const RequestState& request);
// The same as a key. It leaves out files and their lengths, so one's forecast is the next's guess.
std::shared_ptr<const std::string> PlanQuestion(const RequestState& request);

// Forecasts by their questions, within a bound. Thread-safe.
class ForecastCache {
 public:
  std::shared_ptr<Forecast> Find(const std::string& question, uint64_t generation)
      TM_EXCLUDES(mutex_);
  void Put(std::string question, std::shared_ptr<Forecast> forecast) TM_EXCLUDES(mutex_);
  void Erase(const std::string& question) TM_EXCLUDES(mutex_);

 private:
  Mutex mutex_;
  std::map<std::string, std::shared_ptr<Forecast>> forecasts_ TM_GUARDED_BY(mutex_);
};

}  // namespace tensormill::client::internal
