#include "server/networks/worker/external_data.h"

#include <algorithm>
#include <set>
#include <string>
#include <system_error>

#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/wire_format_lite.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"

namespace tensormill::networks {
namespace {

using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;

enum class Proto : uint8_t {
  kModel,
  kFunction,
  kGraph,
  kNode,
  kAttribute,
  kSparse,
  kTensor,
  kEntry
};

struct Nesting {
  Proto outer;
  int field;
  Proto inner;
};

// Every way from a model to a tensor's `external_data`, with the field numbers of onnx.proto.
constexpr Nesting kNestings[] = {
    {Proto::kModel, 7, Proto::kGraph},       {Proto::kModel, 25, Proto::kFunction},
    {Proto::kFunction, 7, Proto::kNode},     {Proto::kFunction, 11, Proto::kAttribute},
    {Proto::kGraph, 1, Proto::kNode},        {Proto::kGraph, 5, Proto::kTensor},
    {Proto::kGraph, 15, Proto::kSparse},     {Proto::kNode, 5, Proto::kAttribute},
    {Proto::kAttribute, 5, Proto::kTensor},  {Proto::kAttribute, 6, Proto::kGraph},
    {Proto::kAttribute, 10, Proto::kTensor}, {Proto::kAttribute, 11, Proto::kGraph},
    {Proto::kAttribute, 22, Proto::kSparse}, {Proto::kAttribute, 23, Proto::kSparse},
    {Proto::kSparse, 1, Proto::kTensor},     {Proto::kSparse, 2, Proto::kTensor},
    {Proto::kTensor, 13, Proto::kEntry},
};

// Skips the weights, which a generated parser would copy. False if the bytes are malformed.
bool CollectLocations(CodedInputStream& in, Proto proto, std::set<std::string>& locations) {
  std::string key_and_value[2];
  while (const uint32_t tag = in.ReadTag()) {
    const int field = WireFormatLite::GetTagFieldNumber(tag);
    const bool delimited =
        WireFormatLite::GetTagWireType(tag) == WireFormatLite::WIRETYPE_LENGTH_DELIMITED;
    const Nesting* nesting = std::ranges::find_if(
        kNestings, [&](const Nesting& one) { return one.outer == proto && one.field == field; });
    if (delimited && proto == Proto::kEntry && (field == 1 || field == 2)) {
      if (!WireFormatLite::ReadBytes(&in, &key_and_value[field - 1])) return false;
    } else if (delimited && nesting != std::end(kNestings)) {
      int bytes = 0;
      if (!in.ReadVarintSizeAsInt(&bytes) || bytes > in.BytesUntilLimit()) return false;
      const auto [limit, depth_left] = in.IncrementRecursionDepthAndPushLimit(bytes);
      if (depth_left < 0 || !CollectLocations(in, nesting->inner, locations) ||
          !in.DecrementRecursionDepthAndPopLimit(limit)) {
        return false;
      }
    } else if (!WireFormatLite::SkipField(&in, tag)) {
      return false;
    }
  }
  if (key_and_value[0] == "location") locations.insert(key_and_value[1]);
  return in.ConsumedEntireMessage();
}

bool IsWithin(const std::filesystem::path& file, const std::filesystem::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

absl::StatusOr<std::filesystem::path> Resolve(const std::string& location,
                                              const std::filesystem::path& model) {
  const auto refuse = [&](const auto&... why) {
    return Invalid("its external data ", Quoted(location), why...);
  };
  if (model.empty()) return refuse(" cannot come with an upload, expected a model of one file");
  // A download cache links each of a model's files into one other folder.
  std::error_code error;
  auto file = std::filesystem::weakly_canonical(model.parent_path() / location, error);
  if (!IsWithin(file, std::filesystem::canonical(model.parent_path())) &&
      !IsWithin(file, std::filesystem::canonical(model).parent_path())) {
    return refuse(" lies outside the model's folder, expected a file within it");
  }
  if (!std::filesystem::is_regular_file(file, error)) return refuse(" is missing");
  return model.parent_path() / location;
}

}  // namespace

absl::StatusOr<std::vector<std::filesystem::path>> FindExternalData(
    std::string_view model, const std::filesystem::path& path) {
  if (model.starts_with("version https://git-lfs")) {
    return Invalid("the file is a Git LFS pointer, expected the model that `git lfs pull` gets");
  }
  if (model.size() > INT32_MAX) {
    return Invalid("the file has over 2 GiB, expected such weights as external data");
  }
  CodedInputStream in(reinterpret_cast<const uint8_t*>(model.data()),
                      static_cast<int>(model.size()));
  std::set<std::string> locations;
  if (!CollectLocations(in, Proto::kModel, locations)) {
    return Invalid("the file is corrupt, cut short or not ONNX: protobuf cannot read it");
  }
  std::vector<std::filesystem::path> files;
  for (const std::string& location : locations) {
    TM_ASSIGN_OR_RETURN(files.emplace_back(), Resolve(location, path));
  }
  return files;
}

}  // namespace tensormill::networks
