#include "server/doors/frigate/protocol.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_join.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "nlohmann/json.hpp"

namespace tensormill::frigate {
namespace {

using Json = nlohmann::json;

// In the order of ModelType.
constexpr std::array kModelTypeNames = {"yologeneric", "yolox", "yolonas",
                                        "rfdetr",      "dfine", "ssd"};

std::string TextField(const Json& header, const char* key) {
  const auto found = header.find(key);
  return found != header.end() && found->is_string() ? found->get<std::string>() : "";
}

bool IsTrue(const Json& header, const char* key) {
  const auto found = header.find(key);
  return found != header.end() && *found == true;
}

absl::StatusOr<CropKind> ReadCropKind(const Json& header) {
  const std::string model_type = TextField(header, "model_type");
  const auto* const found = std::ranges::find(kModelTypeNames, model_type);
  if (found == kModelTypeNames.end()) {
    return Invalid("model_type is ", Quoted(model_type), ", expected one of ",
                   absl::StrJoin(kModelTypeNames, ", "));
  }
  CropKind kind{static_cast<ModelType>(found - kModelTypeNames.begin()), {}};

  const std::string dtype = TextField(header, "dtype");
  if (dtype != "uint8" && dtype != "float32") {
    return Invalid("dtype is ", Quoted(dtype), ", expected uint8 or float32");
  }
  kind.type.dtype = dtype == "uint8" ? DType::kUInt8 : DType::kFloat32;

  const Json& shape = header["shape"];
  const auto is_size = [](const Json& size) {
    return size.is_number_unsigned() && size.get<int64_t>() > 0;
  };
  if (!shape.is_array() || shape.size() != 4 || !std::all_of(shape.begin(), shape.end(), is_size)) {
    return Invalid("shape is ", Quoted(shape.dump()), ", expected four sizes of 1 or more");
  }
  for (const Json& size : shape) kind.type.shape.push_back(size.get<int64_t>());
  TM_RETURN_IF_ERROR(CheckType(kind.type));
  return kind;
}

}  // namespace

const char* NameOf(ModelType type) { return kModelTypeNames[static_cast<size_t>(type)]; }

absl::StatusOr<Header> ParseHeader(std::string_view text) {
  if (text.size() > kMaxHeaderBytes) {
    return Invalid("the header has ", text.size(), " bytes, expected at most ", kMaxHeaderBytes);
  }
  const Json header = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (IsTrue(header, "model_request")) {
    return Header{Header::Purpose::kModelRequest, TextField(header, "model_name")};
  }
  if (IsTrue(header, "model_data")) {
    return Header{Header::Purpose::kModelData, TextField(header, "model_name")};
  }
  if (header.contains("shape")) return Header{.crop = ReadCropKind(header)};
  return Invalid("the header is ", Quoted(text),
                 ", expected JSON with model_request, model_data or shape");
}

std::string AskForUpload() { return R"({"model_available": false, "model_loaded": false})"; }

std::string AnswerUpload(const absl::Status& status) {
  Json reply = {{"model_saved", status.ok()}, {"model_loaded", status.ok()}};
  if (!status.ok()) reply["message"] = std::string(status.message());
  return reply.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace tensormill::frigate
