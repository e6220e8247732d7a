// One request of Run or RunStream, from its bytes to its reply's.
#pragma once

#include "server/rpc/dispatch.h"
#include "server/rpc/exchange.h"

namespace tensormill::rpc {

void HandleRun(const Core& core, Exchange& exchange);

}  // namespace tensormill::rpc
