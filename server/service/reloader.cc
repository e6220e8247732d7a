#include "server/service/reloader.h"

#include <chrono>
#include <future>
#include <utility>

#include "absl/strings/str_join.h"
#include "kernels/core/status_macros.h"
#include "server/service/kserve/onnx_models.h"
#include "server/service/utf8.h"
#include "spdlog/spdlog.h"

namespace tensormill::service {
namespace {

constexpr size_t kMaxWaitingReloads = 1024;

// What stands for each model that can be called. A name may be a pipeline's and a network's.
std::map<std::string, std::pair<uint64_t, const Network*>> VersionsOf(const Catalogue& catalogue) {
  std::map<std::string, std::pair<uint64_t, const Network*>> versions;
  for (const auto& [name, pipeline] : catalogue.pipelines) {
    if (pipeline.has_file && pipeline.failure.ok()) versions[name].first = pipeline.steps.id() + 1;
  }
  for (const auto& [name, network] : catalogue.networks) {
    if (network.ok()) versions[name].second = network->get();
  }
  return versions;
}

v1::ReloadResponse Compare(const Catalogue& before, const Catalogue& after) {
  v1::ReloadResponse changes;
  auto gone = VersionsOf(before);
  for (const auto& [name, version] : VersionsOf(after)) {
    const auto old = gone.extract(name);
    if (old.empty()) changes.add_added(name);
    if (!old.empty() && old.mapped() != version) changes.add_replaced(name);
  }
  for (const auto& [name, version] : gone) changes.add_removed(name);
  for (const ModelError& error : after.report.errors) ToProto(error, *changes.add_errors());
  for (const std::string& name : after.report.unloaded) changes.add_unloaded(name);
  return changes;
}

void LogProblems(const Catalogue& catalogue) {
  for (const ModelError& error : catalogue.report.errors) {
    spdlog::error("{}{}", error.message,
                  error.old_version_serves ? "; its old version serves on" : "");
  }
  for (const auto& [name, pipeline] : catalogue.pipelines) {
    if (kserve::FindOnnxModel(name) == nullptr) continue;
    spdlog::warn("KServe's model {} is the pipeline of that name, and not ONNX's op", name);
  }
}

}  // namespace

void ToProto(const ModelError& error, v1::ModelError& message) {
  message.set_name(AsUtf8(error.name));
  message.set_message(AsUtf8(error.message));
  message.set_old_version_serves(error.old_version_serves);
}

Reloader::Reloader(Options options, BufferPool& pool) : options_(std::move(options)), pool_(pool) {}

Reloader::~Reloader() {
  const MutexLock lock(mutex_);
  closing_ = true;
  changed_.NotifyOne();
}

absl::Status Reloader::Start() {
  if (options_.directory.empty()) return absl::OkStatus();
  TM_ASSIGN_OR_RETURN(std::shared_ptr<const Catalogue> first, Read(*catalogue(), {}));
  for (const ModelError& error : first->report.errors) {
    if (error.is_pipeline) return absl::InvalidArgumentError(error.message);
  }
  LogProblems(*first);
  const auto add_name = [](std::string* out, const auto& entry) { *out += entry.first; };
  spdlog::info("{} named pipelines: {}", first->pipelines.size(),
               absl::StrJoin(first->pipelines, ", ", add_name));
  Publish(std::move(first));
  return absl::OkStatus();
}

std::shared_ptr<const Catalogue> Reloader::catalogue() const {
  const MutexLock lock(mutex_);
  return catalogue_;
}

// The old one may end here, which is not under the lock.
void Reloader::Publish(std::shared_ptr<const Catalogue> catalogue) {
  const MutexLock lock(mutex_);
  catalogue_.swap(catalogue);
}

absl::StatusOr<std::vector<ModelFile>> Reloader::ListFiles() const {
  if (options_.directory.empty()) return std::vector<ModelFile>();
  return ListModelFiles(options_.directory);
}

absl::StatusOr<std::shared_ptr<const Catalogue>> Reloader::Read(const Catalogue& previous,
                                                                ModelNames unloaded) const {
  TM_ASSIGN_OR_RETURN(const std::vector<ModelFile> files, ListFiles());
  std::erase_if(unloaded, [&](const std::string& name) {
    return std::ranges::none_of(
        files, [&](const ModelFile& file) { return file.name == name && file.is_model(); });
  });
  auto next = std::make_shared<Catalogue>();
  next->report.unloaded = std::move(unloaded);
  if (options_.load_networks)
    next->networks = options_.load_networks(files, previous.networks, next->report);
  next->pipelines = LoadPipelines(files, next->networks, previous.pipelines, pool_, next->report);
  return next;
}

Reloader::Outcome Reloader::Reload(const std::vector<Waiting>& batch) {
  const std::shared_ptr<const Catalogue> previous = catalogue();
  ModelNames unloaded = previous->report.unloaded;
  for (const Waiting& waiting : batch) {
    unloaded.erase(waiting.wish.load);
    unloaded.insert(waiting.wish.unload);
  }
  const absl::StatusOr<std::shared_ptr<const Catalogue>> next = Read(*previous, unloaded);
  if (!next.ok()) {
    spdlog::error("{}; nothing has changed", std::string(next.status().message()));
    return absl::FailedPreconditionError(next.status().message());
  }
  for (const auto& [name, network] : (*next)->networks) {
    if (absl::IsUnavailable(network.status()))
      return network.status();  // the reading was cut short
  }
  Publish(*next);
  v1::ReloadResponse changes = Compare(*previous, **next);
  LogProblems(**next);
  spdlog::info("reloaded: added [{}], replaced [{}], removed [{}], unloaded [{}], {} broken",
               absl::StrJoin(changes.added(), ", "), absl::StrJoin(changes.replaced(), ", "),
               absl::StrJoin(changes.removed(), ", "), absl::StrJoin(changes.unloaded(), ", "),
               changes.errors_size());
  return changes;
}

void Reloader::Serve() {
  for (bool closing = false; !closing;) {
    std::vector<Waiting> batch;
    {
      const MutexLock lock(mutex_);
      while (waiting_.empty() && !closing_) changed_.Wait(mutex_);
      batch.swap(waiting_);
      closing = closing_;
    }
    const Outcome outcome =
        closing ? absl::UnavailableError("the server is stopping") : Reload(batch);
    for (Waiting& waiting : batch) waiting.done(outcome);
  }
}

void Reloader::Submit(Wish wish, Done done) {
  {
    const MutexLock lock(mutex_);
    if (waiting_.size() < kMaxWaitingReloads) {
      waiting_.push_back({std::move(wish), std::move(done)});
      if (!thread_.joinable()) thread_ = std::jthread([this] { Serve(); });
      return changed_.NotifyOne();
    }
  }
  done(absl::ResourceExhaustedError(absl::StrCat(kMaxWaitingReloads, " reloads are waiting")));
}

Reloader::Outcome Reloader::Await(Wish wish, Engine::StillWanted still_wanted) {
  std::promise<Outcome> promise;
  std::future<Outcome> outcome = promise.get_future();
  Submit(std::move(wish), [promise = std::move(promise)](Outcome result) mutable {
    promise.set_value(std::move(result));
  });
  while (outcome.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready) {
    TM_RETURN_IF_ERROR(still_wanted());
  }
  return outcome.get();
}

}  // namespace tensormill::service
