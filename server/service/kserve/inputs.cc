#include "server/service/kserve/inputs.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "server/service/elements.h"
#include "server/service/kserve/datatypes.h"
#include "server/service/kserve/parameters.h"

namespace tensormill::service::kserve {
namespace {

absl::StatusOr<InlineData> Pack(const inference::InferTensorContents& contents,
                                const TensorType& type, BufferPool& pool) {
  const int64_t listed = int64_t{contents.bool_contents_size()} + contents.int_contents_size() +
                         contents.int64_contents_size() + contents.uint_contents_size() +
                         contents.uint64_contents_size() + contents.fp32_contents_size() +
                         contents.fp64_contents_size() + contents.bytes_contents_size();
  const auto pack = [&](const auto& numbers, const char* field) {
    return PackElements(numbers, field, listed, type, pool);
  };
  if (type.dtype == DType::kBool) return pack(contents.bool_contents(), "bool_contents");
  if (type.dtype == DType::kInt64) return pack(contents.int64_contents(), "int64_contents");
  if (type.dtype == DType::kUInt64) return pack(contents.uint64_contents(), "uint64_contents");
  if (type.dtype == DType::kFloat64) return pack(contents.fp64_contents(), "fp64_contents");
  if (IsFloat(type.dtype)) return pack(contents.fp32_contents(), "fp32_contents");
  return IsSigned(type.dtype) ? pack(contents.int_contents(), "int_contents")
                              : pack(contents.uint_contents(), "uint_contents");
}

// The one string of a BYTES tensor, which is in `raw` if that is given.
absl::StatusOr<std::string_view> OnlyString(const inference::InferTensor& tensor,
                                            const InlineData& raw) {
  if (!std::ranges::all_of(tensor.shape(), [](int64_t size) { return size == 1; }))
    return Invalid("has a size other than 1 in its shape, expected one string, which is the file");
  if (raw == nullptr) {
    const auto& strings = tensor.contents().bytes_contents();
    if (strings.size() == 1) return strings[0];
    return Invalid("has ", strings.size(), " strings, expected 1");
  }
  const std::string_view bytes = raw->view();
  uint32_t length = 0;
  if (bytes.size() >= sizeof(length)) std::memcpy(&length, bytes.data(), sizeof(length));
  if (bytes.size() == sizeof(length) + length) return bytes.substr(sizeof(length));
  return Invalid("the data has ", bytes.size(), " bytes, expected ", sizeof(length) + length,
                 " for one string after its length");
}

class InputDecoder {
 public:
  InputDecoder(std::span<const InlineData> raw, const Model& model, const Regions& regions,
               const Peer& peer, BufferPool& pool)
      : raw_(raw), model_(model), regions_(regions), peer_(peer), pool_(pool) {}

  // `input` has its name.
  absl::Status Decode(const inference::InferTensor& tensor, size_t position, Input& input) {
    const bool is_file = tensor.datatype() == kBytesDatatype && TakesFile(input.name, position);
    if (!is_file) {
      TM_ASSIGN_OR_RETURN(const DType dtype, FromDatatypeName(tensor.datatype()));
      input.type = {dtype, Dims(tensor.shape().begin(), tensor.shape().end())};
      TM_RETURN_IF_ERROR(CheckType(*input.type));
    }
    Parameters parameters(tensor.parameters());
    parameters.AcceptMlServerHints();
    const std::optional<int64_t> stated_bytes = parameters.Integer("binary_data_size", 0);
    TM_ASSIGN_OR_RETURN(const std::optional<SharedView> view, regions_.ViewOf(parameters, peer_));
    const bool has_contents = tensor.contents().ByteSizeLong() > 0;
    if (view && has_contents)
      return Invalid("has contents beside shared memory, expected one source");
    if (view && is_file) return Invalid("is BYTES in shared memory, expected UINT8 there");

    InlineData raw;
    if (!view && !has_contents) {
      TM_ASSIGN_OR_RETURN(raw, NextRaw(/*is_empty=*/!is_file && input.type->count() == 0));
    }
    if (const int64_t bytes = raw != nullptr ? raw->bytes() : 0;
        stated_bytes.value_or(bytes) != bytes) {
      return Invalid("parameter binary_data_size is ", *stated_bytes, ", expected ", bytes,
                     ", as its raw data has");
    }
    if (is_file) return DecodeFile(tensor, raw, input);
    if (view) {
      input.source = *view;
      return CheckBytes(*view->max_bytes, *input.type);
    }
    if (raw == nullptr) {
      TM_ASSIGN_OR_RETURN(raw, Pack(tensor.contents(), *input.type, pool_));
    }
    input.source = raw;
    return CheckBytes(raw->bytes(), *input.type);
  }

