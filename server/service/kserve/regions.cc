#include "server/service/kserve/regions.h"

#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "server/service/kserve/parameters.h"

namespace tensormill::service::kserve {
namespace {

constexpr size_t kMaxRegions = 4096;

absl::Status CheckRange(uint64_t offset, uint64_t bytes, const char* kind, const std::string& name,
                        uint64_t size) {
  if (offset <= size && bytes <= size - offset) return absl::OkStatus();
  return Invalid(bytes, " bytes from offset ", offset, " go past the end of ", kind, " ",
                 Quoted(name), ", which has ", size);
}

}  // namespace

absl::Status Regions::Register(const std::string& name, const Region& region, const Peer& peer) {
  if (name.empty() || name.size() > kMaxNameBytes) {
    return Invalid("the region's name has ", name.size(), " bytes, expected 1 to ", kMaxNameBytes);
  }
  // Whether it is for reading or writing shows only when a request uses it.
  auto segment = shared_memory_.Open(region.key, SharedMemory::Access::kRead, peer);
  if (absl::IsPermissionDenied(segment.status())) {
    auto writable = shared_memory_.Open(region.key, SharedMemory::Access::kWrite, peer);
    if (!absl::IsPermissionDenied(writable.status())) segment = std::move(writable);
  }
  TM_RETURN_IF_ERROR(segment.status());
  TM_RETURN_IF_ERROR(
      CheckRange(region.offset_bytes, region.bytes, "segment", region.key, (*segment)->bytes()));

  const MutexLock lock(mutex_);
  if (regions_.size() >= kMaxRegions) {
    return absl::ResourceExhaustedError(
        absl::StrCat(kMaxRegions, " regions are registered, which is the limit"));
  }
  if (regions_.emplace(KeyOf(name, peer), region).second) return absl::OkStatus();
  return absl::AlreadyExistsError(absl::StrCat("region ", Quoted(name), " is registered already"));
}

void Regions::Unregister(const std::string& name, const Peer& peer) {
  const MutexLock lock(mutex_);
  const Key key = KeyOf(name, peer);
  if (name.empty())
    std::erase_if(regions_, [&](const auto& entry) { return entry.first.first == key.first; });
  regions_.erase(key);
}

absl::StatusOr<std::map<std::string, Regions::Region>> Regions::List(const std::string& name,
                                                                     const Peer& peer) const {
  const Key key = KeyOf(name, peer);
  std::map<std::string, Region> listed;
  const MutexLock lock(mutex_);
  for (auto found = regions_.lower_bound(key);
       found != regions_.end() &&
       (name.empty() ? found->first.first == key.first : found->first == key);
       ++found) {
    listed.emplace(found->first.second, found->second);
  }
  if (name.empty() || !listed.empty()) return listed;
  return absl::NotFoundError(absl::StrCat("region ", Quoted(name), " is not registered"));
}

absl::StatusOr<std::optional<SharedView>> Regions::ViewOf(Parameters& parameters,
                                                          const Peer& peer) const {
  const std::optional<std::string> name = parameters.Text("shared_memory_region");
  const std::optional<int64_t> bytes = parameters.Integer("shared_memory_byte_size", 0);
  const std::optional<int64_t> offset = parameters.Integer("shared_memory_offset", 0);
  TM_RETURN_IF_ERROR(parameters.Finish());
  if (!name && !bytes && !offset) return std::nullopt;
  if (!name || name->empty() || !bytes) {
    return Invalid("parameter ", bytes ? "shared_memory_region" : "shared_memory_byte_size",
                   " is missing, expected both a region and a size");
  }
  TM_RETURN_IF_ERROR(shared_memory_.CheckPeer(peer));
  TM_ASSIGN_OR_RETURN(const auto found, List(*name, peer));
  const Region& region = found.begin()->second;
  TM_RETURN_IF_ERROR(CheckRange(offset.value_or(0), *bytes, "region", *name, region.bytes));
  return SharedView{
      .name = region.key,
      .offset_bytes = region.offset_bytes + offset.value_or(0),
      .max_bytes = *bytes,
  };
}

}  // namespace tensormill::service::kserve
