// The parts of a running server, wired together.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "server/config.h"

namespace tensormill {

class Server {
 public:
  // Returns once it serves.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const Config& config);

  virtual ~Server() = default;

  // Has --models read again, and returns at once.
  virtual void Reload() = 0;
  // To be called about ten times a second.
  virtual void Maintain() = 0;
  // Stops taking work, finishes what it has within the grace period, and cancels the rest.
  // Returns false if the last changes to resident tensors could not be saved.
  virtual bool Stop() = 0;
};

}  // namespace tensormill
