// KServe's registered regions: names for ranges of segments. Nothing is mapped here. A tensor in a
// region becomes an ordinary view, under the same rules as any other.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/core/mutex.h"
#include "server/engine/request.h"

namespace tensormill::service::kserve {

class Parameters;

// Thread-safe. Each user has regions of its own, so none can point another's at its own memory.
// To a peer that may not use shared memory, no region exists.
class Regions {
 public:
  struct Region {
    std::string key;
    uint64_t offset_bytes;
    uint64_t bytes;
  };

  explicit Regions(SharedMemory& shared_memory) : shared_memory_(shared_memory) {}

  absl::Status Register(const std::string& name, const Region& region, const Peer& peer);
  // For these two, an empty name means all.
  void Unregister(const std::string& name, const Peer& peer);
  absl::StatusOr<std::map<std::string, Region>> List(const std::string& name,
                                                     const Peer& peer) const;

  // The view that a tensor's parameters name, if they name one. They are finished here.
  absl::StatusOr<std::optional<SharedView>> ViewOf(Parameters& parameters, const Peer& peer) const;

 private:
  using Key = std::pair<int64_t, std::string>;  // the user, or -1 for all callers on TCP; the name

  static Key KeyOf(const std::string& name, const Peer& peer) {
    return {peer.user ? int64_t{peer.user->uid} : -1, name};
  }

  SharedMemory& shared_memory_;
  mutable Mutex mutex_;
  std::map<Key, Region> regions_ TM_GUARDED_BY(mutex_);
};

}  // namespace tensormill::service::kserve
