// KServe's registered regions: names for ranges of segments. Nothing is mapped here. A tensor in a
// region becomes an ordinary view, under the same rules as any other.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "server/engine/request.h"

namespace tensormill::rpc::kserve {

class Parameters;

// Thread-safe. To a peer that may not use shared memory, no region exists.
class Regions {
 public:
  struct Region {
    std::string key;
    uint64_t offset_bytes;
    uint64_t bytes;
  };

  explicit Regions(SharedMemory& shared_memory) : shared_memory_(shared_memory) {}

  absl::Status Register(const std::string& name, const Region& region, Peer peer);
  // For these two, an empty name means all.
  void Unregister(const std::string& name, Peer peer);
  absl::StatusOr<std::map<std::string, Region>> List(const std::string& name, Peer peer) const;

  // The view that a tensor's parameters name, if they name one. They are finished here.
  absl::StatusOr<std::optional<SharedView>> ViewOf(Parameters& parameters, Peer peer) const;

 private:
  SharedMemory& shared_memory_;
  mutable std::mutex mutex_;
  std::map<std::string, Region> regions_;  // guarded by mutex_
};

}  // namespace tensormill::rpc::kserve
