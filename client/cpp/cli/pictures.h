// JPEG and PNG files as inputs. The server's Decode gives their pixels, so that the command has the
// same pixels and limits as every other caller.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/cli/files.h"
#include "client/cpp/client.h"
#include "tensormill/v1/service.pb.h"

namespace tensormill::cli {

// A file, and the tensors that it could stand for in a request, of which it gives one at a time.
class Picture {
 public:
  // `name` is what follows the file's colon. `first_step` is the request's, if this is its first
  // input, and gets the picture's colours as its source if it is an Image.
  static absl::StatusOr<Picture> Read(InputFile& file, const std::optional<std::string>& name,
                                      const v1::RunRequest& message, v1::Step* first_step);

  bool HasNextForm() const { return !forms_.empty(); }
  // The view lasts as long as this picture does.
  absl::StatusOr<client::View> NextForm(const client::Client& client);

 private:
  enum class Form : uint8_t { kBytes, kPixels, kPlanes, kBatchOfOne };

  client::Array file_;
  ImageOp::Format colors_ = ImageOp::Format::kRgb;
  std::optional<client::Array> pixels_;
  std::vector<Form> forms_;  // those not given yet, the likeliest first
};

// Whether a step takes or gives a picture with its channels before its rows.
bool TakesPlanes(const v1::Step& step);
bool GivesPlanes(const v1::Step& step);

}  // namespace tensormill::cli
