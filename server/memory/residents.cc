#include "server/memory/residents.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace tensormill {

bool ResidentStore::Entry::Expired(Time now) const {
  const double ttl_seconds = resident.info.ttl_seconds;
  return ttl_seconds > 0 && std::chrono::duration<double>(now - last_use).count() >= ttl_seconds &&
         resident.memory.use_count() == 1;
}

void ResidentStore::Count(const Resident& resident, int sign) {
  const int64_t bytes = sign * resident.info.type.bytes();
  bytes_ += bytes;
  if (resident.memory->device() == nullptr) host_bytes_ += bytes;
}

ResidentStore::Entries::iterator ResidentStore::Remove(Entries::iterator entry) {
  Count(entry->second.resident, -1);
  return entries_.erase(entry);
}

std::optional<Resident> ResidentStore::Find(const std::string& name, Time now) {
  const std::lock_guard lock(mutex_);
  const auto entry = entries_.find(name);
  if (entry == entries_.end()) return std::nullopt;
  if (entry->second.Expired(now)) {
    Remove(entry);
    return std::nullopt;
  }
  entry->second.last_use = now;
  return entry->second.resident;
}

absl::StatusOr<ResidentStore::Reservation> ResidentStore::Reserve(const std::string& name,
                                                                  int64_t bytes, Time now) {
  const std::lock_guard lock(mutex_);
  if (bytes > limit_bytes_ - bytes_ - reserved_bytes_ && !entries_.contains(name))
    RemoveExpired(now);
  const auto old = entries_.find(name);
  if (old == entries_.end() && entries_.size() >= kMaxCount) {
    return absl::ResourceExhaustedError(
        absl::StrCat("there are ", kMaxCount, " resident tensors, which is the limit"));
  }
  const int64_t growth =
      bytes - (old == entries_.end() ? 0 : old->second.resident.info.type.bytes());
  if (growth <= 0) return Reservation();
  if (growth > limit_bytes_ - bytes_ - reserved_bytes_) {
    return absl::ResourceExhaustedError(
        absl::StrCat("no room for ", bytes, " bytes: resident tensors hold ",
                     bytes_ + reserved_bytes_, " and the resident limit is ", limit_bytes_));
  }
  reserved_bytes_ += growth;
  return Reservation(this, [growth](ResidentStore* store) {
    const std::lock_guard relock(store->mutex_);
    store->reserved_bytes_ -= growth;
  });
}

void ResidentStore::Put(Resident resident, Time now) {
  const std::lock_guard lock(mutex_);
  if (const auto old = entries_.find(resident.info.name); old != entries_.end()) Remove(old);
  Count(resident, 1);
  std::string name = resident.info.name;
  entries_.emplace(std::move(name), Entry{std::move(resident), now});
}

void ResidentStore::Erase(const std::string& name) {
  const std::lock_guard lock(mutex_);
  if (const auto entry = entries_.find(name); entry != entries_.end()) Remove(entry);
}

int64_t ResidentStore::BytesOf(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  const auto entry = entries_.find(name);
  return entry == entries_.end() ? 0 : entry->second.resident.info.type.bytes();
}

std::vector<ResidentInfo> ResidentStore::List(const std::string& prefix, Time now) const {
  std::vector<ResidentInfo> listed;
  const std::lock_guard lock(mutex_);
  for (auto entry = entries_.lower_bound(prefix);
       entry != entries_.end() && entry->first.starts_with(prefix); ++entry) {
    if (!entry->second.Expired(now)) listed.push_back(entry->second.resident.info);
  }
  return listed;
}

void ResidentStore::Expire(Time now) {
  const std::lock_guard lock(mutex_);
  RemoveExpired(now);
}

void ResidentStore::RemoveExpired(Time now) {
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    entry = entry->second.Expired(now) ? Remove(entry) : std::next(entry);
  }
}

int64_t ResidentStore::bytes() const {
  const std::lock_guard lock(mutex_);
  return bytes_;
}

int64_t ResidentStore::host_bytes() const {
  const std::lock_guard lock(mutex_);
  return host_bytes_;
}

size_t ResidentStore::count() const {
  const std::lock_guard lock(mutex_);
  return entries_.size();
}

}  // namespace tensormill
