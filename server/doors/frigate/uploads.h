// Finds the model for a detector's file, by the file's SHA-256: a network in --models, one that was
// uploaded before, or else a new one in one of a few slots.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/doors/frigate/mailbox.h"
#include "server/doors/frigate/model.h"
#include "server/doors/frigate/options.h"
#include "server/doors/frigate/own_networks.h"
#include "server/doors/frigate/socket.h"
#include "server/engine/admission/lane.h"
#include "server/networks/repository.h"

namespace tensormill::frigate {

// For the mailbox's thread alone, which it never keeps waiting for a hash or a load.
class Uploads {
 public:
  // The model may be still loading, and may then fail. It stays for as long as it is held.
  using Found = std::function<void(absl::StatusOr<std::shared_ptr<Model>>)>;

  // `options` outlives this.
  Uploads(const Options& options, service::Service& service, networks::Repository& repository,
          Mailbox& mailbox);

  // Calls `found` once, later. `cancelled` outlives that.
  void Find(Frame file, const std::atomic<bool>& cancelled, Found found);

  // Lets go of the uploads that have failed, or that nothing has held for a while.
  void Sweep(Clock::time_point now);

  // The size past which no file was of use at the start.
  int64_t max_file_bytes() const { return max_file_bytes_; }
  size_t count() const;

 private:
  struct Slot {
    std::string name;
    std::shared_ptr<Model> model;  // null if the slot is free
    std::string digest;
    Clock::time_point last_held;
    std::weak_ptr<Network> last_network;
  };

  absl::StatusOr<std::shared_ptr<Model>> ModelOf(const OwnNetworks::Match& own);
  std::string FreeName() const;
  absl::StatusOr<std::shared_ptr<Model>> Match(const std::string& digest, const Frame& file);
  void Load(Slot& slot, const Frame& file, std::vector<std::weak_ptr<Network>> ending);

  const Options& options_;
  service::Service& service_;
  networks::Repository& repository_;
  Mailbox& mailbox_;
  OwnNetworks own_;  // for `hashing_`
  const int64_t max_file_bytes_;
  std::map<const Network*, std::weak_ptr<Model>> own_models_;  // each holds its network
  std::vector<Slot> slots_;
  // No file waits for another's load.
  Lane hashing_{1, service_.engine().admission().options()};
  Lane loading_{options_.max_uploads, service_.engine().admission().options()};
};

}  // namespace tensormill::frigate
