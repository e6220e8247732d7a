#include "server/memory/store/tensor_store.h"

#include <fcntl.h>
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstring>
#include <string>
#include <thread>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"

namespace tensormill {
namespace {

constexpr const char* kTensorsFile = "tensors.db";
constexpr int64_t kChunkBytes = 64 << 10;
constexpr size_t kHashBytes = sizeof(XXH128_canonical_t);

constexpr Database::Format kTensorsFormat{
    .application_id = 0x544D7473,  // "TMts"
    .version = 1,
    .schema =
        "PRAGMA page_size = 16384; PRAGMA auto_vacuum = INCREMENTAL;"
        "CREATE TABLE tensors (name TEXT PRIMARY KEY, dtype TEXT, shape TEXT, version INTEGER,"
        "  device TEXT, ttl_seconds REAL, used_at REAL, hashes BLOB, checksum INTEGER);"
        "CREATE TABLE chunks (name TEXT, position INTEGER, data BLOB, PRIMARY KEY (name, "
        "position));"
        "CREATE TABLE digest (checksums INTEGER NOT NULL);"
        "INSERT INTO digest VALUES (0);",
    // Debian's SQLite would otherwise write zeros over every page that is freed.
    .settings =
        "PRAGMA journal_mode = TRUNCATE; PRAGMA journal_size_limit = 0; PRAGMA synchronous = FULL;"
        "PRAGMA secure_delete = OFF",
};
constexpr const char* kReadDigest = "SELECT checksums FROM digest";

// One row of `tensors`.
struct TensorRow {
  uint64_t Checksum() const {
    const std::string all =
        absl::StrCat(name.size(), " ", name, " ", dtype, " ", shape, " ", version, " ", device, " ",
                     std::bit_cast<uint64_t>(ttl_seconds + 0.0), " ",
                     std::bit_cast<uint64_t>(used_at), " ", hashes);
    return XXH3_64bits(all.data(), all.size());
  }

  std::string name;
  std::string dtype;
  std::string shape;
  int64_t version;
  std::string device;
  double ttl_seconds;
  double used_at;  // in seconds since 1970
  std::string hashes;
};

// Lets a request that shares this core go first, where it would otherwise wait for a whole time
// slice. On a busy host that would starve the save, so it gives up half of its time at most.
class Courtesy {
 public:
  void Yield() {
    const auto before = std::chrono::steady_clock::now();
    if (2 * given_ > before - start_) return;
    std::this_thread::yield();
    given_ += std::chrono::steady_clock::now() - before;
  }

