// A file is the header's length in 8 bytes, the header, and each tensor's row-major, little-endian
// elements with no gaps. The header is JSON:
//   {"x": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}, "__metadata__": {"a": "b"}}
#include "client/cpp/cli/safetensors.h"

#include <algorithm>
#include <functional>
#include <nlohmann/json.hpp>
#include <tuple>
#include <utility>

#include "absl/strings/str_join.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"

namespace tensormill::cli {
namespace {

constexpr int64_t kLengthBytes = 8;
// The format's own limit.
constexpr uint64_t kMaxJsonBytes = 100'000'000;

std::string DTypeCode(DType dtype) {
  if (dtype == DType::kBool) return "BOOL";
  if (dtype == DType::kBFloat16) return "BF16";
  return absl::StrCat(IsFloat(dtype) ? "F" : IsSigned(dtype) ? "I" : "U", 8 * ElementBytes(dtype));
}

struct Entry {
  std::string name;
  std::optional<std::string> dtype;
  std::optional<std::vector<int64_t>> shape;
  std::optional<std::vector<int64_t>> offsets;
};

// Collects a header's entries from the library's events. A tree of it would hide repeated keys, and
// could take many times its size in memory.
class EntryCollector : public nlohmann::json_sax<nlohmann::json> {
 public:
  absl::StatusOr<std::vector<Entry>> Collect(const std::string& text) && {
    if (!nlohmann::json::sax_parse(text, this)) return Invalid("the header is damaged: ", fault_);
    return std::move(entries_);
  }

  bool key(string_t& text) override {
    if (depth_ == kInHeader) {
      in_metadata_ = text == kMetadataKey;
      if (!in_metadata_) entries_.push_back({.name = text});
    }
    if (depth_ == kInEntry) field_ = text;
    return true;
  }
  bool start_object(size_t /*size*/) override { return Enter(depth_ <= kInHeader || Other()); }
  bool start_array(size_t /*size*/) override {
    auto* list = depth_ == kInEntry ? List() : nullptr;
    if (list == nullptr || list->has_value()) return Enter(Other());
    list->emplace();
    return Enter(true);
  }
  bool end_object() override { return Leave(); }
  bool end_array() override { return Leave(); }

  bool string(string_t& text) override {
    if (depth_ != kInEntry || !IsField("dtype") || entries_.back().dtype) return Other();
    entries_.back().dtype = text;
    return true;
  }
  bool number_unsigned(number_unsigned_t number) override {
    if (depth_ != kInList || List() == nullptr || !std::in_range<int64_t>(number)) return Other();
    (*List())->push_back(static_cast<int64_t>(number));
    return true;
  }
  bool null() override { return Other(); }
  bool boolean(bool /*value*/) override { return Other(); }
  bool number_integer(number_integer_t /*negative*/) override { return Other(); }
  bool number_float(number_float_t /*number*/, const string_t& /*text*/) override {
    return Other();
  }
  bool binary(binary_t& /*bytes*/) override { return Other(); }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    return Fail("it is not JSON in UTF-8 at its byte ", position);
  }

 private:
  static constexpr int kInHeader = 1;
  static constexpr int kInEntry = 2;
  static constexpr int kInList = 3;
  static constexpr int kMaxDepth = 64;

  bool IsField(std::string_view name) const { return !in_metadata_ && field_ == name; }

  // The list that the field at hand fills, if any.
  std::optional<std::vector<int64_t>>* List() {
    if (IsField("shape")) return &entries_.back().shape;
    return IsField("data_offsets") ? &entries_.back().offsets : nullptr;
  }

  // Takes a value that is not wanted, which only metadata and unknown fields may have.
  bool Other() {
    if (depth_ < kInHeader) return Fail("it is not an object");
    if (in_metadata_) return true;
    const std::string tensor = "tensor " + QuotedName(entries_.back().name);
    if (depth_ == kInHeader) return Fail(tensor, " is not an object");
    if (IsField("dtype")) return Fail(tensor, " must have one string as its dtype");
    return List() == nullptr ||
           Fail(tensor, " must have one list of whole numbers from 0 up as its ", field_);
  }

  bool Enter(bool allowed) {
    return allowed && (++depth_ <= kMaxDepth || Fail("it is over ", kMaxDepth, " levels deep"));
  }
  bool Leave() {
    if (--depth_ != kInHeader || in_metadata_) return true;
    const Entry& entry = entries_.back();
    return (entry.dtype && entry.shape && entry.offsets && entry.offsets->size() == 2) ||
           Fail("tensor ", QuotedName(entry.name),
                " must have a dtype, a shape and two data_offsets");
  }

  template <typename... Parts>
  bool Fail(const Parts&... parts) {
    fault_ = absl::StrCat(parts...);
    return false;
  }

