#include "client/cpp/cli/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <random>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/escaping.h"
#include "kernels/core/mutex.h"
#include "kernels/core/status_macros.h"

namespace tensormill::cli {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kChunkBytes = 1 << 16;

Mutex temporary_files_mutex;  // held while one exists

absl::Status WriteError(int error, const std::string& path) {
  return absl::ErrnoToStatus(error, absl::StrCat("cannot write ", Printable(path)));
}

// The file to replace, so that a symbolic link stays one.
absl::StatusOr<fs::path> RealPath(const std::string& path) {
  std::error_code error;
  fs::path target = fs::weakly_canonical(fs::path(".") / path, error);
  if (error) return WriteError(error.value(), path);
  return target;
}

absl::Status CheckWritable(const std::string& path, const fs::path& target) {
  std::error_code ignored;
  if (!target.has_filename() || fs::is_directory(target, ignored)) return WriteError(EISDIR, path);
  if (access(target.c_str(), W_OK) != 0 && errno != ENOENT) return WriteError(errno, path);
  if (access(target.parent_path().c_str(), W_OK | X_OK) != 0) return WriteError(errno, path);
  return absl::OkStatus();
}

absl::Status WriteAll(int descriptor, const OutputFile& file) {
  std::vector<std::string_view> parts = file.rest;
  parts.insert(parts.begin(), file.start);
  for (std::string_view rest : parts) {
    while (!rest.empty()) {
      const ssize_t written = write(descriptor, rest.data(), rest.size());
      if (written < 0) return WriteError(errno, file.path);
      rest.remove_prefix(written);
    }
  }
  return absl::OkStatus();
}

absl::Status WriteStream(const OutputFile& file) {
  const int descriptor = file.path == "-" ? dup(STDOUT_FILENO) : open(file.path.c_str(), O_WRONLY);
  if (descriptor < 0) return WriteError(errno, file.path);
  const absl::Cleanup close_file = [descriptor] { close(descriptor); };
  return WriteAll(descriptor, file);
}

struct Replacement {
  std::string path;
  fs::path target;
  fs::path temporary;
};

// Adds the temporary file to `made` as soon as it exists.
absl::Status WriteBeside(const OutputFile& file, std::vector<Replacement>& made) {
  TM_ASSIGN_OR_RETURN(const fs::path target, RealPath(file.path));
  const fs::path temporary =
      target.parent_path() / absl::StrCat(".tensormill-", getpid(), "-", std::random_device()());
  struct stat old = {};
  const bool replaces = stat(target.c_str(), &old) == 0;
  // Whoever opened it before it had the old file's mode could read all that follows.
  const int descriptor =
      open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL, replaces ? 0600 : 0666);
  if (descriptor < 0) return WriteError(errno, file.path);
  const absl::Cleanup close_file = [descriptor] { close(descriptor); };
  made.push_back({file.path, target, temporary});

  if (replaces && fchmod(descriptor, old.st_mode & 0777) != 0) {
    return WriteError(errno, file.path);
  }
  TM_RETURN_IF_ERROR(WriteAll(descriptor, file));
  return fsync(descriptor) == 0 ? absl::OkStatus() : WriteError(errno, file.path);
}

}  // namespace

absl::StatusOr<std::string> Reader::ReadString(int64_t bytes) {
  std::string text;
  for (bool more = true; more && std::ssize(text) < bytes;) {
    const int64_t before = std::ssize(text);
    const int64_t wanted = std::min(bytes - before, kChunkBytes);
    text.resize(before + wanted);
    TM_ASSIGN_OR_RETURN(const int64_t got, Read(&text[before], wanted));
    text.resize(before + got);
    more = got == wanted;
  }
  return text;
}

void InputFile::Closer::operator()(std::FILE* file) const {
  if (file != stdin) std::fclose(file);
}

absl::StatusOr<InputFile> InputFile::Open(const std::string& path) {
  std::FILE* file = path == "-" ? stdin : std::fopen(path.c_str(), "rb");
  if (file == nullptr) return absl::ErrnoToStatus(errno, "cannot open it");
  return InputFile(file);
}

