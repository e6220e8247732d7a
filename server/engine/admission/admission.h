// What the server does when it is asked for more than it has. All of that policy is in this folder,
// and all of its numbers are in AdmissionOptions. In the order that a request meets it:
//
// 1. Registering. Past `max_streams` open streams and direct connections, a new one is refused.
//    Once the server drains, every new call is. Prepared requests share `max_prepared_bytes`.
// 2. Reading (ReadGate). A unary call waits, unread, for a turn to read, in one of three queues
//    according to what its connection sent lately. Past `max_queue` waiting calls it is refused.
//    Large ones slow to a trickle while requests that wait to run hold over half of the memory that
//    resident tensors leave. A reader keeps the next waiting for one `turn`, or for up to `stall`
//    while much is visibly arriving, and loses its call after `read_timeout`.
//    A direct frame tells its size, so a large one waits until it fits in `mixed_bytes`
//    (ReadBudget). It loses its connection after `read_timeout`, or after a `stall` while others
//    wait.
// 3. Streams (StreamWindow). A stream stops reading while it holds `max_stream_requests`
//    requests or `max_stream_bytes` of requests and replies.
// 4. Shedding (LoadShedder). While messages that are still arriving take over
//    `arrival_budget_bytes`, half of their likeliest senders are refused at each look.
// 5. Queueing. A request is refused at once if it would have to wait, for a resident tensor or for
//    a Lane, where `max_queue` others do. One of `tiny_seconds` never queues. Each device has a
//    lane for requests of up to `quick_seconds`, and one for the rest. A quick one that has used
//    `max_quick_cpu_seconds` is stopped, and starts over in the other lane.
// 6. Running (Lane). The highest priority goes first, then the earliest deadline. A request
//    that has waited long and is unlikely to end in time gives way. Memory for outputs is taken
//    only now, and if there is none the request is refused, so waiting requests hold only their
//    inputs.
// 7. Replying. When memory has run short, calls that have left a reply unread for `stall` are
//    cancelled.
//
// Every refusal for overload is RESOURCE_EXHAUSTED, and has changed nothing.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/mutex.h"
#include "server/engine/admission/caller.h"
#include "server/engine/admission/load_shedder.h"
#include "server/engine/admission/options.h"
#include "server/engine/admission/read_budget.h"
#include "server/engine/admission/read_gate.h"

namespace tensormill {

// Thread-safe.
class Admission {
 public:
  // A caller's place among the open ones, until it is destroyed.
  class Registration {
   public:
    Registration(Admission& admission, std::list<std::weak_ptr<Caller>>::iterator place,
                 bool streaming)
        : admission_(admission), place_(place), streaming_(streaming) {}
    Registration(const Registration&) = delete;
    ~Registration();

   private:
    Admission& admission_;
    const std::list<std::weak_ptr<Caller>>::iterator place_;
    const bool streaming_;
  };

  // `options` outlives this.
  Admission(const AdmissionOptions& options, std::function<Load()> load);

  const AdmissionOptions& options() const { return options_; }
  ReadGate& read_gate() { return read_gate_; }
  ReadBudget& read_budget() { return read_budget_; }
  size_t waiting_to_be_read() const { return read_gate_.waiting() + read_budget_.waiting(); }
  // Counts a prepared request's memory until the result is dropped.
  absl::StatusOr<std::shared_ptr<void>> ReservePrepared(int64_t bytes);

  absl::StatusOr<std::unique_ptr<Registration>> Register(const std::shared_ptr<Caller>& caller,
                                                         bool streaming);
  size_t caller_count() const;

  // For a request that would have to wait where `max_queue` others do.
  absl::Status QueueIsFull() const;

  // From one thread: the heap now holds this much that nothing else accounts for. Returns when to
  // look again.
  Clock::duration ObserveHeap(int64_t unexplained_bytes);
  int64_t unexplained_heap_bytes() const { return unexplained_heap_bytes_; }
  // To be called from one thread, about ten times a second.
  void Tick();

  // Refuses new callers, has the open ones end once they have answered what they have read, and
  // waits for that. False if the time ran out first.
  bool Drain(Clock::duration timeout);

 private:
  // Visited outside the lock, since the last reference to a caller ends its registration.
  std::vector<std::shared_ptr<Caller>> Callers() const;

  const AdmissionOptions& options_;
  const std::function<Load()> load_;
  LoadShedder shedder_{options_};
  int64_t memory_refusals_seen_ = 0;
  std::atomic<int64_t> prepared_bytes_ = 0;
  std::atomic<int64_t> unexplained_heap_bytes_ = 0;
  ReadBudget read_budget_{options_, load_};

  mutable Mutex mutex_;
  CondVar emptied_;
  std::list<std::weak_ptr<Caller>> callers_ TM_GUARDED_BY(mutex_);
  int streams_ TM_GUARDED_BY(mutex_) = 0;
  bool draining_ TM_GUARDED_BY(mutex_) = false;

  ReadGate read_gate_{options_,
                      [this] { return !load_().crowded(); }};  // last, since it holds callers
};

}  // namespace tensormill
