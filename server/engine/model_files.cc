#include "server/engine/model_files.h"

#include <algorithm>
#include <system_error>

#include "absl/strings/ascii.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"

namespace tensormill {

absl::StatusOr<std::vector<ModelFile>> ListModelFiles(const std::filesystem::path& directory) {
  std::error_code error;
  std::vector<std::filesystem::path> paths(std::filesystem::directory_iterator(directory, error),
                                           {});
  if (error) return Invalid("--models ", directory.string(), ": ", error.message());
  std::ranges::sort(paths);
  std::vector<ModelFile> files;
  for (const std::filesystem::path& path : paths) {
    if (path.stem().string().starts_with('.')) continue;
    const bool is_directory = std::filesystem::is_directory(path, error);
    files.push_back({path, path.stem().string(),
                     is_directory ? "" : absl::AsciiStrToLower(path.extension().string())});
  }
  return files;
}

absl::Status IsUnloaded(const std::string& name) {
  return absl::FailedPreconditionError(absl::StrCat(
      "model ", Quoted(name), " has been unloaded; KServe's load call brings it back"));
}

absl::Status CheckModelName(const std::filesystem::path& path) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || c == '_' || c == '-' || c == '.';
  };
  if (std::ranges::all_of(path.stem().string(), is_plain)) return absl::OkStatus();
  return Invalid(Quoted(path.filename().string()),
                 ": expected a name of letters, digits, \"_\", \"-\" and \".\"");
}

}  // namespace tensormill
