// Chooses the device that a bound request runs on.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "server/engine/binding.h"
#include "server/engine/device.h"
#include "server/engine/request.h"

namespace tensormill {

struct Choice {
  Device* device;
  double predicted_seconds;  // once it has a slot
  bool may_fall_back;        // to the CPU, if the GPU fails
  std::string reason;
};

absl::StatusOr<Choice> Place(const Request& request, const Binding& binding,
                             const Devices& devices);

Choice PlaceOnCpu(const Binding& binding, const Devices& devices, std::string reason);

}  // namespace tensormill
