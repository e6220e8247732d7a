// The command's files. The path "-" is standard input or standard output.
#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace tensormill::cli {

// Bytes that are read once, in order.
class Reader {
 public:
  virtual ~Reader() = default;

  // These give less than `bytes` only at the end. A string grows as its bytes arrive.
  virtual absl::StatusOr<int64_t> Read(void* buffer, int64_t bytes) = 0;
  absl::StatusOr<std::string> ReadString(int64_t bytes);
  // Unknown for a pipe.
  virtual std::optional<int64_t> BytesLeft() const = 0;
};

class InputFile : public Reader {
 public:
  static absl::StatusOr<InputFile> Open(const std::string& path);

  absl::StatusOr<int64_t> Read(void* buffer, int64_t bytes) override;
  std::optional<int64_t> BytesLeft() const override;
  // The next bytes, which are left to be read.
  absl::StatusOr<std::string> Peek(int64_t bytes);
  // Gives how many there were.
  absl::StatusOr<int64_t> Skip(int64_t bytes);
  int descriptor() const { return fileno(file_.get()); }

 private:
  explicit InputFile(std::FILE* file) : file_(file) {}

  struct Closer {
    void operator()(std::FILE* file) const;
  };
  std::unique_ptr<std::FILE, Closer> file_;
  std::string peeked_;
};

// Standard output, a pipe or a device, none of which can be replaced.
bool IsStream(const std::string& path);

// Refuses outputs that cannot be written, or that are an input or another output under any name.
absl::Status CheckOutputs(const std::vector<std::string>& outputs,
                          const std::vector<std::string>& inputs);

struct OutputFile {
  std::string path;
  std::string start;
  std::vector<std::string_view> rest;
};

// Regular files are written under other names, and renamed once all are whole.
absl::Status WriteFiles(const std::vector<OutputFile>& files);

// For a process that is about to end: returns once no file is half-written, and keeps it so.
void StopWritingFiles();

// A name or a path, with control characters escaped.
std::string Printable(std::string_view text);

}  // namespace tensormill::cli
