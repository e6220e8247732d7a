#include "server/rpc/dispatch.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "server/rpc/pollers.h"
#include "spdlog/spdlog.h"

namespace tensormill::rpc {

void Dispatch(const Core& core, const Exchange& exchange, absl::StatusOr<Request> request,
              double timeout_seconds, std::string_view op, Encode encode) {
  const double read_seconds = SecondsSince(exchange.admission);
  const double gate_seconds =
      std::chrono::duration<double>(exchange.admission - exchange.arrival).count();
  auto done = [&metrics = core.metrics, replier = exchange.replier, ticket = exchange.ticket,
               on_stream = exchange.on_stream, arrival = exchange.arrival, read_seconds,
               gate_seconds, op, plan_only = request.ok() && request->plan_only,
               encode = std::move(encode)](Result result) mutable {
    // The clients plan before they run, so a plan that fails is a call that fails.
    if (plan_only && result.status.ok()) op = kPlanOp;
    result.times.queue_seconds += gate_seconds;
    result.times.copy_in_seconds += read_seconds;
    grpc::ByteBuffer reply = encode(result, SecondsSince(arrival));
    metrics.Record(op, result, SecondsSince(arrival));
    if (!result.status.ok()) spdlog::debug("{}: {}", op, result.status.ToString());
    if (!result.status.ok() && !on_stream) return replier->Fail(result.status);
    replier->Reply(ticket, reply);
  };
  if (!request.ok()) return done({.status = request.status()});

  request->peer = exchange.peer;
  request->patience = exchange.patience;
  if (const std::chrono::duration<double> timeout(timeout_seconds);
      timeout_seconds > 0 && timeout < std::chrono::years(1)) {
    request->patience.deadline =
        std::min(request->patience.deadline,
                 exchange.arrival + std::chrono::duration_cast<Clock::duration>(timeout));
  }
  const auto accepted = [&](int64_t reply_bytes) {
    exchange.replier->Accept(exchange.ticket, reply_bytes);
    Pollers::HandOver();
  };
  core.engine.Submit(*std::move(request), accepted, std::move(done));
}

}  // namespace tensormill::rpc
