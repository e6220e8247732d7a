// PNG through libpng. Only the chunks that hold pixels are read, so no text or profile is inflated,
// and an interlaced file's passes are drawn as they come. The library needs memory for a few rows.
#include <png.h>

#include <algorithm>
#include <csetjmp>
#include <utility>

#include "kernels/cpu/decode.h"

namespace tensormill::cpu {
namespace {

class PngReader {
 public:
  explicit PngReader(const Decoding& decoding) : job_(decoding) {}
  PngReader(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  std::string Read() {
    if (setjmp(failed_) == 0) Decode();
    return fault_;
  }

 private:
  static PngReader& Of(png_structp png) { return *static_cast<PngReader*>(png_get_error_ptr(png)); }

  void Open() {
    png_ = png_create_read_struct(
        PNG_LIBPNG_VER_STRING, this, [](png_structp png, const char* why) { Of(png).Fail(why); },
        [](png_structp /*png*/, const char* /*warning*/) {});
    info_ = png_create_info_struct(png_);
    if (info_ == nullptr) Fail("libpng has no memory");
    png_set_read_fn(png_, this,
                    [](png_structp png, png_bytep to, size_t count) { Of(png).Copy(to, count); });
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_chunk_malloc_max(png_, 0);  // a chunk that is skipped may have any size
    png_read_info(png_, info_);
  }

  void Decode() {
    Open();
    const int height = job_.plan.header.height;
    const int width = job_.plan.header.width;
    if (std::cmp_not_equal(png_get_image_height(png_, info_), height) ||
        std::cmp_not_equal(png_get_image_width(png_, info_), width)) {
      Fail(kChangedFile);
    }
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_strip_alpha(png_);
    if (job_.plan.channels == 3) png_set_gray_to_rgb(png_);
    if (job_.plan.blue_first) png_set_bgr(png_);
    png_read_update_info(png_, info_);
    samples_ = png_get_channels(png_, info_);

    if (png_get_interlace_type(png_, info_) == PNG_INTERLACE_NONE) {
      return ReadPass({.rows = height, .columns = width}, true);
    }
    for (int pass = 0; pass < PNG_INTERLACE_ADAM7_PASSES; ++pass) {
      ReadPass({PNG_PASS_START_ROW(pass), PNG_PASS_START_COL(pass), PNG_PASS_ROW_OFFSET(pass),
                PNG_PASS_COL_OFFSET(pass), PNG_PASS_ROWS(height, pass), PNG_PASS_COLS(width, pass)},
               false);
    }
  }

  void ReadPass(const Canvas::Grid& pass, bool whole) {
    const Canvas& canvas = job_.canvas;
    const bool in_place = whole && canvas.RowInPlace(0, samples_) != nullptr;
    for (int first = 0; first < pass.rows && pass.columns > 0; first += Canvas::kStripRows) {
      if (job_.context.ShouldStop()) Fail("");
      Canvas::Grid strip = pass;
      strip.y += first * pass.y_step;
      strip.rows = std::min(Canvas::kStripRows, pass.rows - first);
      for (int i = 0; i < strip.rows; ++i) {
        png_read_row(png_, in_place ? canvas.RowInPlace(first + i, samples_) : canvas.StripRow(i),
                     nullptr);
      }
      if (!in_place) canvas.Draw(strip, samples_);
    }
  }

  // A few kilobytes can inflate to megabytes, so this polls too.
  void Copy(uint8_t* to, size_t count) {
    if (count > unread_.size()) Fail("it is truncated");
    if (job_.context.ShouldStop()) Fail("");
    std::copy_n(unread_.begin(), count, to);
    unread_ = unread_.subspan(count);
  }

  [[noreturn]] void Fail(const char* fault) {
    fault_ = fault;
    std::longjmp(failed_, 1);
  }

  const Decoding& job_;
  std::span<const uint8_t> unread_ = job_.file;
  png_structp png_ = nullptr;
  png_infop info_ = nullptr;
  int samples_ = 0;  // of a pixel, as the library gives it: 1 or 3
  std::jmp_buf failed_;
  std::string fault_;
};

}  // namespace

std::string DecodePng(const Decoding& decoding) { return PngReader(decoding).Read(); }

}  // namespace tensormill::cpu
