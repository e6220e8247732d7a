// The steps that turn a network's outputs into Frigate's rows. docs/frigate-detector.md has the
// forms that they read.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "server/doors/frigate/protocol.h"
#include "server/doors/frigate/step_writer.h"

namespace tensormill::frigate {

struct CropSize {
  int64_t height;
  int64_t width;
};

// An output of the network, with the type that a run gave it.
struct Head {
  std::string name;
  TensorType type;
};

// The last step gives the rows. For yolonas and ssd, the steps fit a list of any length. Refuses
// heads that are not of that model type.
absl::Status WriteDecoder(ModelType type, CropSize crop, std::span<const Head> heads,
                          StepWriter& writer);

}  // namespace tensormill::frigate
