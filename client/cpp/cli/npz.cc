// libzip reads the archive. The sizes that its directory claims are checked here before any memory
// is taken for them, and again while the bytes arrive.
#include "client/cpp/cli/npz.h"

#include <unistd.h>
#include <zip.h>

#include <cerrno>
#include <memory>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "client/cpp/cli/npy.h"
#include "kernels/core/status_macros.h"

namespace tensormill::cli {
namespace {

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

constexpr std::string_view kMemberSuffix = ".npy";
// An archive's directory is at its end, so one from a pipe is held in memory.
constexpr int64_t kMaxPipedBytes = int64_t{1} << 30;
// Deflate cannot do better than this.
constexpr uint64_t kBestRatio = 1032;
// Honest masks come near that ratio too, so only a large array is taken for a zip bomb.
constexpr uint64_t kMaxBytesAtAnyRatio = uint64_t{1} << 30;
constexpr uint64_t kMaxRatioWhenLarge = 100;

absl::Status NotAnArchive(zip_error_t& error) {
  if (zip_error_code_zip(&error) == ZIP_ER_NOZIP) {
    return Invalid("is truncated or damaged: no zip directory is at its end");
  }
  return Invalid("is a damaged zip archive: ", zip_error_strerror(&error));
}

absl::StatusOr<Archive> OpenArchive(int descriptor) {
  const int copy = dup(descriptor);
  if (copy < 0) return absl::ErrnoToStatus(errno, "cannot read it");
  int code = 0;
  if (zip_t* archive = zip_fdopen(copy, 0, &code)) return Archive(archive, zip_discard);
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const absl::Cleanup release = [&] {
    zip_error_fini(&error);
    close(copy);
  };
  return NotAnArchive(error);
}

// `bytes` must outlive the archive.
absl::StatusOr<Archive> OpenArchive(const std::string& bytes) {
  zip_error_t error;
  zip_error_init(&error);
  const absl::Cleanup release = [&error] { zip_error_fini(&error); };
  zip_source_t* source = zip_source_buffer_create(bytes.data(), bytes.size(), 0, &error);
  zip_t* archive = source != nullptr ? zip_open_from_source(source, ZIP_RDONLY, &error) : nullptr;
  if (archive != nullptr) return Archive(archive, zip_discard);
  zip_source_free(source);
  return NotAnArchive(error);
}

absl::Status CheckMember(const zip_stat_t& member, uint64_t archive_bytes) {
  if (member.encryption_method != ZIP_EM_NONE) return Invalid("is encrypted: unzip it first");
  if (member.comp_method != ZIP_CM_STORE && member.comp_method != ZIP_CM_DEFLATE) {
    return Invalid("has compression method ", member.comp_method,
                   ", expected none or deflate, as numpy writes: unzip it first");
  }
  const uint64_t ratio = member.comp_method == ZIP_CM_STORE ? 1 : kBestRatio;
  if (member.comp_size > archive_bytes || member.size > member.comp_size * ratio) {
    return Invalid("is damaged: it claims ", member.size, " bytes, packed into ", member.comp_size,
                   ", in an archive of ", archive_bytes);
  }
  if (member.size > kMaxBytesAtAnyRatio && member.size > member.comp_size * kMaxRatioWhenLarge) {
    return Invalid("would inflate from ", member.comp_size, " to ", member.size,
                   " bytes, expected at most 1 GiB or ", kMaxRatioWhenLarge,
                   " times as many: unzip it first if that is meant");
  }
  return absl::OkStatus();
}

// libzip compares the checksum when a read meets the member's end.
class MemberReader : public Reader {
 public:
  MemberReader(zip_file_t* file, int64_t bytes) : file_(file, zip_fclose), bytes_left_(bytes) {}

  absl::StatusOr<int64_t> Read(void* buffer, int64_t bytes) override {
    // zlib counts in 32 bits.
    constexpr int64_t kMaxBytesAtOnce = 1 << 30;
    int64_t done = 0;
    while (done < bytes) {
      const int64_t got = zip_fread(file_.get(), static_cast<char*>(buffer) + done,
                                    std::min(bytes - done, kMaxBytesAtOnce));
      if (got < 0) return Invalid("is damaged: ", zip_file_strerror(file_.get()));
      if (got > bytes_left_) return Invalid("is damaged: it has more bytes than it claims");
      if (got == 0) break;
      done += got;
      bytes_left_ -= got;
    }
    return done;
  }

  std::optional<int64_t> BytesLeft() const override { return bytes_left_; }

 private:
  std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file_;
  int64_t bytes_left_;
};

absl::StatusOr<FileTensor> ReadMember(zip_t* archive, int64_t archive_bytes, int64_t index,
                                      const client::Client* shared) {
  zip_stat_t member;
  if (zip_stat_index(archive, index, 0, &member) != 0) {
    return Invalid("is damaged: ", zip_strerror(archive));
  }
  TM_RETURN_IF_ERROR(CheckMember(member, archive_bytes));
  zip_file_t* file = zip_fopen_index(archive, index, 0);
  if (file == nullptr) return Invalid("is damaged: ", zip_strerror(archive));
  MemberReader reader(file, static_cast<int64_t>(member.size));
  return ReadNpy(reader, shared);
}

absl::StatusOr<FileTensor> ReadArchive(zip_t* archive, int64_t archive_bytes,
                                       std::optional<std::string> wanted,
                                       const client::Client* shared) {
  std::vector<std::string> names;
  std::vector<int64_t> indices;
  for (int64_t i = 0; i < zip_get_num_entries(archive, 0); ++i) {
    const char* text = zip_get_name(archive, i, 0);
    const std::string_view name = text != nullptr ? text : "";
    // The Finder keeps each file's attributes in that folder, under nearly the same name.
    if (!name.ends_with(kMemberSuffix) || name.starts_with("__MACOSX/")) continue;
    names.emplace_back(name.substr(0, name.size() - kMemberSuffix.size()));
    indices.push_back(i);
  }
  if (names.empty()) return Invalid("is a zip archive with no .npy file in it, expected a .npz");
  // As in numpy, a name may have the suffix that `unzip -l` shows.
  if (wanted && wanted->ends_with(kMemberSuffix) && std::ranges::count(names, *wanted) == 0) {
    wanted->resize(wanted->size() - kMemberSuffix.size());
  }
  TM_ASSIGN_OR_RETURN(const size_t picked, PickTensor(names, wanted));
  absl::StatusOr<FileTensor> tensor = ReadMember(archive, archive_bytes, indices[picked], shared);
  if (!tensor.ok()) return At(tensor.status(), "tensor ", QuotedName(names[picked]));
  return tensor;
}

}  // namespace

absl::StatusOr<FileTensor> ReadNpz(InputFile& file, const std::optional<std::string>& name,
                                   const client::Client* shared) {
  if (const std::optional<int64_t> size = file.BytesLeft()) {
    TM_ASSIGN_OR_RETURN(const Archive archive, OpenArchive(file.descriptor()));
    return ReadArchive(archive.get(), *size, name, shared);
  }
  TM_ASSIGN_OR_RETURN(const std::string bytes, file.ReadString(kMaxPipedBytes + 1));
  if (std::ssize(bytes) > kMaxPipedBytes) {
    return Invalid("is a .npz of over 1 GiB in a pipe, expected one so large as a file");
  }
  TM_ASSIGN_OR_RETURN(const Archive archive, OpenArchive(bytes));
  return ReadArchive(archive.get(), std::ssize(bytes), name, shared);
}

}  // namespace tensormill::cli
