// Admits calls before their messages are read. gRPC buffers a message whole once a read is asked
// for, so this is the only place where a crowd of large requests can be kept out of memory.
//
// A message's size is not known until it has been read, so it is guessed from what the same
// connection sent in the last seconds. There are three queues, each with readers of its own:
// for connections that sent only small messages, only large ones, and both or none. The last has as
// many more readers as memory allows, since a small call there may stand behind large ones.
#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "kernels/core/mutex.h"
#include "server/engine/admission/options.h"

namespace tensormill {

// Thread-safe. Within a queue, readers go in the order they came.
class ReadGate {
 public:
  class Reader {
   public:
    virtual ~Reader() = default;
    virtual void Admit() = 0;
    // After Admit: the message did not come in time.
    virtual void TimeOut(const absl::Status& status) = 0;
  };

  // While `has_memory` is false, only one reader that may be large is let in from each queue at
  // each Tick, and its message may then be refused. Letting none in would keep out small ones too.
  ReadGate(const AdmissionOptions& options, std::function<bool()> has_memory)
      : options_(options), has_memory_(std::move(has_memory)) {}

  // RESOURCE_EXHAUSTED if too many wait. Otherwise Admit is called, now or later.
  absl::Status Enter(std::shared_ptr<Reader> reader, const std::string& connection);
  // A message of this size has been read from the connection.
  void Observe(const std::string& connection, int64_t bytes);
  // The name now stands for a new connection.
  void Forget(const std::string& connection);
  // The reader has its message, or has given up. True if it was still waiting.
  bool Leave(const Reader& reader);
  // Asks `has_memory` again.
  void Reconsider() { AdmitNext(false); }
  // Also applies the time limits. Turns are longer while the readers are `congested`.
  void Tick(bool congested);

  size_t waiting() const;

 private:
  enum Kind { kSmall, kMixed, kLarge, kKindCount };
  struct Entry {
    std::shared_ptr<Reader> reader;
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

  size_t CountWaiting() const TM_REQUIRES(mutex_);
  bool HasFreeTurn(int kind) const TM_REQUIRES(mutex_);
  void AdmitNext(bool at_least_one) TM_EXCLUDES(mutex_);

  const AdmissionOptions& options_;
  const std::function<bool()> has_memory_;
  mutable Mutex mutex_;
  std::array<Queue, kKindCount> queues_ TM_GUARDED_BY(mutex_);
  std::list<Entry> slow_ TM_GUARDED_BY(mutex_);                     // past their turn
  std::map<std::string, History> histories_ TM_GUARDED_BY(mutex_);  // by connection
};

}  // namespace tensormill
