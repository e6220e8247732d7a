// One request of ModelInfer or ModelStreamInfer, from its bytes to its reply's.
#pragma once

#include "server/rpc/dispatch.h"
#include "server/rpc/kserve/models.h"
#include "server/rpc/kserve/regions.h"

namespace tensormill::rpc::kserve {

void HandleInfer(const Core& core, const Models& models, const Regions& regions,
                 Exchange& exchange);

}  // namespace tensormill::rpc::kserve
