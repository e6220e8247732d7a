// What every door shares: who may call, the catalogue, deadlines and metrics, and the native API
// from message to message. Nothing here knows a transport.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "server/engine/engine.h"
#include "server/service/codec.h"
#include "server/service/metrics.h"
#include "server/service/reloader.h"
#include "server/service/unused_backend.h"
#include "tensormill/v1/service.pb.h"

namespace tensormill::service {

// What a door knows of a request, beside its message.
struct Origin {
  Peer peer;
  Deadline deadline;
  Clock::time_point arrival = Clock::now();
  Clock::time_point read_start = arrival;            // later, if it had to wait to be read
  CallerThread thread = CallerThread::kReplaceable;  // see Request
  const char* door = "";                             // these two are for the log
  std::string_view traceparent;
};

// Thread-safe.
class Service {
 public:
  struct Options {
    std::string token;  // empty admits everyone
    Reloader::Options models;
    std::vector<UnusedBackend> unused_backends;
  };

  // A door that has no status of its own to fail with sends `message` for a failure too.
  using Respond = absl::AnyInvocable<void(const absl::Status& status, WireWriter message)>;

  Service(Engine& engine, Options options);

  // `authorization` is the caller's header of that name. Health and reflection never ask.
  absl::Status Authenticate(std::optional<std::string_view> authorization) const;

  // Runs the codec's request, or takes its error as the result; then records it, and calls
  // `respond` once, from any thread. `accepted` is as for Engine::Submit.
  void Submit(std::unique_ptr<Codec> codec, const Origin& origin, Engine::Accepted accepted,
              Respond respond);
  // Counts a call that ended before it had a request.
  void RecordRefusal(const absl::Status& status, const Origin& origin);

  absl::Status GetServerInfo(const v1::GetServerInfoRequest& request, const Peer& peer,
                             v1::GetServerInfoResponse& reply) const;
  absl::Status StatSegments(const v1::StatSegmentsRequest& request, const Peer& peer,
                            v1::StatSegmentsResponse& reply) const;
  // These two block until earlier writes have ended.
  absl::Status ListResidents(const v1::ListResidentsRequest& request,
                             Engine::StillWanted still_wanted, v1::ListResidentsResponse& reply);
  absl::Status DeleteResident(const v1::DeleteResidentRequest& request,
                              Engine::StillWanted still_wanted);
  // Blocks until the models have been read.
  absl::Status Reload(const v1::ReloadRequest& request, Engine::StillWanted still_wanted,
                      v1::ReloadResponse& reply);

  Engine& engine() const { return engine_; }
  Metrics& metrics() { return metrics_; }
  Reloader& reloader() { return reloader_; }
  std::shared_ptr<const Catalogue> catalogue() const { return reloader_.catalogue(); }

  std::atomic<bool> running = true;  // false once new calls are refused
  std::atomic<bool> ready = true;    // false before that, and if a required GPU has gone

 private:
  Engine& engine_;
  const Options options_;
  Reloader reloader_{options_.models, engine_.stores().pool};
  Metrics metrics_{engine_, reloader_};
};

}  // namespace tensormill::service
