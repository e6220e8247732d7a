#include "server/memory/store/saver.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <chrono>

#include "absl/strings/str_cat.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "spdlog/spdlog.h"

namespace tensormill {
namespace {

using Seconds = std::chrono::duration<double>;
using std::chrono::steady_clock;

// The GPU of that name, or else any. Null for the host, or if there is none.
GpuDevice* GpuFor(const std::string& device, std::span<GpuDevice* const> gpus) {
  if (device == "cpu" || gpus.empty()) return nullptr;
  const auto named = std::ranges::find(gpus, device, &GpuDevice::name);
  return named != gpus.end() ? *named : gpus.front();
}

}  // namespace

absl::Status Saver::Start(BufferPool& pool, std::span<GpuDevice* const> gpus) {
  TM_ASSIGN_OR_RETURN(const bool present, directory_.HoldIfPresent());
  if (present) {
    TM_RETURN_IF_ERROR(ledger_.Load(store_.exists()));
    if (store_.exists()) TM_RETURN_IF_ERROR(Restore(pool, gpus));
  }
  spdlog::info("resident tensors are kept in {}, which holds {}", path().string(), table_.count());
  Report(directory_.CheckWritable());
  thread_ = std::jthread([this](const std::stop_token& stop) { Work(stop); });
  return absl::OkStatus();
}

absl::Status Saver::Restore(BufferPool& pool, std::span<GpuDevice* const> gpus) {
  const steady_clock::time_point now = steady_clock::now();
  // A crash may have lost the news of a later use.
  const double doubt_seconds = ledger_.stopped_cleanly() ? 0 : save_seconds_;
  return store_.Load([&](const ResidentInfo& info,
                         double idle_seconds) -> absl::StatusOr<std::shared_ptr<ResidentMemory>> {
    const int64_t bytes = info.type.bytes();
    if (bytes > table_.limit_bytes() - table_.bytes()) {
      return absl::ResourceExhaustedError(absl::StrCat(
          "its tensors take more than the ", table_.limit_bytes(), " bytes of --resident-limit"));
    }
    Resident resident{info};
    auto memory = ResidentMemory::Allocate(bytes, GpuFor(info.device, gpus), pool);
    if (!memory.ok()) memory = ResidentMemory::Allocate(bytes, nullptr, pool);
    TM_ASSIGN_OR_RETURN(resident.memory, memory);
    const GpuDevice* gpu = resident.memory->device();
    resident.info.device = gpu != nullptr ? gpu->name() : "cpu";
    if (gpu == nullptr && info.device != "cpu") {
      resident.missing_device = info.device;
      spdlog::warn("resident tensor {} is in host memory until a start at which a GPU can hold it",
                   Quoted(info.name));
    }
    const Seconds idle(std::clamp(idle_seconds - doubt_seconds, 0.0, 1e9));
    table_.Restore(std::move(resident),
                   now - std::chrono::duration_cast<steady_clock::duration>(idle));
    return memory;
  });
}

void Saver::Flush(Done done) {
  const MutexLock lock(mutex_);
  flushes_.push_back(std::move(done));
  flush_wanted_.NotifyOne();
}

bool Saver::Stop() {
  if (!thread_.joinable()) return true;
  thread_.request_stop();
  thread_.join();
  if (!Save().ok()) {
    spdlog::error("the last changes to resident tensors are lost: {}",
                  std::string(health().message()));
    return false;
  }
  ledger_.Close(table_.IssuedVersions());
  return true;
}

absl::Status Saver::health() const {
  const MutexLock lock(mutex_);
  return health_;
}

void Saver::Work(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "tensormill-save");
  // When it wakes from the disk, it then takes no core from a request.
  const sched_param no_priority{};
  pthread_setschedparam(pthread_self(), SCHED_BATCH, &no_priority);

  const Seconds interval(save_seconds_);
  const Seconds look = std::min(interval / 16, Seconds(1));
  Seconds slowest(0);  // of the recent saves
  steady_clock::time_point failed_at;
  while (!stop.stop_requested()) {
    std::vector<Done> flushes = AwaitFlushes(
        stop, steady_clock::now() + std::chrono::duration_cast<steady_clock::duration>(look));
    const steady_clock::time_point start = steady_clock::now();
    const std::optional<steady_clock::time_point> since = table_.unsaved_since();
    const bool due = since &&
                     start - *since >= interval - std::max(interval / 2 + look, 2 * slowest) &&
                     start - failed_at >= interval / 2;
    if (!due && flushes.empty()) continue;
    const absl::Status status = Save();
    slowest = std::max<Seconds>(0.9 * slowest, steady_clock::now() - start);
    if (!status.ok()) failed_at = steady_clock::now();
    for (Done& done : flushes) done(status.ok() ? status : health());
  }
}

std::vector<Saver::Done> Saver::AwaitFlushes(const std::stop_token& stop,
                                             steady_clock::time_point until) {
  const std::stop_callback wake(stop, [this] {
    const MutexLock lock(mutex_);
    flush_wanted_.NotifyOne();
  });
  const MutexLock lock(mutex_);
  while (flushes_.empty() && !stop.stop_requested() && flush_wanted_.WaitUntil(mutex_, until)) {
  }
  return std::exchange(flushes_, {});
}

absl::Status Saver::Save() {
  Snapshot snapshot = table_.BeginSnapshot();
  const bool empty = snapshot.changed.empty() && snapshot.removed.empty();
  absl::Status status = empty ? absl::OkStatus() : store_.Save(snapshot);
  for (Snapshot::Tensor& tensor : snapshot.changed) {
    if (tensor.resident.memory) std::exchange(tensor.resident.memory, nullptr)->EndSnapshot();
  }
  table_.EndSnapshot(snapshot, status.ok());
  for (const std::string& name : snapshot.lost) {
    spdlog::error("resident tensor {} was lost with its GPU; the store keeps what it had of it",
                  Quoted(name));
  }
  if (!empty) Report(status);
  return status;
}

void Saver::Report(const absl::Status& status) {
  const absl::Status health =
      status.ok() ? status : At(status, "resident tensors cannot be saved in ", path().string());
  const MutexLock lock(mutex_);
  if (std::exchange(health_, health) == health) return;
  if (health.ok()) return spdlog::info("resident tensors are being saved again");
  spdlog::error("{}", std::string(health.message()));
}

}  // namespace tensormill