 private:
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::chrono::steady_clock::duration given_{};
};

double UnixSeconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

int64_t ChunkCount(const TensorType& type) {
  return (type.bytes() + kChunkBytes - 1) / kChunkBytes;
}

std::string HashOf(std::string_view chunk) {
  XXH128_canonical_t hash;
  XXH128_canonicalFromHash(&hash, XXH3_128bits(chunk.data(), chunk.size()));
  return {reinterpret_cast<const char*>(hash.digest), kHashBytes};
}

absl::Status Damaged(const std::string& name, const char* what) {
  return absl::DataLossError(absl::StrCat("resident tensor ", Quoted(name), what));
}

absl::StatusOr<ResidentInfo> InfoOf(const TensorRow& row) {
  ResidentInfo info{row.name, {}, static_cast<uint64_t>(row.version), row.device, row.ttl_seconds};
  int dtype = 0;
  while (dtype < kDTypeCount && row.dtype != DTypeName(static_cast<DType>(dtype))) ++dtype;
  bool valid = dtype < kDTypeCount;
  if (valid) info.type.dtype = static_cast<DType>(dtype);
  for (const absl::string_view size : absl::StrSplit(row.shape, ',', absl::SkipEmpty())) {
    valid &= absl::SimpleAtoi(size, &info.type.shape.emplace_back());
  }
  if (valid && CheckType(info.type).ok() &&
      row.hashes.size() == ChunkCount(info.type) * kHashBytes) {
    return info;
  }
  return Damaged(row.name, " has no valid type");
}

}  // namespace

bool TensorStore::exists() const {
  std::error_code ignored;
  return std::filesystem::exists(directory_.path() / kTensorsFile, ignored);
}

absl::Status TensorStore::Load(Allocate allocate) {
  const absl::Status status = LoadAll(allocate);
  return status.ok() ? status : directory_.Refuse(kTensorsFile, status);
}

absl::Status TensorStore::LoadAll(Allocate allocate) {
  TM_ASSIGN_OR_RETURN(database_, Database::Open(directory_.path() / kTensorsFile, kTensorsFormat));
  TM_ASSIGN_OR_RETURN(uint64_t digest, database_->Integer(kReadDigest));
  const auto load = [&](const Database::Row& columns) -> absl::Status {
    const auto text = [&](int column) { return std::string(columns.Bytes(column)); };
    const TensorRow row{text(0), text(1),         text(2),         columns.Integer(3),
                        text(4), columns.Real(5), columns.Real(6), text(7)};
    const uint64_t checksum = row.Checksum();
    if (checksum != static_cast<uint64_t>(columns.Integer(8))) {
      return Damaged(row.name, " does not match its checksum");
    }
    digest ^= checksum;
    TM_ASSIGN_OR_RETURN(const ResidentInfo info, InfoOf(row));
    TM_ASSIGN_OR_RETURN(const auto memory,
                        allocate(info, std::max(UnixSeconds() - row.used_at, 0.0)));
    return LoadChunks(info, row.hashes, *memory);
  };
  TM_RETURN_IF_ERROR(database_->ForEach("SELECT * FROM tensors", {}, load));
  return digest == 0 ? absl::OkStatus() : absl::DataLossError("some of its tensors are missing");
}

absl::Status TensorStore::LoadChunks(const ResidentInfo& info, std::string_view hashes,
                                     ResidentMemory& memory) {
  int64_t offset = 0;
  const auto load = [&](const Database::Row& row) {
    const std::string_view chunk = row.Bytes(0);
    if (std::ssize(chunk) != std::min(kChunkBytes, info.type.bytes() - offset) ||
        !hashes.starts_with(HashOf(chunk))) {
      return Damaged(info.name, " has elements that do not match their checksum");
    }
    hashes.remove_prefix(kHashBytes);
    return memory.Write(std::exchange(offset, offset + std::ssize(chunk)),
                        std::as_bytes(std::span(chunk)));
  };
  TM_RETURN_IF_ERROR(database_->ForEach("SELECT data FROM chunks WHERE name = ? ORDER BY position",
                                        {info.name}, load));
  return hashes.empty() ? absl::OkStatus() : Damaged(info.name, " lacks some of its elements");
}

absl::Status TensorStore::Save(Snapshot& snapshot) {
  if (!database_) {
    TM_RETURN_IF_ERROR(directory_.Create());
    TM_ASSIGN_OR_RETURN(database_,
                        Database::Create(directory_.path() / kTensorsFile, kTensorsFormat));
  }
  TM_RETURN_IF_ERROR(directory_.CheckInPlace(kTensorsFile));
  // A small tensor is the likelier to be updated soon, which would cost a copy.
  std::ranges::sort(snapshot.changed, {}, [](const Snapshot::Tensor& tensor) {
    return tensor.resident.info.type.bytes();
  });
  TM_RETURN_IF_ERROR(database_->Transaction([&]() -> absl::Status {
    TM_ASSIGN_OR_RETURN(uint64_t digest, database_->Integer(kReadDigest));
    for (const std::string& name : snapshot.removed) {
      TM_RETURN_IF_ERROR(RemoveRow(name, digest).status());
      TM_RETURN_IF_ERROR(database_->Run("DELETE FROM chunks WHERE name = ?", {name}));
    }
    for (Snapshot::Tensor& tensor : snapshot.changed)
      TM_RETURN_IF_ERROR(SaveTensor(tensor, digest));
    return database_->Run("UPDATE digest SET checksums = ?", {static_cast<int64_t>(digest)});
  }));
  Shrink().IgnoreError();  // the save stands, and the next one tries again
  return directory_.CheckInPlace(kTensorsFile);
}

absl::Status TensorStore::SaveTensor(Snapshot::Tensor& tensor, uint64_t& digest) {
  Resident& resident = tensor.resident;
  const ResidentInfo& info = resident.info;
  TM_ASSIGN_OR_RETURN(std::string hashes, RemoveRow(info.name, digest));
  if (resident.memory) TM_RETURN_IF_ERROR(SaveChunks(resident, hashes));
  const TensorRow row{info.name,
                      DTypeName(info.type.dtype),
                      absl::StrJoin(info.type.shape, ","),
                      static_cast<int64_t>(info.version),
                      resident.missing_device.empty() ? info.device : resident.missing_device,
                      info.ttl_seconds,
                      UnixSeconds() - tensor.idle_seconds,
                      std::move(hashes)};
  const uint64_t checksum = row.Checksum();
  digest ^= checksum;
  return database_->Run("INSERT INTO tensors VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                        {row.name, row.dtype, row.shape, row.version, row.device, row.ttl_seconds,
                         row.used_at, Database::Blob{row.hashes}, static_cast<int64_t>(checksum)});
}

