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

class InputFile {
 public:
  static absl::StatusOr<InputFile> Open(const std::string& path);

  // These give less than `bytes` only at the end of the file.
  absl::StatusOr<int64_t> Read(void* buffer, int64_t bytes);
  absl::StatusOr<std::string> ReadString(int64_t bytes);
  // The next byte, which is left to be read, or EOF.
  int Peek();
  // Unknown for a pipe.
  std::optional<int64_t> BytesLeft() const;

 private:
  explicit InputFile(std::FILE* file) : file_(file) {}

  struct Closer {
    void operator()(std::FILE* file) const;
  };
  std::unique_ptr<std::FILE, Closer> file_;
};

// Refuses outputs that cannot be written, whose names promise another format than .npy, or that are
// an input or another output under any name.
absl::Status CheckOutputs(const std::vector<std::string>& outputs,
                          const std::vector<std::string>& inputs);

struct OutputFile {
  std::string path;
  std::string header;
  std::string_view body;
};

// Regular files are written under other names, and renamed once all are whole.
absl::Status WriteFiles(const std::vector<OutputFile>& files);

// For a process that is about to end: returns once no file is half-written, and keeps it so.
void StopWritingFiles();

// A name or a path, with control characters escaped.
std::string Printable(std::string_view text);

}  // namespace tensormill::cli
