// What lies between two parts of a request.
//
// The networks of a request cut its steps into parts, and each part is planned, placed and run like
// a request of its own, for the sizes that the network before it really gave. What a later part
// needs becomes one more input of the request. Only the last part writes the request's outputs, so
// a failure anywhere changes nothing. While a network has the request, it holds no thread and no
// slot.
#pragma once

#include "absl/status/status.h"
#include "kernels/plan/program.h"
#include "server/engine/network.h"

namespace tensormill {

// `program` has run, and has stopped at a network. Takes its outputs out of `result`.
NetworkCall BeginNetworkStep(const Program& program, Request& request, Result& result);

absl::Status EndNetworkStep(int step, NetworkReply reply, BufferPool& pool, Request& request,
                            Result& result);

}  // namespace tensormill
