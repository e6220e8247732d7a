#include "server/memory/residents.h"

#include <algorithm>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"

namespace tensormill {

bool ResidentTable::Entry::Expired(Time now) const {
  const double ttl_seconds = resident.info.ttl_seconds;
  const int holders_at_rest = resident.memory->in_snapshot() ? 2 : 1;
  return ttl_seconds > 0 && std::chrono::duration<double>(now - last_use).count() >= ttl_seconds &&
         resident.memory.use_count() <= holders_at_rest;
}

void ResidentTable::Count(const Resident& resident, int sign) {
  const int64_t bytes = sign * resident.info.type.bytes();
  bytes_ += bytes;
  if (resident.memory->device() == nullptr) host_bytes_ += bytes;
}

ResidentTable::Entries::iterator ResidentTable::Remove(Entries::iterator entry, Time now) {
  Count(entry->second.resident, -1);
  const Entries::node_type removed = entries_.extract(entry++);
  Note(removed.key(), Change::kWritten, now);
  return entry;
}

const ResidentTable::Entry* ResidentTable::FindSaveable(const std::string& name) const {
  const auto entry = entries_.find(name);
  return entry == entries_.end() || entry->second.resident.info.transient ? nullptr
                                                                          : &entry->second;
}

void ResidentTable::Note(const std::string& name, Change change, Time now) {
  if (!saved_) return;
  // A name that comes and goes between two saves leaves nothing behind.
  if (FindSaveable(name) == nullptr && !on_disk_.contains(name)) {
    changes_.erase(name);
    if (changes_.empty()) changed_since_.reset();
    return;
  }
  Change& noted = changes_.try_emplace(name, change).first->second;
  noted = std::max(noted, change);
  changed_since_ = std::min(changed_since_.value_or(now), now);
}

std::optional<Resident> ResidentTable::Find(const std::string& name, Time now) {
  const MutexLock lock(mutex_);
  const auto entry = entries_.find(name);
  if (entry == entries_.end()) return std::nullopt;
  if (entry->second.Expired(now)) {
    Remove(entry, now);
    return std::nullopt;
  }
  entry->second.last_use = now;
  if (entry->second.resident.info.ttl_seconds > 0) Note(name, Change::kUsed, now);
  return entry->second.resident;
}

absl::StatusOr<ResidentTable::Reservation> ResidentTable::Reserve(const std::string& name,
                                                                  int64_t bytes, Time now) {
  const MutexLock lock(mutex_);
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
  return Reservation(this, [growth](ResidentTable* store) {
    const MutexLock relock(store->mutex_);
    store->reserved_bytes_ -= growth;
  });
}

ResidentTable::Update ResidentTable::BeginUpdate() {
  const MutexLock lock(mutex_);
  while (snapshot_waits_) turn_.Wait(mutex_);
  ++updates_;
  return {this, [](ResidentTable* table) {
            const MutexLock relock(table->mutex_);
            if (--table->updates_ == 0) table->turn_.NotifyAll();
          }};
}

void ResidentTable::Put(std::span<Resident> residents, Time now) {
  absl::InlinedVector<Entry, 2> added;
  const MutexLock lock(mutex_);
  for (Resident& resident : residents) {
    const auto old = entries_.find(resident.info.name);
    const uint64_t version = old != entries_.end() ? old->second.resident.info.version : 0;
    VersionLedger::Lease lease{version + 1,
                               old != entries_.end() ? old->second.last_leased_version : 0};
    if (lease.first > lease.last) {
      mutex_.Unlock();
      lease = ledger_.Extend(resident.info.name, version);
      mutex_.Lock();
    }
    resident.info.version = lease.first;
    added.push_back({resident, now, lease.last});
  }
  // The old memory leaves with `added`, after the lock has been released.
  for (Entry& entry : added) {
    Count(entry.resident, 1);
    const auto [place, is_new] = entries_.try_emplace(entry.resident.info.name);
    if (!is_new) Count(place->second.resident, -1);
    std::swap(place->second, entry);
    Note(place->first, Change::kWritten, now);
  }
}

void ResidentTable::Erase(std::span<const std::string> names, Time now) {
  const MutexLock lock(mutex_);
  for (const std::string& name : names) {
    if (const auto entry = entries_.find(name); entry != entries_.end()) Remove(entry, now);
  }
}

int64_t ResidentTable::BytesOf(const std::string& name) const {
  const MutexLock lock(mutex_);
  const auto entry = entries_.find(name);
  return entry == entries_.end() ? 0 : entry->second.resident.info.type.bytes();
}

std::vector<ResidentInfo> ResidentTable::List(const std::string& prefix, Time now) const {
  std::vector<ResidentInfo> listed;
  const MutexLock lock(mutex_);
  for (auto entry = entries_.lower_bound(prefix);
       entry != entries_.end() && entry->first.starts_with(prefix); ++entry) {
    if (entry->second.Expired(now)) continue;
    const Resident& resident = entry->second.resident;
    listed.emplace_back(resident.info).lost = resident.memory->lost();
  }
  return listed;
}

void ResidentTable::Expire(Time now) {
  const MutexLock lock(mutex_);
  RemoveExpired(now);
}

void ResidentTable::RemoveExpired(Time now) {
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    entry = entry->second.Expired(now) ? Remove(entry, now) : std::next(entry);
  }
}

