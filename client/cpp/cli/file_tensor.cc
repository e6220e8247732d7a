#include "client/cpp/cli/file_tensor.h"

#include <algorithm>

#include "kernels/core/status_macros.h"

namespace tensormill::cli {
namespace {

std::string ListNames(const std::vector<std::string>& names) {
  constexpr size_t kMaxListed = 100;
  std::string list;
  for (size_t i = 0; i < std::min(names.size(), kMaxListed); ++i) {
    absl::StrAppend(&list, i > 0 ? ", " : "", QuotedName(names[i]));
  }
  if (names.size() > kMaxListed)
    absl::StrAppend(&list, " and ", names.size() - kMaxListed, " more");
  return list;
}

}  // namespace

absl::StatusOr<client::Array> ArrayToFill(const TensorType& type, const Reader& file,
                                          const client::Client* shared) {
  constexpr int64_t kMinSharedBytes = 1 << 20;
  // Shared memory is reserved at once, which a pipe's unchecked header must not cause.
  if (shared != nullptr && file.BytesLeft() && type.bytes() >= kMinSharedBytes) {
    absl::StatusOr<client::Array> array = shared->SharedArray(type.dtype, type.shape);
    if (array.ok()) return array;
  }
  return client::Array::Zeros(type.dtype, type.shape);
}

absl::StatusOr<size_t> PickTensor(const std::vector<std::string>& names,
                                  const std::optional<std::string>& wanted) {
  if (names.empty()) return Invalid("holds no tensor");
  if (!wanted) {
    if (names.size() == 1) return 0;
    return Invalid("holds ", names.size(), " tensors, expected FILE:NAME with one of ",
                   ListNames(names));
  }
  const auto count = std::ranges::count(names, *wanted);
  if (count == 0) {
    return Invalid("has no tensor ", QuotedName(*wanted), ", expected one of ", ListNames(names));
  }
  if (count > 1) {
    return Invalid("has ", count, " tensors called ", QuotedName(*wanted), ", expected one");
  }
  return std::ranges::find(names, *wanted) - names.begin();
}

std::string QuotedName(std::string_view name) {
  constexpr size_t kMaxShownBytes = 200;
  return absl::StrCat("\"", Printable(name.substr(0, kMaxShownBytes)),
                      name.size() > kMaxShownBytes ? "...\"" : "\"");
}

}  // namespace tensormill::cli
