#include "server/doors/frigate/uploads.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <thread>
#include <utility>

#include "kernels/core/status_macros.h"
#include "server/doors/frigate/sha256.h"
#include "spdlog/spdlog.h"

namespace tensormill::frigate {
namespace {

absl::StatusOr<File> ToMemoryFile(std::string_view bytes) {
  File file(memfd_create("upload", MFD_CLOEXEC));
  while (file.is_open() && !bytes.empty()) {
    const ssize_t written = write(file.descriptor(), bytes.data(), bytes.size());
    if (written < 0) break;
    bytes.remove_prefix(written);
  }
  if (file.is_open() && bytes.empty() && lseek(file.descriptor(), 0, SEEK_SET) == 0) return file;
  return absl::ResourceExhaustedError(
      absl::StrCat("the file cannot be kept in memory: ", std::strerror(errno)));
}

// The repository ends a network soon after its last holder has let go. Until then it has the
// slot's name in the metrics, and memory that the next one may need.
void AwaitEnd(const std::weak_ptr<Network>& network) {
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(2);
  while (!network.expired() && Clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

// A handle that has the file's bytes count against the server's memory limit while it is held.
std::shared_ptr<Network> Charged(std::shared_ptr<Network> network, int64_t bytes,
                                 BufferPool& pool) {
  pool.Charge(bytes);
  Network* const held = network.get();
  return {held, [network = std::move(network), bytes, &pool](Network* /*held*/) mutable {
            network.reset();
            pool.Charge(-bytes);
          }};
}

}  // namespace

Uploads::Uploads(const Options& options, service::Service& service,
                 networks::Repository& repository, Mailbox& mailbox)
    : options_(options),
      service_(service),
      repository_(repository),
      mailbox_(mailbox),
      own_(service),
      max_file_bytes_(
          std::max(options.max_uploads > 0 ? options.max_upload_bytes : 0, own_.MaxFileBytes())),
      slots_(options.max_uploads) {}

void Uploads::Find(Frame file, const std::atomic<bool>& cancelled, Found found) {
  auto hash = [this, file = std::move(file), &cancelled, found = std::move(found)]() mutable {
    std::string digest = cancelled ? "" : Sha256().Add(file.bytes).Hex();
    auto own = digest.empty() ? std::nullopt : own_.Find(std::ssize(file.bytes), digest);
    mailbox_.Post([this, digest = std::move(digest), own = std::move(own), file = std::move(file),
                   &cancelled, found = std::move(found)] {
      if (cancelled) return found(absl::CancelledError("the detector has left"));
      found(own ? ModelOf(*own) : Match(digest, file));
    });
  };
  hashing_.Submit({.run = std::move(hash), .then = [] {}}, false);
}

absl::StatusOr<std::shared_ptr<Model>> Uploads::ModelOf(const OwnNetworks::Match& own) {
  TM_RETURN_IF_ERROR(own.network.status());
  std::erase_if(own_models_, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<Model>& known = own_models_[own.network->get()];
  if (std::shared_ptr<Model> model = known.lock()) return model;
  auto model = std::make_shared<Model>(own.name, service_, mailbox_);
  model->SetLoaded(own.network);
  known = model;
  return model;
}

absl::StatusOr<std::shared_ptr<Model>> Uploads::Match(const std::string& digest,
                                                      const Frame& file) {
  if (slots_.empty()) {
    return absl::PermissionDeniedError(absl::StrCat(
        "no network in --models has its SHA-256, ", digest,
        ", and this endpoint takes no others; see --frigate-peers and --frigate-max-uploads"));
  }
  if (std::ssize(file.bytes) > options_.max_upload_bytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the file has ", file.bytes.size(), " bytes, expected at most ",
                     options_.max_upload_bytes, "; see --frigate-upload-limit"));
  }
  Sweep(Clock::now());
  for (const Slot& slot : slots_) {
    if (slot.model != nullptr && slot.digest == digest) return slot.model;
  }
  // The new file may need the memory of those that no detector uses.
  Slot* spare = nullptr;
  std::vector<std::weak_ptr<Network>> ending;
  for (Slot& slot : slots_) {
    if (slot.model.use_count() > 1) continue;
    slot.model.reset();
    ending.push_back(slot.last_network);
    if (spare == nullptr) spare = &slot;
  }
  if (spare == nullptr) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "detectors use ", slots_.size(), " other uploads, the most; see --frigate-max-uploads"));
  }
  spare->digest = digest;
  spare->name = FreeName();
  Load(*spare, file, std::move(ending));
  return spare->model;
}

// A reload may have given a network of --models the name that a slot had before.
std::string Uploads::FreeName() const {
  const std::shared_ptr<const service::Catalogue> catalogue = service_.catalogue();
  for (int number = 0;; ++number) {
    std::string name = absl::StrCat("upload-", number);
    const auto has_it = [&](const Slot& slot) { return slot.model && slot.name == name; };
    if (!catalogue->networks.contains(name) && std::ranges::none_of(slots_, has_it)) return name;
  }
}

void Uploads::Load(Slot& slot, const Frame& file, std::vector<std::weak_ptr<Network>> ending) {
  spdlog::info("Frigate: loading {} bytes with SHA-256 {} as {}", file.bytes.size(), slot.digest,
               slot.name);
  slot.model = std::make_shared<Model>(slot.name, service_, mailbox_);
  slot.last_held = Clock::now();
  auto load = [this, &slot, model = slot.model, file = file, ending = std::move(ending)]() mutable {
    std::ranges::for_each(ending, AwaitEnd);
    const int64_t bytes = std::ssize(file.bytes);
    absl::StatusOr<File> copy = ToMemoryFile(std::exchange(file, {}).bytes);
    absl::StatusOr<std::shared_ptr<Network>> network =
        copy.ok() ? repository_.Load({.name = model->name(), .file = *std::move(copy)})
                  : copy.status();
    mailbox_.Post([this, &slot, model = std::move(model), bytes, network = std::move(network)] {
      if (!network.ok()) return model->SetLoaded(network);
      slot.last_network = *network;
      model->SetLoaded(Charged(*network, bytes, service_.engine().stores().pool));
    });
  };
  loading_.Submit({.run = std::move(load), .then = [] {}}, false);
}

void Uploads::Sweep(Clock::time_point now) {
  for (Slot& slot : slots_) {
    if (slot.model == nullptr) continue;
    if (slot.model.use_count() > 1) slot.last_held = now;
    const bool has_failed = !slot.model->loading() && !slot.model->status().ok();
    if (!has_failed && now - slot.last_held < options_.keep_unused) continue;
    if (!has_failed) spdlog::info("Frigate: no detector uses {}, so it is unloaded", slot.name);
    slot.model.reset();
  }
}

size_t Uploads::count() const {
  return std::ranges::count_if(slots_, [](const Slot& slot) { return slot.model != nullptr; });
}

}  // namespace tensormill::frigate
