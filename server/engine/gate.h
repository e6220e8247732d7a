// Admits calls before their messages are read. gRPC buffers a message whole once a read is asked
// for, so this is the only place where a crowd of large requests can be kept out of memory.
//
// A message's size is not known until it has been read, so it is guessed from what the same
// connection sent in the last seconds. There are three queues, each with readers of its own:
// for connections that sent only small messages, only large ones, and both or none. The last has as
// many more readers as memory allows, since a small call there may stand behind large ones.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "server/engine/request.h"

namespace tensormill {

inline constexpr int64_t kLargeMessageBytes = 256 << 10;

// Thread-safe. Within a queue, entrants go in the order they came.
class Gate {
 public:
  struct Options {
    size_t readers = 4;  // of each queue
    int64_t mixed_bytes =
        0;  // that the third queue's readers may be expected to take, beyond those
    size_t max_waiting = 1024;
    // A slower reader reads on, but no longer keeps the next one waiting.
    Clock::duration turn = std::chrono::milliseconds(250);
    std::chrono::seconds read_timeout{30};
    // While this is false, only one entrant that may be large is let in from each queue at each
    // Tick, and its message may then be refused. Letting none in would keep out small ones too.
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
  absl::Status Enter(std::shared_ptr<Entrant> entrant, const std::string& connection);
  // A message of this size has been read from the connection.
  void Observe(const std::string& connection, int64_t bytes);
  // The name now stands for a new connection.
  void Forget(const std::string& connection);
  // The entrant has its message, or has given up. True if it was still waiting.
  bool Leave(const Entrant& entrant);
  // Asks `has_room` again.
  void Reconsider();
  // Also applies the time limits.
  void Tick(Clock::time_point now);

  size_t waiting() const;

 private:
  enum Kind { kSmall, kMixed, kLarge, kKindCount };
  struct Entry {
    std::shared_ptr<Entrant> entrant;
    int64_t expected_bytes;
    Clock::time_point admitted;
  };
  struct Queue {
    std::list<Entry> waiting;
    std::list<Entry> reading;
  };
  struct History {
    std::optional<Clock::time_point> last_small;
    std::optional<Clock::time_point> last_large;
    int64_t largest_bytes = 0;
  };

  // These need mutex_.
  size_t CountWaiting() const;
  bool HasFreeReader(int kind) const;
  // Returns with `lock` released.
  void AdmitNext(std::unique_lock<std::mutex>& lock, bool at_least_one = false);

  const Options options_;
  mutable std::mutex mutex_;
  std::array<Queue, kKindCount> queues_;  // guarded by mutex_, as are the next two
  std::list<Entry> slow_;
  std::map<std::string, History> histories_;  // by connection
};

}  // namespace tensormill