  absl::Status Finish() const {
    if (raw_used_ == raw_.size()) return absl::OkStatus();
    return Invalid("raw_input_contents has ", raw_.size(), " entries, expected ", raw_used_,
                   ", since an input has one source: an entry, its contents or shared memory");
  }

 private:
  static absl::Status CheckBytes(uint64_t bytes, const TensorType& type) {
    if (std::cmp_equal(bytes, type.bytes())) return absl::OkStatus();
    return Invalid("the data has ", bytes, " bytes, expected ", type.bytes(), " for ",
                   ToString(type));
  }

  bool TakesFile(const std::string& name, size_t position) const {
    if (model_.pipeline == nullptr) return false;
    const absl::StatusOr<const Input*> declared = model_.pipeline->FindInput(name, position);
    // A name that is unknown gets its own error later.
    return !declared.ok() || (*declared)->rule->type == TensorType{DType::kUInt8, {-1}};
  }

  // The specification allows raw entries for all inputs or for none, but the kserve package sends
  // them for some. An input with no elements may then have one or not.
  absl::StatusOr<InlineData> NextRaw(bool is_empty) {
    const bool left = raw_used_ < raw_.size();
    if (left && (!is_empty || raw_[raw_used_]->bytes() == 0)) return raw_[raw_used_++];
    if (raw_.empty() || is_empty) return InlineData();
    return Invalid("has no data, expected an entry in raw_input_contents");
  }

  absl::Status DecodeFile(const inference::InferTensor& tensor, const InlineData& raw,
                          Input& input) {
    TM_ASSIGN_OR_RETURN(const std::string_view file, OnlyString(tensor, raw));
    TM_ASSIGN_OR_RETURN(Block block, pool_.Copy(file));
    input.type = {DType::kUInt8, {std::ssize(file)}};
    input.source = std::make_shared<const Block>(std::move(block));
    return absl::OkStatus();
  }

  const std::span<const InlineData> raw_;
  size_t raw_used_ = 0;
  const Model& model_;
  const Regions& regions_;
  const Peer& peer_;
  BufferPool& pool_;
};

// MLServer's request codecs leave their callers no way to name the one input.
const std::string& NameOf(const inference::InferTensor& tensor, bool alone, const Model& model) {
  if (!alone || tensor.name() != "input-1" || model.pipeline == nullptr ||
      model.pipeline->FindInput(tensor.name(), 0).ok()) {
    return tensor.name();
  }
  const Input* const meant = MainInput(*model.pipeline);
  return meant != nullptr ? meant->name : tensor.name();
}

}  // namespace

const Input* MainInput(const Pipeline& pipeline) {
  const auto found = std::ranges::find_if(pipeline.inputs, [](const Input& input) {
    return std::holds_alternative<std::monostate>(input.source);
  });
  return found == pipeline.inputs.end() ? nullptr : &*found;
}

absl::StatusOr<std::vector<Input>> DecodeInputs(const inference::ModelInferRequest& message,
                                                std::span<const InlineData> raw, const Model& model,
                                                const Regions& regions, const Peer& peer,
                                                BufferPool& pool) {
  InputDecoder decoder(raw, model, regions, peer, pool);
  std::vector<Input> inputs;
  for (const inference::InferTensor& tensor : message.inputs()) {
    const size_t position = inputs.size();
    Input& input = inputs.emplace_back();
    input.name = NameOf(tensor, message.inputs_size() == 1, model);
    const absl::Status status = decoder.Decode(tensor, position, input);
    if (!status.ok()) return At(status, "input ", position, " (", Quoted(tensor.name()), ")");
  }
  TM_RETURN_IF_ERROR(decoder.Finish());
  return inputs;
}

}  // namespace tensormill::service::kserve
