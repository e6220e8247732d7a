// Decode: a library gives rows. They go straight into the picture if they can, or else by way of a
// strip, from which they are turned upright.
#include "kernels/cpu/decode.h"

#include <cstdlib>
#include <cstring>

#include "kernels/cpu/ops.h"

namespace tensormill::cpu {
namespace {

// In place, with the weights of BT.601 in 16 bits.
void ToLuma(uint8_t* row, int pixels) {
  const uint8_t* rgb = row;
  for (int x = 0; x < pixels; ++x, rgb += 3) {
    row[x] = static_cast<uint8_t>((rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 32768) >> 16);
  }
}

struct PixelAxis {
  int size;
  int64_t from_bytes;
  int64_t to_bytes;
};

template <int kChannels>
void CopyPixels(PixelAxis outer, PixelAxis inner, const uint8_t* from, uint8_t* to) {
  for (int i = 0; i < outer.size; ++i) {
    for (int j = 0; j < inner.size; ++j) {
      std::memcpy(to + i * outer.to_bytes + j * inner.to_bytes,
                  from + i * outer.from_bytes + j * inner.from_bytes, kChannels);
    }
  }
}

}  // namespace

Canvas::Canvas(const DecodePlan& plan, void* picture, char* strip)
    : width_(plan.header.width),
      channels_(plan.channels),
      strip_(reinterpret_cast<uint8_t*>(strip)),
      origin_(static_cast<uint8_t*>(picture)),
      x_bytes_(channels_ * (plan.header.IsSideways() ? plan.header.height : 1)),
      y_bytes_(channels_ * (plan.header.IsSideways() ? 1 : width_)) {
  const int orientation = plan.header.orientation;
  if (orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8) {
    origin_ += (width_ - 1) * x_bytes_;
    x_bytes_ = -x_bytes_;
  }
  if (orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7) {
    origin_ += (plan.header.height - 1) * y_bytes_;
    y_bytes_ = -y_bytes_;
  }
}

uint8_t* Canvas::RowInPlace(int y, int samples) const {
  return samples == channels_ && x_bytes_ == channels_ ? origin_ + y * y_bytes_ : nullptr;
}

void Canvas::Draw(const Grid& grid, int samples) const {
  for (int row = 0; samples != channels_ && row < grid.rows; ++row) {
    ToLuma(StripRow(row), grid.columns);
  }
  PixelAxis outer{grid.rows, Pitch(width_), grid.y_step * y_bytes_};
  PixelAxis inner{grid.columns, channels_, grid.x_step * x_bytes_};
  if (std::abs(y_bytes_) < std::abs(x_bytes_)) std::swap(outer, inner);
  uint8_t* first = origin_ + grid.y * y_bytes_ + grid.x * x_bytes_;
  if (channels_ == 1) return CopyPixels<1>(outer, inner, strip_, first);
  CopyPixels<3>(outer, inner, strip_, first);
}

int64_t WorkspaceBytes(const DecodePlan& plan, int /*threads*/) {
  return Canvas::StripBytes(plan) + plan.header.coefficient_bytes;
}

const char* Run(const DecodePlan& plan, const KernelArgs& args, Context& context) {
  if (plan.header.format == PictureHeader::Format::kUnread) {
    context.NoteBadFile("the step was planned with no file, expected ProgramInput::picture");
    return "decode";
  }
  const Canvas canvas(plan, args.out[0], context.workspace());
  const Decoding decoding{plan, std::span(static_cast<const uint8_t*>(args.in[0]), plan.file_bytes),
                          canvas, context.workspace() + Canvas::StripBytes(plan), context};
  const bool jpeg = plan.header.format == PictureHeader::Format::kJpeg;
  const std::string fault = jpeg ? DecodeJpeg(decoding) : DecodePng(decoding);
  if (!fault.empty()) {
    context.NoteBadFile((jpeg ? "the JPEG cannot be decoded: " : "the PNG cannot be decoded: ") +
                        fault);
  }
  return jpeg ? "libjpeg.decode" : "libpng.decode";
}

}  // namespace tensormill::cpu