absl::Status TensorStore::SaveChunks(Resident& resident, std::string& hashes) {
  const std::string& name = resident.info.name;
  const int64_t bytes = resident.info.type.bytes();
  const int64_t count = ChunkCount(resident.info.type);
  if (hashes.size() > count * kHashBytes) {
    TM_RETURN_IF_ERROR(
        database_->Run("DELETE FROM chunks WHERE name = ? AND position >= ?", {name, count}));
  }
  hashes.resize(count * kHashBytes);
  std::string chunk;
  Courtesy courtesy;
  for (int64_t position = 0, written = 0; position < count; ++position) {
    courtesy.Yield();
    chunk.resize(std::min(kChunkBytes, bytes - position * kChunkBytes));
    TM_RETURN_IF_ERROR(resident.memory->ReadSnapshot(std::as_writable_bytes(std::span(chunk))));
    const std::string hash = HashOf(chunk);
    if (hashes.compare(position * kHashBytes, kHashBytes, hash) == 0) continue;
    hashes.replace(position * kHashBytes, kHashBytes, hash);
    TM_RETURN_IF_ERROR(database_->Run(
        "INSERT INTO chunks VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET data = excluded.data",
        {name, position, Database::Blob{chunk}}));
    if (++written % 16 == 0) WriteOut();
  }
  std::exchange(resident.memory, nullptr)->EndSnapshot();
  return absl::OkStatus();
}

// Left to itself, the kernel gathers a whole save and then writes it in bursts that hold up a core
// for tens of milliseconds. This keeps a few chunks on their way to the disk at a time.
void TensorStore::WriteOut() const {
  for (const char* suffix : {"", "-journal"}) {
    const std::string path = (directory_.path() / kTensorsFile).string() + suffix;
    sync_file_range(File(open(path.c_str(), O_RDONLY | O_CLOEXEC)).descriptor(), 0, 0,
                    SYNC_FILE_RANGE_WRITE);
  }
}

absl::StatusOr<std::string> TensorStore::RemoveRow(const std::string& name, uint64_t& digest) {
  std::string hashes;
  TM_RETURN_IF_ERROR(
      database_->ForEach("DELETE FROM tensors WHERE name = ? RETURNING hashes, checksum", {name},
                         [&](const Database::Row& row) {
                           hashes = row.Bytes(0);
                           digest ^= row.Integer(1);
                           return absl::OkStatus();
                         }));
  return hashes;
}

// Moving pages costs as much as writing them, so this waits until most of the file is free.
absl::Status TensorStore::Shrink() {
  constexpr int64_t kSparePages = 256;
  TM_ASSIGN_OR_RETURN(const int64_t free, database_->Integer("PRAGMA freelist_count"));
  TM_ASSIGN_OR_RETURN(const int64_t all, database_->Integer("PRAGMA page_count"));
  return free > all / 2 + kSparePages ? database_->Run("PRAGMA incremental_vacuum")
                                      : absl::OkStatus();
}

}  // namespace tensormill
