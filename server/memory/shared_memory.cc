// Unmapping a segment can wait for a GPU, so the last reference to one is never dropped under the
// lock.
#include "server/memory/shared_memory.h"

#include <fnmatch.h>

#include <algorithm>
#include <climits>
#include <utility>

#include "absl/strings/str_join.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"

namespace tensormill {
namespace {

constexpr std::string_view kOwnPrefix = "tensormill-";

bool Matches(const std::vector<std::string>& globs, const std::string& name) {
  return std::any_of(globs.begin(), globs.end(), [&](const std::string& glob) {
    return fnmatch(glob.c_str(), name.c_str(), 0) == 0;
  });
}

}  // namespace

absl::StatusOr<std::shared_ptr<Segment>> SharedMemory::Open(std::string_view name, Access access,
                                                            const Peer& peer) {
  const std::string bare(Bare(name));
  const auto open = [&]() -> absl::StatusOr<std::shared_ptr<Segment>> {
    TM_RETURN_IF_ERROR(CheckRules(bare, access, peer));
    TM_ASSIGN_OR_RETURN(std::shared_ptr<Segment> segment, Current(bare));
    if (access == Access::kWrite && !segment->writable()) {
      return absl::PermissionDeniedError("its owner and mode do not let the server write to it");
    }
    const bool writing = access == Access::kWrite;
    if (peer.user && !segment->Permits(*peer.user, writing) && !Matches(Grants(access), bare)) {
      return absl::PermissionDeniedError(absl::StrCat(
          "its owner and mode do not let the caller's user, ", peer.user->uid,
          writing ? ", write to it; --shm-write" : ", read it; --shm-read", " grants it by name"));
    }
    return segment;
  };
  absl::StatusOr<std::shared_ptr<Segment>> segment = open();
  if (!segment.ok()) return At(segment.status(), "segment ", Quoted(name));
  return segment;
}

const std::vector<std::string>& SharedMemory::Grants(Access access) const {
  return access == Access::kWrite ? options_.write_grants : options_.read_grants;
}

std::vector<std::string> SharedMemory::Globs(Access access) const {
  std::vector<std::string> globs = Grants(access);
  globs.insert(globs.begin(), std::string(kOwnPrefix) + "*");
  return globs;
}

absl::Status SharedMemory::CheckPeer(const Peer& peer) const {
  if (Admits(peer)) return absl::OkStatus();
  return absl::PermissionDeniedError(
      "shared memory is for callers on the Unix socket, unless the server has --shm-allow-tcp");
}

absl::Status SharedMemory::CheckRules(const std::string& name, Access access,
                                      const Peer& peer) const {
  TM_RETURN_IF_ERROR(CheckPeer(peer));
  if (name.empty() || name.size() > NAME_MAX) {
    return Invalid("the name has ", name.size(), " bytes, expected 1 to ", NAME_MAX);
  }
  if (name == "." || name == ".." || name.find_first_of(std::string_view("/\0", 2)) != name.npos) {
    return Invalid("is a path, expected a bare name as given to shm_open");
  }
  const bool writing = access == Access::kWrite;
  if (name.starts_with(kOwnPrefix) || Matches(Grants(access), name)) return absl::OkStatus();
  return absl::PermissionDeniedError(absl::StrCat(
      "the server may only ", writing ? "write " : "read ", absl::StrJoin(Globs(access), ", "),
      "; ", writing ? "--shm-write" : "--shm-read", " allows more"));
}

std::shared_ptr<Segment> SharedMemory::FindCurrent(std::string_view name) {
  std::shared_ptr<Segment> known;
  {
    const MutexLock lock(mutex_);
    if (const auto entry = entries_.find(name); entry != entries_.end()) {
      entry->second.last_use = ++uses_;
      known = entry->second.segment;
    }
  }
  return known && known->IsCurrent() ? known : nullptr;
}

absl::StatusOr<std::shared_ptr<Segment>> SharedMemory::Current(const std::string& name) {
  if (std::shared_ptr<Segment> known = FindCurrent(name)) return known;
  TM_ASSIGN_OR_RETURN(
      std::shared_ptr<Segment> opened,
      Segment::Open(options_.directory / name,
                    name.starts_with(kOwnPrefix) || Matches(options_.write_grants, name)));
  std::shared_ptr<Segment> evicted;
  const MutexLock lock(mutex_);
  evicted = std::exchange(entries_[name], {opened, ++uses_}).segment;
  if (entries_.size() > options_.max_kept) {
    const auto oldest = std::min_element(
        entries_.begin(), entries_.end(),
        [](const auto& a, const auto& b) { return a.second.last_use < b.second.last_use; });
    evicted = std::move(entries_.extract(oldest).mapped().segment);
  }
  return opened;
}

absl::StatusOr<std::shared_ptr<Segment>> SharedMemory::Attach(const File& file, const User& user) {
  // The other mappings are left for named segments.
  constexpr size_t kMaxAttached = GuardedMapping::kMaxCount * 3 / 4;
  TM_ASSIGN_OR_RETURN(const struct stat sealed, Segment::CheckSealed(file));
  const std::tuple key(user.uid, sealed.st_dev, sealed.st_ino, sealed.st_size);
  {
    const MutexLock lock(mutex_);
    if (const auto found = attached_.find(key); found != attached_.end()) {
      if (std::shared_ptr<Segment> known = found->second.lock()) return known;
    }
    if (attached_.size() >= kMaxAttached) ForgetDetached();
    if (attached_.size() >= kMaxAttached) {
      return absl::ResourceExhaustedError(
          absl::StrCat("callers have attached ", kMaxAttached, " segments, which is the limit"));
    }
  }
  TM_ASSIGN_OR_RETURN(std::shared_ptr<Segment> segment, Segment::MapSealed(file, sealed));
  const MutexLock lock(mutex_);
  attached_[key] = segment;
  return segment;
}

void SharedMemory::ForgetDetached() {
  std::erase_if(attached_, [](const auto& entry) { return entry.second.expired(); });
}

size_t SharedMemory::attached() {
  const MutexLock lock(mutex_);
  ForgetDetached();
  return attached_.size();
}

void SharedMemory::Sweep() {
  mutex_.Lock();
  ForgetDetached();
  const auto checked = entries_;
  mutex_.Unlock();
  for (const auto& [name, entry] : checked) {
    if (entry.segment->IsCurrent()) continue;
    const MutexLock lock(mutex_);
    const auto now = entries_.find(name);
    if (now != entries_.end() && now->second.segment == entry.segment) entries_.erase(now);
  }
}

size_t SharedMemory::kept() const {
  const MutexLock lock(mutex_);
  return entries_.size();
}

}  // namespace tensormill
