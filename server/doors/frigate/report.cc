#include "server/doors/frigate/report.h"

#include <chrono>
#include <initializer_list>
#include <utility>

#include "spdlog/spdlog.h"

namespace tensormill::frigate {

Report::Report() {
  const auto count = [&](const char* name, const char* help, const char* label,
                         std::initializer_list<std::pair<Event, const char*>> series) {
    auto& family = prometheus::BuildCounter().Name(name).Help(help).Register(*registry_);
    for (const auto& [event, value] : series) {
      counters_[static_cast<size_t>(event)] = &family.Add({{label, value}});
    }
  };
  count("tensormill_detector_crops_total", "Crops that Frigate has sent for detection.", "outcome",
        {{Event::kCropAnswered, "ok"},
         {Event::kCropFailed, "failed"},
         {Event::kCropLate, "late"},
         {Event::kCropWithoutModel, "no_model"}});
  count("tensormill_detector_handshakes_total", "Handshakes of Frigate's that have ended.",
        "outcome", {{Event::kHandshakeAccepted, "ok"}, {Event::kHandshakeRefused, "refused"}});
  count("tensormill_detector_dropped_total", "Connections and messages that were dropped.",
        "reason",
        {{Event::kUnlistedPeer, "peer"},
         {Event::kTooManyConnections, "connections"},
         {Event::kTooMuchBuffered, "memory"},
         {Event::kMalformed, "malformed"}});

  const auto gauges = [&](const char* name, const char* help) -> auto& {
    return prometheus::BuildGauge().Name(name).Help(help).Register(*registry_);
  };
  auto& states = gauges("tensormill_detector_connections", "Frigate's detectors, by state.");
  for (const auto& [state, value] :
       {std::pair(DetectorState::kUnknown, "unknown"),
        std::pair(DetectorState::kHandshaking, "handshaking"),
        std::pair(DetectorState::kReady, "ready"), std::pair(DetectorState::kRefused, "refused")}) {
    detectors_[static_cast<size_t>(state)] = &states.Add({{"state", value}});
  }
  quiet_seconds_ = &gauges("tensormill_detector_quiet_seconds",
                           "The longest time for which a connected detector has sent nothing.")
                        .Add({});
  uploads_ = &gauges("tensormill_detector_uploads", "Uploaded models that are kept.").Add({});
}

void Report::Count(Event event, const std::string& cause) {
  constexpr size_t kMaxCauses = 8;
  const Clock::time_point now = Clock::now();
  auto& logged = logged_[event];
  std::erase_if(logged,
                [&](const auto& entry) { return now - entry.second >= std::chrono::minutes(1); });
  if (logged.size() < kMaxCauses && logged.emplace(cause, now).second) {
    spdlog::warn("Frigate: {}", cause);
  }
  Count(event);
}

void Report::Set(const Census& census) {
  for (size_t i = 0; i < detectors_.size(); ++i) detectors_[i]->Set(census.detectors[i]);
  quiet_seconds_->Set(census.quiet_seconds);
  uploads_->Set(static_cast<double>(census.uploads));
}

}  // namespace tensormill::frigate
