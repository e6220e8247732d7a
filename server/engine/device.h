// A back end with its queues and its measured rates.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>
#include <vector>

#include "kernels/core/backend.h"
#include "server/engine/admission/lane.h"
#include "server/engine/rates.h"

namespace tensormill {

// Thread-safe.
class Device {
 public:
  // A long job uses every thread, so more than a few at once would only delay each other.
  Device(std::unique_ptr<Backend> cpu, const AdmissionOptions& options)
      : options_(options),
        backend_(std::move(cpu)),
        quick_(std::min(backend_->parallelism(), 8), options),
        bulk_(std::clamp(backend_->parallelism() / 4, 1, 4), options) {}

  // Long jobs leave one stream free.
  Device(std::unique_ptr<GpuDevice> gpu, const AdmissionOptions& options)
      : options_(options),
        gpu_(gpu.get()),
        backend_(std::move(gpu)),
        quick_(backend_->parallelism(), options),
        bulk_(std::max(backend_->parallelism() - 1, 1), options) {}

  const std::string& name() const { return backend_->name(); }
  Backend& backend() const { return *backend_; }
  GpuDevice* gpu() const { return gpu_; }  // null for the CPU

  // Longer jobs have a lane of their own, so that shorter ones never wait for them.
  bool IsQuick(double seconds) const { return seconds <= options_.quick_seconds; }
  Lane& LaneFor(double seconds) { return IsQuick(seconds) ? quick_ : bulk_; }

  // How long a new job of `seconds` would be held up. Long jobs share the memory bus or the link,
  // so they count in full.
  double WaitSeconds(double seconds) const {
    return IsQuick(seconds) ? quick_.backlog_seconds() / quick_.slots()
                            : quick_.backlog_seconds() + bulk_.backlog_seconds();
  }

  void DropAbandoned() {
    quick_.DropAbandoned();
    bulk_.DropAbandoned();
  }

  bool measured() const { return is_measured_; }
  const Rates& rates() const { return is_measured_ ? measured_ : guessed_; }
  // At most once.
  void SetRates(Rates rates) {
    measured_ = std::move(rates);
    is_measured_ = true;
  }

 private:
  const AdmissionOptions& options_;
  GpuDevice* const gpu_ = nullptr;
  const std::unique_ptr<Backend> backend_;
  const Rates guessed_{};
  Rates measured_;
  std::atomic<bool> is_measured_ = false;
  Lane quick_;
  Lane bulk_;
};

// The CPU first.
using Devices = std::vector<std::unique_ptr<Device>>;

}  // namespace tensormill
