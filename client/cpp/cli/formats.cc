#include "client/cpp/cli/formats.h"

#include <filesystem>

#include "client/cpp/cli/npy.h"
#include "client/cpp/cli/npz.h"
#include "client/cpp/cli/safetensors.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"

namespace tensormill::cli {
namespace {

// Enough to tell the formats apart, and for a reader to know WebP or HEIC in a message.
constexpr int64_t kStartBytes = 12;

}  // namespace

FileAndName SplitInput(const std::string& text) {
  std::error_code ignored;
  if (std::filesystem::exists(text, ignored)) return {text};
  for (size_t colon = text.rfind(':'); colon != std::string::npos && colon > 0;
       colon = text.rfind(':', colon - 1)) {
    const std::string path = text.substr(0, colon);
    const auto found = std::filesystem::status(path, ignored);
    if (path == "-" || (exists(found) && !is_directory(found))) {
      return {path, text.substr(colon + 1)};
    }
  }
  return {text};
}

absl::StatusOr<Content> Identify(InputFile& file) {
  TM_ASSIGN_OR_RETURN(const std::string start, file.Peek(kStartBytes));
  // It has no magic string, and its first bytes are a length that can look like another format's.
  if (StartsAsSafetensors(start)) return Content::kSafetensors;
  if (start.starts_with(kNpyMagic)) return Content::kNpy;
  if (start.starts_with("PK\3\4") || start.starts_with("PK\5\6")) return Content::kNpz;
  if (start.starts_with("\xFF\xD8") || start.starts_with("\x89PNG")) return Content::kPicture;
  return Content::kUnknown;
}

absl::StatusOr<FileTensor> ReadTensor(InputFile& file, const std::optional<std::string>& name,
                                      const client::Client* shared) {
  TM_ASSIGN_OR_RETURN(const Content content, Identify(file));
  if (content == Content::kNpz) return ReadNpz(file, name, shared);
  if (content == Content::kSafetensors) return ReadSafetensors(file, name, shared);
  if (content == Content::kNpy) {
    if (name) return Invalid("is a .npy file, whose one tensor has no name: leave out the :NAME");
    return ReadNpy(file, shared);
  }
  constexpr const char* kFormats = "a .npy, .npz, .safetensors, JPEG or PNG file";
  TM_ASSIGN_OR_RETURN(const std::string start, file.Peek(kStartBytes));
  if (start.empty()) return Invalid("is empty, expected ", kFormats);
  if (start == "version http") {
    return Invalid("is a Git LFS pointer, expected the file itself, which `git lfs pull` gets");
  }
  return Invalid("is not ", kFormats, ": it starts ", Quoted(start));
}

}  // namespace tensormill::cli