void ResidentTable::Restore(Resident resident, Time last_use) {
  const MutexLock lock(mutex_);
  Count(resident, 1);
  const std::string& name = *on_disk_.insert(resident.info.name).first;
  entries_.emplace(name, Entry{std::move(resident), last_use});
}

Snapshot ResidentTable::BeginSnapshot() {
  const MutexLock lock(mutex_);
  snapshot_waits_ = true;
  while (updates_ > 0) turn_.Wait(mutex_);
  snapshot_waits_ = false;
  turn_.NotifyAll();

  const Time now = std::chrono::steady_clock::now();
  Snapshot snapshot{.since = saving_since_ = std::exchange(changed_since_, {})};
  for (const auto& [name, change] : std::exchange(changes_, {})) {
    const Entry* entry = FindSaveable(name);
    if (entry == nullptr) {
      snapshot.removed.push_back(name);
    } else if (entry->resident.memory->lost()) {
      if (change == Change::kWritten) snapshot.lost.push_back(name);
    } else {
      snapshot.changed.push_back(
          {entry->resident, std::chrono::duration<double>(now - entry->last_use).count()});
      Resident& resident = snapshot.changed.back().resident;
      if (change == Change::kUsed) resident.memory.reset();
      if (resident.memory) resident.memory->BeginSnapshot(resident.info.type.bytes());
    }
  }
  return snapshot;
}

void ResidentTable::EndSnapshot(const Snapshot& snapshot, bool saved) {
  const MutexLock lock(mutex_);
  saving_since_.reset();
  const Time since = snapshot.since.value_or(Time());
  for (const std::string& name : snapshot.removed) {
    if (saved) on_disk_.erase(name);
    if (!saved) Note(name, Change::kWritten, since);
  }
  for (const Snapshot::Tensor& tensor : snapshot.changed) {
    const std::string& name = tensor.resident.info.name;
    if (saved) on_disk_.insert(name);
    // If it has gone meanwhile, that was not noted while it was not on disk.
    if (!saved || FindSaveable(name) == nullptr) Note(name, Change::kWritten, since);
  }
}

std::optional<ResidentTable::Time> ResidentTable::unsaved_since() const {
  const MutexLock lock(mutex_);
  return saving_since_ ? saving_since_ : changed_since_;
}

std::vector<VersionLedger::Issued> ResidentTable::IssuedVersions() const {
  std::vector<VersionLedger::Issued> issued;
  const MutexLock lock(mutex_);
  for (const auto& [name, entry] : entries_) {
    if (entry.last_leased_version != 0) issued.push_back({name, entry.resident.info.version});
  }
  return issued;
}

int64_t ResidentTable::bytes() const {
  const MutexLock lock(mutex_);
  return bytes_;
}

int64_t ResidentTable::host_bytes() const {
  const MutexLock lock(mutex_);
  return host_bytes_;
}

size_t ResidentTable::count() const {
  const MutexLock lock(mutex_);
  return entries_.size();
}

}  // namespace tensormill
