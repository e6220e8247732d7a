// Runs a bound request on one device: takes its memory, runs its stages, and commits the result.
#pragma once

#include <optional>

#include "absl/status/status.h"
#include "server/engine/binding.h"
#include "server/engine/device.h"
#include "server/engine/request.h"

namespace tensormill {

struct Attempt {
  absl::Status status;
  // Set if a GPU failed, and the CPU could safely start over.
  std::optional<Outcome> retryable;
  // Set if it was stopped for taking far longer than a quick request may. It can start over.
  bool overran = false;
};

// Adds to `result`'s times, and on success fills its outputs, kernels and resident tensors.
// A failure changes no resident tensor, unless a GPU failed while it updated one in place.
// `quick` is set for a request that holds a quick lane's slot.
Attempt Execute(const Request& request, Binding& binding, Device& device, Backend& cpu,
                const Stores& stores, const AdmissionOptions* quick, Result& result);

}  // namespace tensormill
