#include "server/networks/repository.h"

#include <fcntl.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "prometheus/gauge.h"
#include "server/networks/served_network.h"

namespace tensormill::networks {
namespace {

absl::Status NotLoaded(const std::string& name, std::string_view cause) {
  return absl::FailedPreconditionError(
      absl::StrCat("network ", Quoted(name), " could not be loaded: ", std::string(cause)));
}

}  // namespace

Repository::Repository(Options options, const Stores& stores)
    : shared_(std::make_unique<Shared>(std::move(options), stores)) {}

Repository::~Repository() {
  for (const auto& network : Held()) network->Stop();
}

absl::StatusOr<std::shared_ptr<Network>> Repository::Load(Source source) {
  const auto network = std::make_shared<ServedNetwork>(*shared_, std::move(source));
  if (const absl::Status status = network->Start(); !status.ok()) {
    return NotLoaded(network->name(), std::string(status.message()));
  }
  const MutexLock lock(mutex_);
  return networks_.emplace_back(network);
}

Networks Repository::LoadFiles(std::span<const ModelFile> files, const Networks& previous,
                               const std::map<std::string, int64_t>& max_batches,
                               ModelReport& report) {
  const auto load = [&](const ModelFile& model) -> Networks::mapped_type {
    // The file stays open, so a worker that replaces another loads what that one did.
    File file(open(model.path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    if (!file.is_open()) return NotLoaded(model.name, std::strerror(errno));
    return Load({model.name, std::move(file), std::filesystem::absolute(model.path),
                 max_batches.contains(model.name) ? max_batches.at(model.name) : 0});
  };
  Networks loaded;
  std::vector<std::string> broken;
  for (const ModelFile& file : files) {
    if (!file.is_network()) continue;
    absl::Status named = CheckModelName(file.path);
    if (loaded.contains(file.name))
      named = Invalid(file.path.string(), ": another network has that name");
    if (!named.ok()) {
      report.errors.push_back({file.name, absl::StrCat(named.message(), ", so it is not served")});
      continue;
    }
    auto& network = loaded[file.name] = IsUnloaded(file.name);
    if (report.unloaded.contains(file.name)) continue;
    const auto found = previous.find(file.name);
    const std::shared_ptr<Network> old =
        found != previous.end() ? found->second.value_or(nullptr) : nullptr;
    network = old && static_cast<ServedNetwork&>(*old).IsUpToDate(file.path) ? old : load(file);
    if (network.ok()) continue;
    if (shared_->closing || shared_->options.interrupted()) {
      network = absl::UnavailableError("the server is stopping");
      break;
    }
    report.errors.push_back({file.name, std::string(network.status().message()), old != nullptr});
    if (old) network = old;
    if (!old) broken.push_back(file.name);
  }
  const MutexLock lock(mutex_);
  broken_ = std::move(broken);
  return loaded;
}

const File* Repository::IntactFileOf(const Network& network) {
  return static_cast<const ServedNetwork&>(network).intact_file();
}

std::vector<std::shared_ptr<ServedNetwork>> Repository::Held() const {
  const MutexLock lock(mutex_);
  return networks_;
}

// A network cannot end on a thread of its own, where its last call does. So it ends here.
void Repository::Maintain() {
  for (const auto& network : Held()) network->scheduler().DropAbandoned();
  std::vector<std::shared_ptr<ServedNetwork>> unused;
  const MutexLock lock(mutex_);
  for (auto& network : networks_) {
    if (network.use_count() == 1) unused.push_back(std::move(network));
  }
  std::erase(networks_, nullptr);
}

void Repository::Close() {
  shared_->closing = true;
  for (const auto& network : Held()) network->scheduler().Close();
}

std::vector<prometheus::MetricFamily> Repository::Collect() const {
  prometheus::Registry registry;
  const auto gauges = [&](const char* name, const char* help) -> auto& {
    return prometheus::BuildGauge().Name(name).Help(help).Register(registry);
  };
  auto& up = gauges("tensormill_network_up", "1 while a network has a worker that can answer.");
  auto& devices = gauges("tensormill_network_device", "1 while its worker on this device is up.");
  auto& memory = gauges("tensormill_network_memory_bytes", "The memory of a network's workers.");
  for (const auto& network : Held()) {
    const std::string& name = network->name();
    // Two versions share a name while the old one's last calls end.
    prometheus::Gauge& is_up = up.Add({{"network", name}});
    if (!network->state().device.empty()) is_up.Set(1);
    for (const auto& runner : network->runners()) {
      prometheus::Gauge& device = devices.Add({{"network", name}, {"device", runner->device()}});
      if (runner->is_up()) device.Set(1);
      memory.Add({{"network", name}}).Increment(static_cast<double>(runner->memory_bytes()));
    }
  }
  {
    const MutexLock lock(mutex_);
    for (const std::string& name : broken_) up.Add({{"network", name}});
  }
  std::vector<prometheus::MetricFamily> families = registry.Collect();
  std::ranges::move(shared_->registry.Collect(), std::back_inserter(families));
  return families;
}

}  // namespace tensormill::networks
