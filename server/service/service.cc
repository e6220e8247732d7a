#include "server/service/service.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "access/credentials.h"
#include "kernels/core/status_macros.h"
#include "server/service/convert.h"
#include "server/service/known_fields.h"
#include "server/service/server_info.h"
#include "spdlog/spdlog.h"
#include "tensormill/version.h"

namespace tensormill::service {
namespace {

// Empty unless calls are logged.
std::string DescribeOrigin(const Origin& origin) {
  if (!spdlog::should_log(spdlog::level::debug)) return "";
  std::string text = absl::StrCat("door=", origin.door);
  if (!origin.traceparent.empty())
    absl::StrAppend(&text, " traceparent=", Quoted(origin.traceparent));
  return text;
}

void LogCall(std::string_view op, const std::string& origin, const Result& result, double seconds) {
  if (origin.empty()) return;
  const auto& [queue, copy_in, compute, copy_out] = result.times;
  spdlog::debug(
      "{}: {}; {} device={} total_ms={:.3f} queue_ms={:.3f} copy_in_ms={:.3f} compute_ms={:.3f} "
      "copy_out_ms={:.3f}",
      op, result.status.ToString(), origin, result.device.empty() ? "none" : result.device,
      seconds * 1e3, queue * 1e3, copy_in * 1e3, compute * 1e3, copy_out * 1e3);
}

}  // namespace

Service::Service(Engine& engine, Options options) : engine_(engine), options_(std::move(options)) {}

absl::Status Service::Authenticate(std::optional<std::string_view> authorization) const {
  if (options_.token.empty()) return absl::OkStatus();
  if (!authorization) {
    return absl::UnauthenticatedError("the server needs a token, as `authorization: Bearer TOKEN`");
  }
  if (access::Bears(*authorization, options_.token)) return absl::OkStatus();
  return absl::UnauthenticatedError("the bearer token is not the server's");
}

void Service::Submit(std::unique_ptr<Codec> codec, const Origin& origin, Engine::Accepted accepted,
                     Respond respond) {
  absl::StatusOr<Request> request = std::move(codec->request);
  const std::chrono::duration<double> timeout(codec->timeout_seconds);
  auto done = [this, arrival = origin.arrival, read_seconds = SecondsSince(origin.read_start),
               gate_seconds = ToSeconds(origin.read_start - origin.arrival),
               plan_only = request.ok() && request->plan_only, codec = std::move(codec),
               respond = std::move(respond),
               logged = DescribeOrigin(origin)](Result result) mutable {
    // The clients plan before they run, so a plan that fails is a call that fails.
    const std::string_view op = plan_only && result.status.ok() ? kPlanOp : codec->op;
    result.times.queue_seconds += gate_seconds;
    result.times.copy_in_seconds += read_seconds;
    WireWriter message = codec->Encode(result, SecondsSince(arrival));
    const double seconds = SecondsSince(arrival);
    metrics_.Record(op, result, seconds);
    LogCall(op, logged, result, seconds);
    result.outputs.clear();  // the caller's next request must find their memory free
    respond(result.status, std::move(message));
  };
  if (!request.ok()) return done({.status = request.status()});

  request->thread = origin.thread;
  request->peer = origin.peer;
  request->deadline = origin.deadline;
  if (timeout.count() > 0 && timeout < std::chrono::years(1)) {
    request->deadline.time =
        std::min(request->deadline.time,
                 origin.arrival + std::chrono::duration_cast<Clock::duration>(timeout));
  }
  engine_.Submit(*std::move(request), accepted, std::move(done));
}

void Service::RecordRefusal(const absl::Status& status, const Origin& origin) {
  const Result result{.status = status};
  const double seconds = SecondsSince(origin.arrival);
  metrics_.Record(kUnknownOp, result, seconds);
  LogCall(kUnknownOp, DescribeOrigin(origin), result, seconds);
}

absl::Status Service::GetServerInfo(const v1::GetServerInfoRequest& request, const Peer& peer,
                                    v1::GetServerInfoResponse& reply) const {
  TM_RETURN_IF_ERROR(CheckKnown(request, Depth::kDeep));
  reply.set_version(kVersion);
  for (const std::unique_ptr<Device>& device : engine_.devices()) {
    auto& listed = *reply.add_devices();
    listed.set_name(device->name());
    listed.set_description(device->backend().description());
    listed.set_parallelism(device->backend().parallelism());
    if (device->gpu() != nullptr)
      listed.set_failure(std::string(device->gpu()->health().message()));
  }
  for (const UnusedBackend& backend : options_.unused_backends) {
    auto& listed = *reply.add_unused_backends();
    listed.set_name(backend.name);
    listed.set_reason(backend.reason);
  }
  const Stores& stores = engine_.stores();
  const AdmissionOptions& admission = engine_.admission().options();
  auto& limits = *reply.mutable_limits();
  limits.set_max_message_bytes(admission.max_message_bytes);
  limits.set_memory_limit_bytes(stores.pool.limit_bytes());
  limits.set_resident_limit_bytes(stores.residents.limit_bytes());
  limits.set_max_stream_requests(admission.max_stream_requests);
  if (stores.shared_memory.Admits(peer)) {
    using enum SharedMemory::Access;
    for (const std::string& glob : stores.shared_memory.Globs(kRead))
      reply.add_shared_memory_read(glob);
    for (const std::string& glob : stores.shared_memory.Globs(kWrite))
      reply.add_shared_memory_write(glob);
  }
  auto& store = *reply.mutable_store();
  if (const Saver* saver = engine_.saver()) {
    store.set_directory(saver->path().string());
    store.set_save_seconds(saver->save_seconds());
    store.set_failure(std::string(saver->health().message()));
  }
  DescribeCatalogue(*catalogue(), request.describe_pipelines(), reply);
  reply.set_calibrated(engine_.calibrated());
  return absl::OkStatus();
}

absl::Status Service::StatSegments(const v1::StatSegmentsRequest& request, const Peer& peer,
                                   v1::StatSegmentsResponse& reply) const {
  constexpr int kMaxNames = 256;
  TM_RETURN_IF_ERROR(CheckKnown(request, Depth::kDeep));
  if (request.names_size() > kMaxNames) {
    return Invalid("got ", request.names_size(), " names, expected at most ", kMaxNames);
  }
  for (const std::string& name : request.names()) {
    const auto segment =
        engine_.stores().shared_memory.Open(name, SharedMemory::Access::kRead, peer);
    if (absl::IsNotFound(segment.status())) continue;
    TM_RETURN_IF_ERROR(segment.status());
    auto& listed = *reply.add_segments();
    listed.set_name(name);
    listed.set_size_bytes((*segment)->bytes());
    listed.set_inode((*segment)->inode());
    listed.set_modified_unix_ns((*segment)->ModifiedUnixNs());
  }
  return absl::OkStatus();
}

absl::Status Service::ListResidents(const v1::ListResidentsRequest& request,
                                    Engine::StillWanted still_wanted,
                                    v1::ListResidentsResponse& reply) {
  TM_RETURN_IF_ERROR(CheckKnown(request, Depth::kDeep));
  TM_ASSIGN_OR_RETURN(const auto listed, engine_.ListResidents(request.prefix(), still_wanted));
  for (const ResidentInfo& info : listed) ToProto(info, *reply.add_residents());
  return absl::OkStatus();
}

absl::Status Service::DeleteResident(const v1::DeleteResidentRequest& request,
                                     Engine::StillWanted still_wanted) {
  TM_RETURN_IF_ERROR(CheckKnown(request, Depth::kDeep));
  return engine_.DeleteResident(
      request.name(), request.has_if_version() ? std::optional(request.if_version()) : std::nullopt,
      still_wanted);
}

absl::Status Service::Reload(const v1::ReloadRequest& request, Engine::StillWanted still_wanted,
                             v1::ReloadResponse& reply) {
  TM_RETURN_IF_ERROR(CheckKnown(request, Depth::kDeep));
  TM_ASSIGN_OR_RETURN(reply, reloader_.Await({}, still_wanted));
  return absl::OkStatus();
}

}  // namespace tensormill::service
