#include "client/cpp/cli/targets.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "client/cpp/cli/files.h"
#include "client/cpp/cli/npy.h"
#include "client/cpp/cli/png_writer.h"
#include "client/cpp/cli/safetensors.h"
#include "kernels/core/status_macros.h"

namespace tensormill::cli {
namespace {

constexpr const char* kFormatNames[] = {"npy", "png", "safetensors"};

// There is no list of all formats, so every extension counts as one but those known to mean none.
absl::StatusOr<std::optional<FileFormat>> PromisedFormat(const std::filesystem::path& path) {
  const std::string extension = absl::AsciiStrToLower(path.extension().string());
  constexpr std::string_view kNoPromise[] = {".tmp", ".temp", ".part", ".new", ".bak", ".out"};
  const bool is_number = extension.find_first_not_of(".0123456789") == std::string::npos;
  const bool is_from_mktemp = path.stem() == "tmp" && extension.size() == sizeof(".XXXXXXXXXX") - 1;
  if (is_number || is_from_mktemp || std::ranges::count(kNoPromise, extension) > 0) {
    return std::nullopt;
  }
  if (const auto format = ParseFileFormat(extension.substr(1))) return format;
  return Invalid("output ", Printable(path.filename().string()), " is named as a ",
                 Printable(extension), " file, expected .npy, .png or .safetensors");
}

// The name of a symbolic link and that of its file must both agree with what is written.
absl::StatusOr<FileFormat> ChooseFormat(const std::string& path, std::optional<FileFormat> format) {
  std::vector<std::filesystem::path> names = {path};
  std::error_code ignored;
  if (!IsStream(path)) names.push_back(std::filesystem::weakly_canonical(path, ignored));
  for (const std::filesystem::path& name : names) {
    TM_ASSIGN_OR_RETURN(const std::optional<FileFormat> promised, PromisedFormat(name));
    if (format && promised && format != promised) {
      return Invalid("output ", Printable(name.filename().string()), " is named as a ",
                     Printable(name.extension().string()), " file, but would be written as .",
                     kFormatNames[static_cast<int>(*format)]);
    }
    if (promised) format = promised;
  }
  return format.value_or(FileFormat::kNpy);
}

absl::StatusOr<Target> SplitTarget(const std::string& text) {
  constexpr std::string_view kMark = ".safetensors:";
  const size_t mark = absl::AsciiStrToLower(text).find(kMark);
  if (mark == std::string::npos && !text.starts_with("-:")) return Target{.path = text};
  const size_t colon = text.starts_with("-:") ? 1 : mark + kMark.size() - 1;
  Target target{text.substr(0, colon), FileFormat::kSafetensors, text.substr(colon + 1)};
  const absl::Status status = target.tensor.empty() ? Invalid("has no name after its colon")
                                                    : CheckSafetensorsName(target.tensor);
  if (!status.ok()) return At(status, "output ", Printable(target.path));
  return target;
}

// FILE:NAME looks as if it changed one tensor of the file, so it must not drop the others.
absl::Status CheckNoTensorIsLost(const std::string& path, const std::set<std::string>& written) {
  if (IsStream(path) || written.contains("")) return absl::OkStatus();
  absl::StatusOr<InputFile> file = InputFile::Open(path);
  if (!file.ok()) return absl::OkStatus();
  for (const std::string& name : ListSafetensors(*file).value_or(std::vector<std::string>())) {
    if (written.contains(name)) continue;
    return Invalid("output ", Printable(path),
                   " would be replaced as a whole, and lose its tensor ", QuotedName(name),
                   ": remove the file first, or write another");
  }
  return absl::OkStatus();
}

absl::Status AtTarget(const absl::Status& status, const Target& target) {
  if (status.ok()) return status;
  return At(status, target.path == "-" ? "standard output" : Printable(target.path));
}

// The results have been computed by now, so a name that is taken is changed rather than refused.
void NameTensors(const client::Response& response, std::vector<Target>& targets) {
  for (size_t i = 0; i < targets.size(); ++i) {
    Target& target = targets[i];
    if (target.format != FileFormat::kSafetensors || !target.tensor.empty()) continue;
    std::string name = response.names[i];
    if (name.empty()) name = targets.size() == 1 ? "output" : absl::StrCat("output_", i);
    const auto has_it = [&](const Target& other) {
      return other.path == target.path && other.tensor == name;
    };
    while (name == kMetadataKey || std::ranges::any_of(targets, has_it)) name += '_';
    target.tensor = std::move(name);
  }
}

}  // namespace

std::optional<FileFormat> ParseFileFormat(std::string_view name) {
  const auto* found = std::ranges::find(kFormatNames, name);
  if (found == std::end(kFormatNames)) return std::nullopt;
  return static_cast<FileFormat>(found - std::begin(kFormatNames));
}

absl::StatusOr<std::vector<Target>> ParseTargets(const std::vector<std::string>& texts,
                                                 std::optional<FileFormat> format,
                                                 const std::vector<std::string>& input_paths) {
  std::vector<Target> targets;
  std::vector<std::string> paths;
  std::map<std::string, std::set<std::string>> tensors_by_path;
  absl::Status bad_name;  // matters less than what CheckOutputs finds
  for (const std::string& text : texts) {
    TM_ASSIGN_OR_RETURN(Target target, SplitTarget(text));
    const bool is_named = !target.tensor.empty();
    const absl::StatusOr<FileFormat> chosen =
        ChooseFormat(target.path, is_named ? format.value_or(target.format) : format);
    bad_name.Update(chosen.status());
    target.format = chosen.value_or(target.format);
    if (is_named && target.format != FileFormat::kSafetensors) {
      return Invalid("output ", Printable(text), " names a tensor, as only .safetensors can");
    }
    const bool holds_several = target.format == FileFormat::kSafetensors;
    if (!holds_several || !tensors_by_path.contains(target.path)) paths.push_back(target.path);
    if (holds_several && !tensors_by_path[target.path].insert(target.tensor).second && is_named) {
      return Invalid("two outputs would be written to ", Printable(text));
    }
    targets.push_back(std::move(target));
  }
  TM_RETURN_IF_ERROR(CheckOutputs(paths, input_paths));
  TM_RETURN_IF_ERROR(bad_name);
  for (const auto& [path, tensors] : tensors_by_path) {
    TM_RETURN_IF_ERROR(CheckNoTensorIsLost(path, tensors));
  }
  return targets;
}

absl::Status CheckHolds(const Target& target, const TensorType& type) {
  if (target.path.empty() || target.format == FileFormat::kSafetensors) return absl::OkStatus();
  const bool is_png = target.format == FileFormat::kPng;
  return AtTarget(is_png ? CheckPngHolds(type) : NpyHeader(type).status(), target);
}

absl::Status Save(const client::Response& response, bool channels_first,
                  std::vector<Target>& targets) {
  NameTensors(response, targets);
  std::vector<OutputFile> files;
  std::map<std::string, std::vector<NamedArray>> tensors_by_path;
  for (size_t i = 0; i < targets.size(); ++i) {
    const Target& target = targets[i];
    const client::Array& array = response.outputs[i];
    if (target.path.empty()) continue;
    if (target.format == FileFormat::kSafetensors) {
      tensors_by_path[target.path].push_back({target.tensor, &array});
      continue;
    }
    const bool is_png = target.format == FileFormat::kPng;
    absl::StatusOr<std::string> start =
        is_png ? EncodePng(array, channels_first) : NpyHeader(array.type());
    TM_RETURN_IF_ERROR(AtTarget(start.status(), target));
    OutputFile& file = files.emplace_back(OutputFile{target.path, *std::move(start)});
    if (!is_png)
      file.rest.emplace_back(static_cast<const char*>(array.data()), array.type().bytes());
  }
  for (const auto& [path, tensors] : tensors_by_path) {
    files.emplace_back(EncodeSafetensors(tensors)).path = path;
  }
  return WriteFiles(files);
}

}  // namespace tensormill::cli