  std::vector<Entry> entries_;
  int depth_ = 0;
  bool in_metadata_ = false;
  std::string field_;
  std::string fault_;
};

// In the order of their elements.
absl::StatusOr<std::vector<Entry>> ReadEntries(InputFile& file) {
  uint64_t length = 0;
  TM_RETURN_IF_ERROR(file.Read(&length, kLengthBytes).status());
  if (length > kMaxJsonBytes) {
    return Invalid("has a header of ", length, " bytes, expected at most ", kMaxJsonBytes);
  }
  TM_ASSIGN_OR_RETURN(const std::string text, file.ReadString(static_cast<int64_t>(length)));
  if (text.size() < length) return Invalid("is truncated: it ends within its header");
  TM_ASSIGN_OR_RETURN(std::vector<Entry> entries, EntryCollector().Collect(text));
  std::ranges::sort(entries, [](const Entry& a, const Entry& b) {
    return std::tie(*a.offsets, a.name) < std::tie(*b.offsets, b.name);
  });
  int64_t end = 0;
  for (const Entry& entry : entries) {
    const std::vector<int64_t>& offsets = *entry.offsets;
    if (offsets[0] != end || offsets[1] < end) {
      return Invalid("the header is damaged: tensor ", QuotedName(entry.name),
                     " has data_offsets [", absl::StrJoin(offsets, ", "),
                     "], expected a range that starts at ", end);
    }
    end = offsets[1];
  }
  return entries;
}

std::vector<std::string> NamesOf(const std::vector<Entry>& entries) {
  std::vector<std::string> names;
  names.reserve(entries.size());
  for (const Entry& entry : entries) names.push_back(entry.name);
  return names;
}

absl::StatusOr<TensorType> TypeOfEntry(const Entry& entry) {
  std::vector<std::string> codes(kDTypeCount);
  for (int i = 0; i < kDTypeCount; ++i) codes[i] = DTypeCode(static_cast<DType>(i));
  const auto code = std::ranges::find(codes, *entry.dtype);
  if (code == codes.end()) {
    return Invalid("has dtype ", Quoted(*entry.dtype), ", expected one of ",
                   absl::StrJoin(codes, ", "));
  }
  TensorType type{static_cast<DType>(code - codes.begin()),
                  Dims(entry.shape->begin(), entry.shape->end())};
  TM_RETURN_IF_ERROR(CheckType(type));
  if (const int64_t bytes = entry.offsets->back() - entry.offsets->front(); bytes != type.bytes()) {
    return Invalid("has ", bytes, " bytes, expected ", type.bytes(), " for ", ToString(type));
  }
  return type;
}

absl::Status CheckDataBytes(int64_t found, int64_t expected) {
  if (found == expected) return absl::OkStatus();
  if (found > expected) return Invalid("has more after its last tensor");
  return Invalid("is truncated: it has ", found, " of the ", expected, " bytes of its tensors");
}

}  // namespace

bool StartsAsSafetensors(std::string_view start) {
  return start.size() > kLengthBytes && start.substr(4, 5) == std::string_view("\0\0\0\0{", 5);
}

absl::StatusOr<FileTensor> ReadSafetensors(InputFile& file, const std::optional<std::string>& name,
                                           const client::Client* shared) {
  TM_ASSIGN_OR_RETURN(const std::vector<Entry> entries, ReadEntries(file));
  TM_ASSIGN_OR_RETURN(const size_t picked, PickTensor(NamesOf(entries), name));
  const Entry& entry = entries[picked];
  const absl::StatusOr<TensorType> type = TypeOfEntry(entry);
  if (!type.ok()) return At(type.status(), "tensor ", QuotedName(entry.name));
  const int64_t total = entries.back().offsets->back();
  if (const auto left = file.BytesLeft()) TM_RETURN_IF_ERROR(CheckDataBytes(*left, total));

  TM_ASSIGN_OR_RETURN(client::Array array, ArrayToFill(*type, file, shared));
  TM_ASSIGN_OR_RETURN(const int64_t before, file.Skip(entry.offsets->front()));
  TM_ASSIGN_OR_RETURN(const int64_t own, file.Read(array.data(), type->bytes()));
  TM_ASSIGN_OR_RETURN(const int64_t after, file.Skip(total - entry.offsets->back()));
  TM_ASSIGN_OR_RETURN(const int64_t extra, file.Skip(1));
  TM_RETURN_IF_ERROR(CheckDataBytes(before + own + after + extra, total));
  client::View view = array.view();
  return FileTensor{std::move(array), std::move(view)};
}

absl::StatusOr<std::vector<std::string>> ListSafetensors(InputFile& file) {
  TM_ASSIGN_OR_RETURN(const std::vector<Entry> entries, ReadEntries(file));
  return NamesOf(entries);
}

absl::Status CheckSafetensorsName(const std::string& name) {
  if (name == kMetadataKey) return Invalid("the name ", QuotedName(name), " is kept for metadata");
  try {
    nlohmann::json(name).dump();
  } catch (const nlohmann::json::type_error&) {
    return Invalid("the name ", Quoted(name), " is not UTF-8");
  }
  return absl::OkStatus();
}

OutputFile EncodeSafetensors(std::vector<NamedArray> tensors) {
  // With the widest first, each tensor is aligned for a reader that maps the file.
  std::ranges::stable_sort(tensors, std::greater(), [](const NamedArray& tensor) {
    return ElementBytes(tensor.array->dtype());
  });
  OutputFile file;
  nlohmann::json header = nlohmann::json::object();
  int64_t offset = 0;
  for (const auto& [name, array] : tensors) {
    const int64_t bytes = array->type().bytes();
    header[name] = {{"dtype", DTypeCode(array->dtype())},
                    {"shape", std::vector<int64_t>(array->shape().begin(), array->shape().end())},
                    {"data_offsets", {offset, offset + bytes}}};
    file.rest.emplace_back(static_cast<const char*>(array->data()), bytes);
    offset += bytes;
  }
  std::string text = header.dump();
  text.append(-text.size() % kLengthBytes, ' ');
  const uint64_t length = text.size();
  file.start = std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text;
  return file;
}

}  // namespace tensormill::cli
