// The headers that Frigate's `zmq` detector sends, and those that it expects back.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/core/tensor.h"

namespace tensormill::frigate {

// A reply has this many rows of class, score, ymin, xmin, ymax and xmax.
inline constexpr int64_t kRows = 20;
inline constexpr int64_t kColumns = 6;
inline constexpr std::string_view kRowsHeader = R"({"shape": [20, 6], "dtype": "float32"})";

inline constexpr size_t kMaxHeaderBytes = 4096;

enum class ModelType : uint8_t { kYoloGeneric, kYolox, kYoloNas, kRfDetr, kDFine, kSsd };

// As a header spells it.
const char* NameOf(ModelType type);

// All that a header tells about the tensor after it.
struct CropKind {
  ModelType model_type;
  TensorType type;

  bool operator==(const CropKind&) const = default;
};

struct Header {
  enum class Purpose : uint8_t { kModelRequest, kModelData, kCrop };

  Purpose purpose = Purpose::kCrop;
  std::string model_name;                      // of a handshake; it is the caller's text
  absl::StatusOr<CropKind> crop = CropKind{};  // or what is wrong with it
};

// Fails if `text` is none of the three.
absl::StatusOr<Header> ParseHeader(std::string_view text);

// The reply to kModelRequest that makes Frigate upload its model.
std::string AskForUpload();
// The reply to kModelData.
std::string AnswerUpload(const absl::Status& status);

}  // namespace tensormill::frigate
