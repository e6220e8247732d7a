// What both services do between decoding a request and sending its reply.
#pragma once

#include <atomic>
#include <string_view>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "server/engine/engine.h"
#include "server/metrics/metrics.h"
#include "server/rpc/exchange.h"
#include "server/rpc/guard.h"
#include "server/rpc/pipeline.h"

namespace tensormill::rpc {

// What services are built on. All of it outlives them.
struct Core {
  Engine& engine;
  Metrics& metrics;
  const Pipelines& pipelines;
  const Guard& guard;
  const std::atomic<bool>& running;  // false once new calls are refused
  const std::atomic<bool>& ready;    // false before that, and if a required GPU has gone
};

// Gets every result, failures too. What it makes of a failure is sent only on a stream.
using Encode = absl::AnyInvocable<grpc::ByteBuffer(Result&, double seconds)>;

// Runs `request`, or takes its error as the result; then records it and answers.
// `timeout_seconds`, unless 0, counts from the exchange's arrival. `op` must outlive the request.
void Dispatch(const Core& core, const Exchange& exchange, absl::StatusOr<Request> request,
              double timeout_seconds, std::string_view op, Encode encode);

}  // namespace tensormill::rpc
