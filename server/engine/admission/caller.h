// What admission needs of a door's open call or connection.
#pragma once

#include <optional>

#include "absl/status/status.h"
#include "server/engine/deadline.h"

namespace tensormill {

// Every method may be called from any thread.
class Caller {
 public:
  // A wait for a message that takes memory, which nothing counts, as it arrives.
  struct Read {
    Clock::time_point since;
    bool expects_large;
    bool flooded;  // whether its connection has been seen busy with a large message meanwhile
  };

  virtual ~Caller() = default;

  // The server is stopping.
  virtual void Drain() {}
  // Cancels it if a write that began before then has not ended. True once at most.
  virtual bool CancelIfWritingSince(Clock::time_point then) = 0;

  virtual std::optional<Read> PendingRead() { return std::nullopt; }
  // Ends it with `status`, unless the message of that read has come meanwhile.
  virtual void Shed(const absl::Status& /*status*/) {}
};

}  // namespace tensormill
