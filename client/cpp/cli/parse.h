// Turns the text of arguments and request files into the protocol's messages.
#pragma once

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/cpp/request.h"
#include "tensormill/v1/service.pb.h"

namespace tensormill::cli {

// The field that a path such as "reorder.layout.source" names in messages of this type.
const google::protobuf::FieldDescriptor& FindField(const google::protobuf::Descriptor& type,
                                                   const std::string& path);
// An enum's values as the command spells them: "sum, mean, sum-square".
std::string EnumChoices(const google::protobuf::EnumDescriptor& type);

// Sets the field at `path` from a number, a list of them, an enum's name or a string. A bool is
// set to true, and a message other than a Scalar is only made present. Refuses to unset another
// member of a oneof.
absl::Status SetField(google::protobuf::Message& message, const std::string& path,
                      const std::string& text);

// Slices of the leading axes, as Python spells them: ":, 1:3, ::-1".
absl::Status SetSlices(v1::Reorder& reorder, const std::string& text);

// A constant, "float32:0.5" or "int32[4,4]:0". Nothing if `text` does not start with a dtype and
// have a colon after it or after the shape.
absl::StatusOr<std::optional<client::Fill>> ParseFill(const std::string& text);

// A number, a list with commas, or lists in brackets, as in "[[0, 1], [1, 2]]". Nothing if `text`
// does not start as one of those.
absl::StatusOr<std::optional<client::Numbers>> ParseNumbers(const std::string& text);

// A RunRequest in protobuf's JSON form.
absl::StatusOr<v1::RunRequest> ReadRequest(const std::string& path);

}  // namespace tensormill::cli
