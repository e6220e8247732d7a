#include "client/cpp/cli/png_writer.h"

#include <png.h>

#include <algorithm>
#include <csetjmp>
#include <optional>

#include "absl/cleanup/cleanup.h"
#include "kernels/core/status_macros.h"

namespace tensormill::cli {
namespace {

// Longer sides are refused by readers that use libpng.
constexpr int64_t kMaxPngSide = 1'000'000;

// A view of a dense tensor as (H, W, C).
struct PixelLayout {
  Dims shape;
  Dims strides;
};

absl::StatusOr<PixelLayout> LayOutPixels(const TensorType& type, bool channels_first) {
  Dims sizes = type.shape;
  while (sizes.size() > 3 && sizes[0] == 1) sizes.erase(sizes.begin());
  if (sizes.size() == 2) sizes.push_back(1);
  const auto are_channels = [&](int axis) {
    return sizes.size() == 3 && (sizes[axis] == 1 || sizes[axis] == 3 || sizes[axis] == 4);
  };
  PixelLayout layout;
  if (are_channels(0) && type.rank() > 2 && (channels_first || !are_channels(2))) {
    layout = {{sizes[1], sizes[2], sizes[0]}, {sizes[2], 1, sizes[1] * sizes[2]}};
  } else if (are_channels(2)) {
    layout = {sizes, DenseStrides(sizes)};
  } else {
    return Invalid("PNG cannot hold ", ToString(type), ", expected one picture: (H, W), or ",
                   "(H, W, C) or (C, H, W) with 1, 3 or 4 channels");
  }
  const auto [shorter, longer] = std::minmax(layout.shape[0], layout.shape[1]);
  if (shorter < 1 || longer > kMaxPngSide) {
    return Invalid("PNG cannot hold ", ToString(type), ", expected sides from 1 to ", kMaxPngSide);
  }
  return layout;
}

struct PngOutput {
  std::string bytes;
  std::string fault;
};

// libpng reports an error by longjmp, so no object here may need its destructor.
bool WritePixels(png_structp png, png_infop info, const client::Array& pixels) {
  if (setjmp(png_jmpbuf(png)) != 0) return false;
  const Dims& shape = pixels.shape();
  const int sample_bytes = ElementBytes(pixels.dtype());
  const int colors = shape[2] == 1   ? PNG_COLOR_TYPE_GRAY
                     : shape[2] == 3 ? PNG_COLOR_TYPE_RGB
                                     : PNG_COLOR_TYPE_RGBA;
  png_set_IHDR(png, info, shape[1], shape[0], 8 * sample_bytes, colors, PNG_INTERLACE_NONE,
               PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
  png_write_info(png, info);
  png_set_swap(png);  // 16 bits are stored big-endian
  const auto* row = static_cast<const png_byte*>(pixels.data());
  for (int64_t y = 0; y < shape[0]; ++y, row += shape[1] * shape[2] * sample_bytes) {
    png_write_row(png, row);
  }
  png_write_end(png, info);
  return true;
}

}  // namespace

absl::Status CheckPngHolds(const TensorType& type) {
  if (type.dtype != DType::kUInt8 && type.dtype != DType::kUInt16 && type.dtype != DType::kBool) {
    return Invalid("PNG cannot hold ", ToString(type), ", expected uint8, uint16 or bool: ask ",
                   "for one of those, as with --dtype uint8, or write .npy");
  }
  if (std::ranges::count(type.shape, -1) > 0) return absl::OkStatus();
  return LayOutPixels(type, false).status();
}

absl::StatusOr<std::string> EncodePng(const client::Array& array, bool channels_first) {
  TM_RETURN_IF_ERROR(CheckPngHolds(array.type()));
  TM_ASSIGN_OR_RETURN(const PixelLayout layout, LayOutPixels(array.type(), channels_first));
  TM_ASSIGN_OR_RETURN(client::Array pixels, client::Array::CopyOf({array.dtype(), array.data(),
                                                                   layout.shape, layout.strides}));
  if (pixels.dtype() == DType::kBool) {
    for (uint8_t& level : std::span(static_cast<uint8_t*>(pixels.data()), pixels.type().count())) {
      level = level != 0 ? 255 : 0;
    }
  }

  PngOutput output;
  const auto fail = [](png_structp png, const char* why) {
    static_cast<PngOutput*>(png_get_error_ptr(png))->fault = why;
    png_longjmp(png, 1);
  };
  const auto append = [](png_structp png, png_bytep data, size_t count) {
    static_cast<PngOutput*>(png_get_io_ptr(png))
        ->bytes.append(reinterpret_cast<char*>(data), count);
  };
  png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, &output, fail, nullptr);
  png_infop info = png_create_info_struct(png);
  const absl::Cleanup destroy = [&] { png_destroy_write_struct(&png, &info); };
  if (info == nullptr) return absl::ResourceExhaustedError("libpng has no memory");
  png_set_write_fn(png, &output, append, [](png_structp /*png*/) {});
  if (!WritePixels(png, info, pixels)) return absl::InternalError("libpng: " + output.fault);
  return std::move(output.bytes);
}

}  // namespace tensormill::cli
