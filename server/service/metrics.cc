#include "server/service/metrics.h"

#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include "kernels/core/mutex.h"
#include "prometheus/counter.h"
#include "prometheus/gauge.h"
#include "prometheus/histogram.h"
#include "prometheus/registry.h"
#include "prometheus/text_serializer.h"
#include "server/service/reloader.h"
#include "tensormill/version.h"

namespace tensormill {
namespace {

constexpr std::array kBackends = {"none", "cpu", "gpu"};
constexpr std::array kStages = {"queue", "copy_in", "compute", "copy_out"};
constexpr int kStatusCodeCount = 17;

const prometheus::Histogram::BucketBoundaries& Buckets() {
  static const prometheus::Histogram::BucketBoundaries kSeconds = {
      1e-5,   2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 1e-2,
      2.5e-2, 5e-2,   0.1,  0.25, 0.5,    1,    2.5,  5,      10};
  return kSeconds;
}

prometheus::Family<prometheus::Gauge>& Gauges(prometheus::Registry& registry, const char* name,
                                              const char* help) {
  return prometheus::BuildGauge().Name(name).Help(help).Register(registry);
}

// The state of things now, in a registry made for one scrape.
std::vector<prometheus::MetricFamily> ReadGauges(const Engine& engine,
                                                 const service::Catalogue& catalogue) {
  prometheus::Registry registry;
  const auto set = [](prometheus::Family<prometheus::Gauge>& family,
                      const prometheus::Labels& labels,
                      auto value) { family.Add(labels).Set(static_cast<double>(value)); };
  const Stores& stores = engine.stores();
  set(Gauges(registry, "tensormill_build_info", "Always 1."), {{"version", kVersion}}, 1);
  set(Gauges(registry, "tensormill_queue_depth", "Requests that wait to be read or to run."), {},
      engine.queue_depth());
  set(Gauges(registry, "tensormill_shared_memory_segments", "Segments that are kept mapped."), {},
      stores.shared_memory.kept());
  set(Gauges(registry, "tensormill_attached_segments", "Memory that direct callers have attached."),
      {}, stores.shared_memory.attached());
  set(Gauges(registry, "tensormill_resident_tensors", "Tensors that are kept between requests."),
      {}, stores.residents.count());
  set(Gauges(registry, "tensormill_memory_limit_bytes",
             "The bound on host, host_idle and networks."),
      {}, stores.pool.limit_bytes());

  set(Gauges(registry, "tensormill_broken_model_files",
             "Files in --models that could not be loaded."),
      {}, catalogue.report.errors.size());

  const Saver* saver = engine.saver();
  const std::optional<Clock::time_point> unsaved_since = stores.residents.unsaved_since();
  set(Gauges(registry, "tensormill_store_failing", "1 while resident tensors cannot be saved."), {},
      saver != nullptr && !saver->health().ok());
  set(Gauges(registry, "tensormill_store_unsaved_seconds",
             "The age of the oldest change that a crash would lose."),
      {}, unsaved_since ? SecondsSince(*unsaved_since) : 0);

  auto& busy = Gauges(registry, "tensormill_streams_busy", "A GPU's streams that run a job.");
  auto& up = Gauges(registry, "tensormill_device_up", "1 while a device is in service.");
  GpuDevice::Usage gpus{};
  for (const std::unique_ptr<Device>& device : engine.devices()) {
    const GpuDevice* gpu = device->gpu();
    set(up, {{"device", device->name()}}, gpu == nullptr || gpu->health().ok());
    if (gpu == nullptr) continue;
    const GpuDevice::Usage usage = gpu->usage();
    set(busy, {{"device", device->name()}}, usage.streams_busy);
    gpus.device_bytes += usage.device_bytes;
    gpus.pinned_bytes += usage.pinned_bytes;
  }
  auto& memory = Gauges(registry, "tensormill_memory_bytes", "Memory for tensors.");
  const BufferPool::Usage host = stores.pool.usage();
  set(memory, {{"kind", "host"}}, host.used_bytes - host.charged_bytes);
  set(memory, {{"kind", "networks"}}, host.charged_bytes);
  set(memory, {{"kind", "host_idle"}}, host.idle_bytes);
  set(Gauges(registry, "tensormill_resident_bytes",
             "The part of that memory that resident tensors hold."),
      {}, stores.residents.bytes());
  set(memory, {{"kind", "device"}}, gpus.device_bytes);
  set(memory, {{"kind", "pinned"}}, gpus.pinned_bytes);
  return registry.Collect();
}

}  // namespace

std::string_view OpLabel(const Steps& steps) {
  if (steps.list().size() == 1) return OpName(steps.list().front().op);
  return steps.list().empty() ? "copy" : "pipeline";
}

bool IsReservedLabel(std::string_view name) {
  return name == "copy" || name == "pipeline" || name == kUnknownOp || name == kPlanOp;
}

class Metrics::State {
 public:
  State(const Engine& engine, const service::Reloader& reloader)
      : engine_(engine), reloader_(reloader) {
    auto& fallbacks = prometheus::BuildCounter()
                          .Name("tensormill_fallbacks_total")
                          .Help("AUTO requests that were run again on the CPU after a GPU failed.")
                          .Register(registry_);
    fallbacks_ = {{Outcome::kOutOfMemory, &fallbacks.Add({{"reason", "out_of_memory"}})},
                  {Outcome::kLaunchFailed, &fallbacks.Add({{"reason", "launch_failed"}})},
                  {Outcome::kDeviceLost, &fallbacks.Add({{"reason", "device_lost"}})}};
  }

