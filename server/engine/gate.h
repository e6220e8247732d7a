// Admits calls before their messages are read. gRPC buffers a message whole once a read is asked
// for, so this is the only place where a crowd of large requests can be kept out of memory.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <list>
#include <memory>
#include <mutex>

#include "absl/status/status.h"
#include "server/engine/request.h"

namespace tensormill {

// Thread-safe. Entrants go in the order they came.
class Gate {
 public:
  struct Options {
    size_t readers = 4;
    size_t max_waiting = 1024;
    // A slower reader reads on, but no longer keeps the next one waiting.
    Clock::duration turn = std::chrono::milliseconds(250);
    std::chrono::seconds read_timeout{30};
    // While this is false, only one entrant is let in at each Tick, and a large message may then
    // be refused. Letting none in would keep out the small ones too.
    std::function<bool()> has_room = [] { return true; };
  };

  class Entrant {
   public:
    virtual ~Entrant() = default;
    virtual void Admit() = 0;
    // After Admit: the message did not come in time.
    virtual void Expel(const absl::Status& status) = 0;
  };

  explicit Gate(Options options) : options_(std::move(options)) {}

  // RESOURCE_EXHAUSTED if too many wait. Otherwise Admit is called, now or later.
  absl::Status Enter(std::shared_ptr<Entrant> entrant);
  // The entrant has its message, or has given up. True if it was still waiting.
  bool Leave(const Entrant& entrant);

  // Asks `has_room` again.
  void Reconsider();
  // Also applies the time limits.
  void Tick(Clock::time_point now);

  size_t waiting() const;

 private:
  struct Entry {
    std::shared_ptr<Entrant> entrant;
    Clock::time_point admitted;
  };

  // Returns with `lock` released.
  void AdmitNext(std::unique_lock<std::mutex>& lock, bool at_least_one = false);

  const Options options_;
  mutable std::mutex mutex_;
  std::list<Entry> waiting_;  // guarded by mutex_, as are the next two
  std::list<Entry> reading_;
  std::list<Entry> slow_;
};

}  // namespace tensormill
