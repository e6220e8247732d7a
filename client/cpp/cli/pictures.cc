#include "client/cpp/cli/pictures.h"

#include <algorithm>
#include <utility>

#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"

namespace tensormill::cli {
namespace {

using Colors = ImageOp::Format;

absl::StatusOr<client::Array> ReadPictureBytes(InputFile& file) {
  constexpr int64_t kMaxBytes = int64_t{1} << 30;
  absl::Status too_large = Invalid("has over 1 GiB, expected a smaller JPEG or PNG file");
  if (file.BytesLeft() > kMaxBytes) return too_large;
  TM_ASSIGN_OR_RETURN(const std::string bytes, file.ReadString(kMaxBytes + 1));
  if (std::ssize(bytes) > kMaxBytes) return too_large;
  return client::Array::CopyOf({DType::kUInt8, bytes.data(), {std::ssize(bytes)}});
}

absl::StatusOr<Colors> NamedColors(const std::string& name) {
  if (name == "rgb") return Colors::kRgb;
  if (name == "bgr") return Colors::kBgr;
  if (name == "gray") return Colors::kGray;
  return Invalid("is a picture, and has ", Quoted(name),
                 " after its colon, expected rgb, bgr, gray or bytes");
}

// Decode drops alpha, which Image would leave out anyway.
absl::StatusOr<Colors> ColorsFor(const v1::Step& step) {
  if (step.has_components()) return Colors::kGray;
  switch (step.image().source()) {
    case v1::Image::UNSPECIFIED:
    case v1::Image::RGB:
    case v1::Image::RGBA:
      return Colors::kRgb;
    case v1::Image::BGR:
    case v1::Image::BGRA:
      return Colors::kBgr;
    case v1::Image::GRAY:
      return Colors::kGray;
    default:
      return Invalid("is a picture, not ", v1::Image::Format_Name(step.image().source()),
                     " frames: leave out the format, or give rgb, bgr or gray");
  }
}

v1::Image::Format SourceOf(Colors colors) {
  if (colors == Colors::kGray) return v1::Image::GRAY;
  return colors == Colors::kBgr ? v1::Image::BGR : v1::Image::RGB;
}

}  // namespace

absl::StatusOr<Picture> Picture::Read(InputFile& file, const std::optional<std::string>& name,
                                      const v1::RunRequest& message, v1::Step* first_step) {
  Picture picture;
  TM_ASSIGN_OR_RETURN(picture.file_, ReadPictureBytes(file));
  if (name ? *name == "bytes" : std::ranges::any_of(message.steps(), &v1::Step::has_decode)) {
    picture.forms_ = {Form::kBytes};
    return picture;
  }
  const v1::Step& step = first_step != nullptr ? *first_step : v1::Step::default_instance();
  TM_ASSIGN_OR_RETURN(picture.colors_, ColorsFor(step));
  if (name) {
    TM_ASSIGN_OR_RETURN(picture.colors_, NamedColors(*name));
  }
  if (step.has_image()) first_step->mutable_image()->set_source(SourceOf(picture.colors_));

  const bool is_pipeline = !message.pipeline().empty();
  if (is_pipeline && !name) {
    picture.forms_ = {Form::kBytes, Form::kPixels, Form::kBatchOfOne};
  } else if (is_pipeline || std::ranges::any_of(message.steps(), &v1::Step::has_model)) {
    picture.forms_ = {Form::kPixels, Form::kBatchOfOne};
  } else {
    picture.forms_ = {Form::kPixels};
  }
  if (step.image().batch()) picture.forms_ = {Form::kBatchOfOne};
  if (TakesPlanes(step) && picture.colors_ != Colors::kGray) picture.forms_ = {Form::kPlanes};
  return picture;
}

absl::StatusOr<client::View> Picture::NextForm(const client::Client& client) {
  const Form form = forms_.front();
  forms_.erase(forms_.begin());
  if (form == Form::kBytes) return client::View(file_.view());
  if (!pixels_) {
    TM_ASSIGN_OR_RETURN(pixels_, client.Decode(file_, {.target = colors_}));
  }
  const client::View pixels = pixels_->view();
  if (form == Form::kPlanes) return pixels.Permute({2, 0, 1});
  Dims shape = pixels.shape();
  if (form == Form::kBatchOfOne) shape.insert(shape.begin(), 1);
  return client::View(pixels.dtype(), pixels.data(), shape);
}

bool TakesPlanes(const v1::Step& step) {
  return step.has_resize() || (step.has_blur() && !step.blur().channels_last()) ||
         (step.has_morphology() && !step.morphology().channels_last());
}

bool GivesPlanes(const v1::Step& step) {
  return TakesPlanes(step) || (step.has_image() && !step.image().channels_last());
}

}  // namespace tensormill::cli
