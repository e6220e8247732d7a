// Numbers by which a caller can tell whether what it remembers of a model still holds. They depend
// only on the files, so they outlast a restart, and replicas agree on them.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "server/service/pipeline.h"
#include "tensormill/v1/service.pb.h"

namespace tensormill::service {

// New weights leave it as it was.
uint64_t SignatureOf(const std::string& name, const NetworkType& network);
uint64_t SignatureOf(const Pipeline& pipeline);

// Of a request that calls `pipeline`, or if that is null has `steps`. Leaves in its `if_signatures`
// those that its reply is to have.
absl::Status CheckSignatures(const Pipeline* pipeline, const Steps& steps, v1::RunRequest& message);

}  // namespace tensormill::service