  std::vector<prometheus::MetricFamily> Collect() const {
    std::vector<prometheus::MetricFamily> families = ReadGauges(engine_, *reloader_.catalogue());
    std::ranges::move(registry_.Collect(), std::back_inserter(families));
    const MutexLock lock(parts_mutex_);
    for (const auto& part : parts_) {
      if (const auto held = part.lock())
        std::ranges::move(held->Collect(), std::back_inserter(families));
    }
    return families;
  }

  void Add(std::weak_ptr<const prometheus::Collectable> part) {
    const MutexLock lock(parts_mutex_);
    parts_.push_back(std::move(part));
  }

  void Record(std::string_view op, const Result& result, double seconds) {
    const int backend = result.device.empty() ? 0 : result.on_gpu ? 2 : 1;
    const Series& series = SeriesFor(op, backend, result.status.code());
    series.by_status[result.status.raw_code()]->Increment();
    series.whole->Observe(seconds);
    const PhaseTimes& times = result.times;
    const std::array stage_seconds = {times.queue_seconds, times.copy_in_seconds,
                                      times.compute_seconds, times.copy_out_seconds};
    for (size_t i = 0; i < kStages.size(); ++i) series.stages[i]->Observe(stage_seconds[i]);
    if (result.fallback) fallbacks_.at(*result.fallback)->Increment();
  }

 private:
  // Looking a series up by its labels would cost more than a small request does.
  struct Series {
    std::array<prometheus::Counter*, kStatusCodeCount> by_status{};
    prometheus::Histogram* whole = nullptr;
    std::array<prometheus::Histogram*, kStages.size()> stages{};
  };

  const Series& SeriesFor(std::string_view op, int backend, absl::StatusCode code) {
    const MutexLock lock(mutex_);
    auto found = series_.find(op);
    if (found == series_.end()) found = series_.try_emplace(std::string(op)).first;
    Series& series = found->second[backend];
    prometheus::Counter*& counter = series.by_status[static_cast<int>(code)];
    if (counter != nullptr) return series;

    const auto labels = [&](prometheus::Labels more) {
      more.insert({{"op", found->first}, {"backend", kBackends[backend]}});
      return more;
    };
    counter = &requests_.Add(labels({{"status", absl::StatusCodeToString(code)}}));
    if (series.whole != nullptr) return series;
    series.whole = &durations_.Add(labels({}), Buckets());
    for (size_t i = 0; i < kStages.size(); ++i) {
      series.stages[i] = &stage_durations_.Add(labels({{"stage", kStages[i]}}), Buckets());
    }
    return series;
  }

  const Engine& engine_;
  const service::Reloader& reloader_;
  prometheus::Registry registry_;
  prometheus::Family<prometheus::Counter>& requests_ = prometheus::BuildCounter()
                                                           .Name("tensormill_requests_total")
                                                           .Help("Requests that have ended.")
                                                           .Register(registry_);
  prometheus::Family<prometheus::Histogram>& durations_ =
      prometheus::BuildHistogram()
          .Name("tensormill_request_duration_seconds")
          .Help("From a request's arrival until its reply is ready, failures included.")
          .Register(registry_);
  prometheus::Family<prometheus::Histogram>& stage_durations_ =
      prometheus::BuildHistogram()
          .Name("tensormill_stage_duration_seconds")
          .Help("The time that a request spent in each stage.")
          .Register(registry_);
  std::map<Outcome, prometheus::Counter*> fallbacks_;
  Mutex mutex_;
  std::map<std::string, std::array<Series, kBackends.size()>, std::less<>> series_
      TM_GUARDED_BY(mutex_);  // by op
  mutable Mutex parts_mutex_;
  std::vector<std::weak_ptr<const prometheus::Collectable>> parts_ TM_GUARDED_BY(parts_mutex_);
};

Metrics::Metrics(const Engine& engine, const service::Reloader& reloader)
    : state_(std::make_unique<State>(engine, reloader)) {}

Metrics::~Metrics() = default;

std::string Metrics::Scrape() const {
  return prometheus::TextSerializer().Serialize(state_->Collect());
}

void Metrics::Add(std::weak_ptr<const prometheus::Collectable> part) {
  state_->Add(std::move(part));
}

void Metrics::Record(std::string_view op, const Result& result, double seconds) {
  state_->Record(op, result, seconds);
}

}  // namespace tensormill