absl::StatusOr<int64_t> InputFile::Read(void* buffer, int64_t bytes) {
  const size_t early = peeked_.copy(static_cast<char*>(buffer), bytes);
  peeked_.erase(0, early);
  const size_t got = std::fread(static_cast<char*>(buffer) + early, 1, bytes - early, file_.get());
  if (std::ferror(file_.get()) != 0) return absl::ErrnoToStatus(errno, "cannot read it");
  return early + got;
}

std::optional<int64_t> InputFile::BytesLeft() const {
  struct stat found = {};
  if (fstat(descriptor(), &found) != 0 || !S_ISREG(found.st_mode)) return std::nullopt;
  return found.st_size - ftello(file_.get()) + std::ssize(peeked_);
}

absl::StatusOr<std::string> InputFile::Peek(int64_t bytes) {
  TM_ASSIGN_OR_RETURN(std::string next, ReadString(bytes));
  peeked_.insert(0, next);
  return next;
}

absl::StatusOr<int64_t> InputFile::Skip(int64_t bytes) {
  if (const std::optional<int64_t> left = BytesLeft()) {
    bytes = std::min(bytes, *left);
    if (fseeko(file_.get(), bytes - std::ssize(peeked_), SEEK_CUR) != 0) {
      return absl::ErrnoToStatus(errno, "cannot read it");
    }
    peeked_.clear();
    return bytes;
  }
  int64_t skipped = 0;
  while (skipped < bytes) {
    TM_ASSIGN_OR_RETURN(const std::string part, ReadString(std::min(bytes - skipped, kChunkBytes)));
    if (part.empty()) break;
    skipped += std::ssize(part);
  }
  return skipped;
}

bool IsStream(const std::string& path) {
  std::error_code ignored;
  return path == "-" || fs::is_other(path, ignored);
}

absl::Status CheckOutputs(const std::vector<std::string>& outputs,
                          const std::vector<std::string>& inputs) {
  const auto to_stdout = std::count(outputs.begin(), outputs.end(), "-");
  if (to_stdout > 1) return Invalid("standard output can take one output, not ", to_stdout);
  if (to_stdout > 0 && isatty(STDOUT_FILENO) != 0) {
    return Invalid("-o - writes a binary file, but standard output is a terminal");
  }
  std::vector<fs::path> targets;
  for (const std::string& output : outputs) {
    if (IsStream(output)) continue;
    TM_ASSIGN_OR_RETURN(fs::path target, RealPath(output));
    TM_RETURN_IF_ERROR(CheckWritable(output, target));
    for (const std::string& input : inputs) {
      std::error_code ignored;
      if (fs::equivalent(input == "-" ? "/dev/stdin" : input, target, ignored)) {
        return Invalid("output ", Printable(output), " would overwrite input ", Printable(input));
      }
    }
    if (std::find(targets.begin(), targets.end(), target) != targets.end()) {
      return Invalid("two outputs would be written to ", Printable(output));
    }
    targets.push_back(std::move(target));
  }
  return absl::OkStatus();
}

absl::Status WriteFiles(const std::vector<OutputFile>& files) {
  // A stream can block for ever, so it is written without the lock.
  for (const OutputFile& file : files) {
    if (IsStream(file.path)) TM_RETURN_IF_ERROR(WriteStream(file));
  }
  const MutexLock lock(temporary_files_mutex);
  std::vector<Replacement> made;
  const absl::Cleanup remove_the_rest = [&made] {
    for (const Replacement& replacement : made) unlink(replacement.temporary.c_str());
  };
  for (const OutputFile& file : files) {
    if (!IsStream(file.path)) TM_RETURN_IF_ERROR(WriteBeside(file, made));
  }
  for (; !made.empty(); made.pop_back()) {
    const auto& [path, target, temporary] = made.back();
    if (std::rename(temporary.c_str(), target.c_str()) != 0) return WriteError(errno, path);
  }
  return absl::OkStatus();
}

// The process ends with the mutex held.
TM_ANNOTATION(no_thread_safety_analysis) void StopWritingFiles() { temporary_files_mutex.Lock(); }

std::string Printable(std::string_view text) { return absl::Utf8SafeCHexEscape(std::string(text)); }

}  // namespace tensormill::cli
