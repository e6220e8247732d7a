// The inputs of a ModelInferRequest, from wherever each has its elements.
#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "server/service/kserve/models.h"
#include "server/service/kserve/regions.h"

namespace tensormill::service::kserve {

// `raw` stands for the message's raw_input_contents.
absl::StatusOr<std::vector<Input>> DecodeInputs(const inference::ModelInferRequest& message,
                                                std::span<const InlineData> raw, const Model& model,
                                                const Regions& regions, const Peer& peer,
                                                BufferPool& pool);

// The input that a caller means who gives one tensor and no name. Null if there is none.
const Input* MainInput(const Pipeline& pipeline);

}  // namespace tensormill::service::kserve
