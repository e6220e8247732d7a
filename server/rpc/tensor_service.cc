#include <utility>

#include "server/rpc/convert.h"
#include "server/rpc/known_fields.h"
#include "server/rpc/run_codec.h"
#include "server/rpc/services.h"
#include "tensormill/v1/service.grpc.pb.h"
#include "tensormill/version.h"

namespace tensormill::rpc {
namespace {

class TensorService final : public WithRawMethods<v1::TensorService> {
 public:
  TensorService(const Core& core, ServerFacts facts) : core_(core), facts_(std::move(facts)) {
    const auto handle = [this](Exchange& exchange) { HandleRun(core_, exchange); };
    ServeRaw("Run", handle);
    ServeRaw("RunStream", handle);
  }

  grpc::Status GetServerInfo(grpc::ServerContext* context, const v1::GetServerInfoRequest* request,
                             v1::GetServerInfoResponse* reply) override {
    TM_REQUIRE_TOKEN(core_, context);
    reply->set_version(kVersion);
    for (const std::unique_ptr<Device>& device : core_.engine.devices()) {
      auto& listed = *reply->add_devices();
      listed.set_name(device->name());
      listed.set_description(device->backend().description());
      listed.set_parallelism(device->backend().parallelism());
      if (device->gpu() != nullptr)
        listed.set_failure(std::string(device->gpu()->health().message()));
    }
    for (const ServerFacts::UnusedBackend& backend : facts_.unused_backends) {
      auto& listed = *reply->add_unused_backends();
      listed.set_name(backend.name);
      listed.set_reason(backend.reason);
    }
    const Stores& stores = core_.engine.stores();
    auto& limits = *reply->mutable_limits();
    limits.set_max_message_bytes(facts_.max_message_bytes);
    limits.set_memory_limit_bytes(stores.pool.limit_bytes());
    limits.set_resident_limit_bytes(stores.residents.limit_bytes());
    limits.set_max_stream_requests(kMaxStreamRequests);
    if (stores.shared_memory.Admits(PeerOf(*context))) {
      using enum SharedMemory::Access;
      for (const std::string& glob : stores.shared_memory.Globs(kRead))
        reply->add_shared_memory_read(glob);
      for (const std::string& glob : stores.shared_memory.Globs(kWrite))
        reply->add_shared_memory_write(glob);
    }
    auto& store = *reply->mutable_store();
    if (const Saver* saver = core_.engine.saver()) {
      store.set_directory(saver->path().string());
      store.set_save_seconds(saver->save_seconds());
      store.set_failure(std::string(saver->health().message()));
    }
    for (const auto& [name, pipeline] : core_.pipelines) reply->add_pipelines(name);
    reply->set_calibrated(core_.engine.calibrated());
    return ToGrpc(CheckKnown(*request, Depth::kDeep));
  }

  grpc::Status ListResidents(grpc::ServerContext* context, const v1::ListResidentsRequest* request,
                             v1::ListResidentsResponse* reply) override {
    TM_REQUIRE_TOKEN(core_, context);
    const auto listed =
        core_.engine.ListResidents(request->prefix(), [&] { return CheckStillWanted(*context); });
    if (!listed.ok()) return ToGrpc(listed.status());
    for (const ResidentInfo& info : *listed) ToProto(info, *reply->add_residents());
    return ToGrpc(CheckKnown(*request, Depth::kDeep));
  }

  grpc::Status DeleteResident(grpc::ServerContext* context,
                              const v1::DeleteResidentRequest* request,
                              v1::DeleteResidentResponse* /*reply*/) override {
    TM_REQUIRE_TOKEN(core_, context);
    if (const absl::Status known = CheckKnown(*request, Depth::kDeep); !known.ok()) {
      return ToGrpc(known);
    }
    return ToGrpc(core_.engine.DeleteResident(
        request->name(),
        request->has_if_version() ? std::optional(request->if_version()) : std::nullopt,
        [&] { return CheckStillWanted(*context); }));
  }

 private:
  const Core core_;
  const ServerFacts facts_;
};

}  // namespace

Service MakeTensorService(const Core& core, ServerFacts facts) {
  auto service = std::make_unique<TensorService>(core, std::move(facts));
  const std::span<const RawMethod> raw_methods = service->raw_methods();
  return {std::move(service), raw_methods};
}

}  // namespace tensormill::rpc
