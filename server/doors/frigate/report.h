// What the operator learns of the door: its metrics, and a log that a failing detector cannot
// flood.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "prometheus/counter.h"
#include "prometheus/gauge.h"
#include "prometheus/registry.h"
#include "server/engine/deadline.h"

namespace tensormill::frigate {

// Each is one series of a counter.
enum class Event : uint8_t {
  kCropAnswered,
  kCropFailed,
  kCropLate,
  kCropWithoutModel,
  kHandshakeAccepted,
  kHandshakeRefused,
  kUnlistedPeer,
  kTooManyConnections,
  kTooMuchBuffered,
  kMalformed,
  kCount
};

enum class DetectorState : uint8_t { kUnknown, kHandshaking, kReady, kRefused, kCount };

struct Census {
  std::array<int, static_cast<size_t>(DetectorState::kCount)> detectors{};  // by state
  double quiet_seconds = 0;
  size_t uploads = 0;
};

// For one thread, though any may collect the registry.
class Report {
 public:
  Report();

  void Count(Event event) { counters_[static_cast<size_t>(event)]->Increment(); }
  // Also logs the cause. Each cause is logged once a minute, and only a few of them are.
  void Count(Event event, const std::string& cause);
  void Set(const Census& census);

  const std::shared_ptr<prometheus::Registry>& registry() const { return registry_; }

 private:
  const std::shared_ptr<prometheus::Registry> registry_ = std::make_shared<prometheus::Registry>();
  std::array<prometheus::Counter*, static_cast<size_t>(Event::kCount)> counters_{};
  std::array<prometheus::Gauge*, static_cast<size_t>(DetectorState::kCount)> detectors_{};
  prometheus::Gauge* quiet_seconds_ = nullptr;
  prometheus::Gauge* uploads_ = nullptr;
  // For each event, when each cause was logged within the last minute.
  std::map<Event, std::map<std::string, Clock::time_point>> logged_;
};

}  // namespace tensormill::frigate
