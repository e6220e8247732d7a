// Takes requests from every door through their phases: order, bind, place, queue, run.
// A request with networks goes through the last four once for each part; see network_step.h.
// admission/admission.h says when one waits or is refused.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kernels/core/mutex.h"
#include "server/engine/admission/admission.h"
#include "server/engine/binding.h"
#include "server/engine/device.h"
#include "server/engine/request.h"
#include "server/memory/name_locks.h"
#include "server/memory/store/saver.h"

namespace tensormill {

// Thread-safe.
class Engine {
 public:
  struct Options {
    int64_t memory_limit_bytes = int64_t{1} << 30;
    int64_t resident_limit_bytes = int64_t{1} << 29;
    int64_t plan_cache_bytes = 4 << 20;
    AdmissionOptions admission;
    // How many threads that call Submit may be kept at one time to run their own request.
    int borrowed_threads = 0;
    SharedMemory::Options shared_memory;
    std::filesystem::path state_directory;  // empty keeps resident tensors in memory only
    double save_seconds = 30;
  };

  using Done = absl::AnyInvocable<void(Result)>;
  // Gets the bytes that the reply's tensors will have, or a guess if it cannot be planned yet.
  // A second call may correct the guess.
  using Accepted = absl::FunctionRef<void(int64_t)>;

  // If there is a GPU, starts measuring the devices in the background.
  Engine(const Options& options, std::unique_ptr<Backend> cpu,
         std::vector<std::unique_ptr<GpuDevice>> gpus);
  ~Engine();

  // Before the first request: brings back the resident tensors that were saved.
  absl::Status RestoreState();
  // After the last request: saves them, and returns false if changes are lost.
  bool SaveState();

  // Calls `done` once, from any thread, perhaps before it returns. If the request has to wait or
  // takes a while, `accepted` is called first, on this thread: the request has its place among
  // those that share its resident tensors by then, so the caller's next one may be submitted.
  void Submit(Request request, Accepted accepted, Done done);

  // Fails once the caller has left or its deadline has passed.
  using StillWanted = absl::FunctionRef<absl::Status()>;
  // Blocks until earlier requests that use the tensor have ended.
  absl::Status DeleteResident(const std::string& name, std::optional<uint64_t> if_version,
                              StillWanted still_wanted);
  // Blocks until earlier requests that write such a tensor have ended, so that a version tells
  // whether a write whose caller gave up has happened.
  absl::StatusOr<std::vector<ResidentInfo>> ListResidents(const std::string& prefix,
                                                          StillWanted still_wanted);

  // To be called about ten times a second: ends abandoned requests and frees what is not needed.
  void Maintain();
  // Returns once every request has had its `done` called.
  void WaitUntilIdle();
  bool idle() const;

  const Devices& devices() const { return devices_; }
  const Stores& stores() const { return stores_; }
  Admission& admission() { return admission_; }
  const PlanCache& plans() const { return plans_; }
  Saver* saver() const { return saver_.get(); }  // null if nothing is saved
  bool calibrated() const { return calibrated_; }
  // Requests that wait to be read or to run.
  size_t queue_depth() const { return waiting_ + admission_.waiting_to_be_read(); }
  int64_t requests() const { return requests_; }  // ever submitted

 private:
  struct Task;
  // Whatever the task waits in holds it: a queue for resident tensors, a lane, or a thread's stack.
  using TaskPtr = std::shared_ptr<Task>;

  Load ReadLoad() const;
  void Resume(const TaskPtr& task);
  void Start(const TaskPtr& task, Accepted accepted, bool may_borrow);
  void Enqueue(const TaskPtr& task, bool may_borrow);
  void Run(Task& task);
  void Conclude(const TaskPtr& task);
  void CallNetwork(const TaskPtr& task);
  void Finish(Task& task, absl::Status status);
  void Answer(Done done, Result result);
  void CalibrateDevices(const std::stop_token& stop);

  const Options options_;
  BufferPool pool_;
  Devices devices_;  // before all that holds a GPU's memory
  SharedMemory shared_memory_;
  StateDirectory state_directory_{options_.state_directory};
  VersionLedger versions_{options_.state_directory.empty() ? nullptr : &state_directory_, {}};
  ResidentTable residents_;
  const Stores stores_{pool_, shared_memory_, residents_};
  NameLocks locks_{options_.admission.max_queue};
  PlanCache plans_{options_.plan_cache_bytes};
  Admission admission_{options_.admission, [this] { return ReadLoad(); }};

  std::atomic<int64_t> requests_ = 0;
  std::atomic<int> waiting_ = 0;
  std::atomic<int> borrowed_ = 0;
  std::atomic<bool> calibrated_ = false;
  std::atomic<int64_t> maintenance_calls_ = 0;
  mutable Mutex mutex_;
  CondVar idle_;
  int tasks_ TM_GUARDED_BY(mutex_) = 0;

  std::unique_ptr<Saver> saver_;
  Lane resumed_{1, options_.admission};  // starts requests that waited for a resident tensor
  std::jthread calibration_;
};

}  // namespace tensormill
