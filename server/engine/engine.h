// Takes requests from every door through their stages: order, bind, place, queue, run.
//
// Overload: a request is refused at once with RESOURCE_EXHAUSTED if it would have to wait where
// `max_queue` others do, and when its turn comes if the pool has no room for it. Waiting requests
// hold only their inputs.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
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
    int max_queue = 1024;
    // How many threads that call Submit may be kept at one time to run their own request.
    int borrowed_threads = 0;
    SharedMemory::Options shared_memory;
    std::filesystem::path state_directory;  // empty keeps resident tensors in memory only
    double save_seconds = 30;
  };

  using Done = absl::AnyInvocable<void(Result)>;
  // Gets the bytes that the reply's tensors will have, or a guess if it cannot be planned yet.
  using Accepted = absl::FunctionRef<void(int64_t)>;

  // If there is a GPU, starts measuring the devices in the background.
  Engine(const Options& options, std::unique_ptr<Backend> cpu,
         std::vector<std::unique_ptr<GpuDevice>> gpus);
  ~Engine();

  // Before the first request: brings back the resident tensors that were saved.
  absl::Status RestoreState();
  // After the last request: saves them.
  void SaveState();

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

  const Devices& devices() const { return devices_; }
  const Stores& stores() const { return stores_; }
  Saver* saver() const { return saver_.get(); }  // null if nothing is saved
  bool calibrated() const { return calibrated_; }
  int queue_depth() const { return waiting_; }
  int64_t requests() const { return requests_; }  // ever submitted
  // Whether waiting requests hold so much memory that reading more would only get them refused.
  bool crowded() const;

 private:
  struct Task;

  absl::Status Overloaded() const;
  void Resume(Task* task);
  void Start(Task* task, Accepted accepted, bool may_borrow);
  void Enqueue(Task* task, bool may_borrow);
  void Run(Task& task);
  void Conclude(Task* task);
  void Finish(Task* task, absl::Status status);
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
  NameLocks locks_{static_cast<size_t>(options_.max_queue)};

  std::atomic<int64_t> requests_ = 0;
  std::atomic<int> waiting_ = 0;
  std::atomic<int> borrowed_ = 0;
  std::atomic<bool> calibrated_ = false;
  std::atomic<int64_t> maintenance_calls_ = 0;
  mutable std::mutex mutex_;
  std::condition_variable idle_;
  int tasks_ = 0;  // guarded by mutex_

  std::unique_ptr<Saver> saver_;
  Lane resumed_{1};  // starts requests that waited for a resident tensor
  std::jthread calibration_;
};

}  // namespace tensormill
