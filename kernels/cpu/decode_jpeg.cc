// JPEG through libjpeg-turbo, with the settings that Pillow uses. Where the library would warn of
// damage and go on with made-up pixels, this fails.
#include <algorithm>
#include <csetjmp>
#include <cstdio>
#include <cstring>
#include <functional>
#include <utility>

#include "kernels/cpu/decode.h"
// These need <cstdio> before them, and the second needs the first.
#include <jpeglib.h>
//
#include <jerror.h>

// The library leaves this type to its memory manager, whose methods for it are replaced here.
struct jvirt_barray_control {
  JBLOCKARRAY rows;
  JDIMENSION row_count;
  JDIMENSION row_blocks;
  JDIMENSION cleared_rows;
};

namespace tensormill::cpu {
namespace {

// Each scan is a pass over the whole picture, however few bytes it has. Encoders write about ten.
constexpr int kMaxScans = 100;

class JpegReader {
 public:
  explicit JpegReader(const Decoding& decoding) : job_(decoding) {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = [](j_common_ptr info) { Of(info).FailAsTheLibrarySays(); };
    errors_.emit_message = [](j_common_ptr info, int level) {
      if (level < 0 && !Of(info).IsHarmless()) Of(info).FailAsTheLibrarySays();
    };
    progress_.progress_monitor = [](j_common_ptr info) { Of(info).Poll(); };
    source_.init_source = source_.term_source = [](j_decompress_ptr /*info*/) {};
    source_.fill_input_buffer = [](j_decompress_ptr info) { return Of(info).Refill(); };
    source_.skip_input_data = [](j_decompress_ptr info, long count) { Of(info).Skip(count); };
    source_.resync_to_restart = jpeg_resync_to_restart;
  }
  JpegReader(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&info_); }

  std::string Read() {
    if (setjmp(failed_) == 0) Decode();
    return fault_;
  }

 private:
  static constexpr const char* kTruncated = "it is truncated";

  template <typename Info>
  static JpegReader& Of(Info* info) {
    return *static_cast<JpegReader*>(info->client_data);
  }

  void Decode() {
    jpeg_create_decompress(&info_);
    info_.src = &source_;
    info_.progress = &progress_;
    info_.mem->request_virt_barray = [](j_common_ptr info, int /*pool*/, boolean /*zeroed*/,
                                        JDIMENSION row_blocks, JDIMENSION rows,
                                        JDIMENSION /*rows_at_once*/) {
      return Of(info).NewArray(row_blocks, rows);
    };
    info_.mem->access_virt_barray = [](j_common_ptr info, jvirt_barray_ptr array, JDIMENSION first,
                                       JDIMENSION rows, boolean /*writable*/) {
      return Of(info).RowsOf(*array, first, rows);
    };
    jpeg_read_header(&info_, TRUE);
    if (std::cmp_not_equal(info_.image_height, job_.plan.header.height) ||
        std::cmp_not_equal(info_.image_width, job_.plan.header.width)) {
      Fail(kChangedFile);
    }
    // With one scan of Huffman codes, the library notices if any of them is missing.
    may_lack_end_ = !jpeg_has_multiple_scans(&info_) && !info_.arith_code;
    in_scans_ = true;
    info_.out_color_space = ChooseColors();
    jpeg_start_decompress(&info_);
    for (int c = 0; c < info_.num_components; ++c) {
      if (info_.comp_info[c].quant_table == nullptr) Fail("no scan has one of its colours");
    }
    SkipUnreadColumns();
    while (info_.output_scanline < info_.output_height) ReadStrip();
    jpeg_finish_decompress(&info_);
  }

  // Their codes are still read, so damage there is noticed.
  void SkipUnreadColumns() {
    // The library blends the colours of neighbouring pixels, but not across a cut.
    constexpr int kBlendedColumns = 8;
    if (job_.plan.unread_columns <= kBlendedColumns || jpeg_has_multiple_scans(&info_)) return;
    first_column_ = job_.plan.unread_columns - kBlendedColumns;
    JDIMENSION columns = info_.output_width - 2 * first_column_;
    jpeg_crop_scanline(&info_, &first_column_, &columns);
  }

  J_COLOR_SPACE ChooseColors() {
    if (info_.num_components == 4) return JCS_CMYK;
    if (info_.num_components == 1 && job_.plan.channels == 1) return JCS_GRAYSCALE;
    return job_.plan.blue_first ? JCS_EXT_BGR : JCS_EXT_RGB;
  }

  void ReadStrip() {
    const Canvas::Grid grid{
        .y = static_cast<int>(info_.output_scanline),
        .x = static_cast<int>(first_column_),
        .rows = std::min<int>(Canvas::kStripRows, info_.output_height - info_.output_scanline),
        .columns = static_cast<int>(info_.output_width)};
    const int samples = info_.output_components;
    const bool in_place = job_.canvas.RowInPlace(grid.y, samples) != nullptr;
    JSAMPROW rows[Canvas::kStripRows];
    for (int i = 0; i < grid.rows; ++i) {
      rows[i] = in_place ? job_.canvas.RowInPlace(grid.y + i, samples) + int64_t{grid.x} * samples
                         : job_.canvas.StripRow(i);
    }
    for (int done = 0; done < grid.rows;) {
      done += static_cast<int>(jpeg_read_scanlines(&info_, rows + done, grid.rows - done));
    }
    for (int i = 0; samples == 4 && i < grid.rows; ++i) InksToColors(rows[i], grid.columns);
    if (!in_place) job_.canvas.Draw(grid, std::min(samples, 3));
  }

  // In place. Adobe's programs store each ink inverted, as the light that it lets through.
  void InksToColors(uint8_t* row, int pixels) const {
    const bool blue_first = job_.plan.blue_first;
    const uint8_t* inks = row;
    for (int x = 0; x < pixels; ++x, inks += 4, row += 3) {
      uint8_t colors[3];
      for (int c = 0; c < 3; ++c) {
        colors[blue_first ? 2 - c : c] = static_cast<uint8_t>((inks[c] * inks[3] + 127) / 255);
      }
      std::memcpy(row, colors, 3);
    }
  }

  jvirt_barray_ptr NewArray(JDIMENSION row_blocks, JDIMENSION rows) {
    const auto row_bytes = static_cast<int64_t>(row_blocks * sizeof(JBLOCK));
    const auto index_bytes = static_cast<int64_t>(rows * sizeof(JBLOCKROW));
    // Blocks are taken from the front and their index from the back, which keeps blocks aligned.
    char* blocks = job_.coefficients + block_bytes_;
    block_bytes_ += rows * row_bytes;
    index_begin_ -= index_bytes;
    if (block_bytes_ > index_begin_ || array_count_ == std::ssize(arrays_)) Fail(kChangedFile);
    auto* index = reinterpret_cast<JBLOCKARRAY>(job_.coefficients + index_begin_);
    for (JDIMENSION i = 0; i < rows; ++i) {
      index[i] = reinterpret_cast<JBLOCKROW>(blocks + i * row_bytes);
    }
    return &(arrays_[array_count_++] = {index, rows, row_blocks, 0});
  }

  JBLOCKARRAY RowsOf(jvirt_barray_control& array, JDIMENSION first, JDIMENSION rows) {
    if (int64_t{first} + rows > array.row_count) Fail("a scan lies outside the picture");
    for (; array.cleared_rows < first + rows; ++array.cleared_rows) {
      std::memset(array.rows[array.cleared_rows], 0, array.row_blocks * sizeof(JBLOCK));
    }
    return array.rows + first;
  }

  boolean Refill() {
    Poll();
    int64_t count = std::min(std::ssize(piece_), std::ssize(job_.file) - position_);
    if (count > 0) {
      std::memcpy(piece_, &job_.file[position_], count);
      position_ += count;
    } else {
      if (std::exchange(ran_out_, true) || !may_lack_end_) Fail(kTruncated);
      piece_[0] = 0xFF;
      piece_[1] = JPEG_EOI;
      count = 2;
    }
    source_.next_input_byte = piece_;
    source_.bytes_in_buffer = count;
    return TRUE;
  }

  void Skip(int64_t count) {
    const int64_t buffered = std::clamp<int64_t>(count, 0, source_.bytes_in_buffer);
    source_.next_input_byte += buffered;
    source_.bytes_in_buffer -= buffered;
    position_ = std::min(position_ + std::max<int64_t>(count - buffered, 0), std::ssize(job_.file));
  }

  void Poll() {
    if (job_.context.ShouldStop()) Fail("");
    if (info_.input_scan_number > kMaxScans) Fail("it has over 100 scans");
  }

  // Of the warning at hand.
  bool IsHarmless() const {
    switch (errors_.msg_code) {
      case JWRN_ADOBE_XFORM:
      case JWRN_JFIF_MAJOR:
      case JWRN_NOT_SEQUENTIAL:
        return true;
      case JWRN_EXTRANEOUS_DATA:
        return !in_scans_ || WasPadding(static_cast<uint32_t>(errors_.msg_parm.i[0]));
      default:
        return false;
    }
  }

  // Of the bytes that were just skipped. Cameras leave a few after a scan, or pad it with one
  // value. Anything more is codes that the decoder has lost its place in.
  bool WasPadding(int64_t count) const {
    constexpr int64_t kFewBytes = 32;
    const int64_t end = position_ - (ran_out_ ? 0 : static_cast<int64_t>(source_.bytes_in_buffer));
    if (count <= kFewBytes || count > end) return count <= kFewBytes;
    const auto skipped = job_.file.subspan(end - count + kFewBytes, count - kFewBytes);
    return std::ranges::adjacent_find(skipped, std::not_equal_to()) == skipped.end();
  }

  [[noreturn]] void FailAsTheLibrarySays() {
    char message[JMSG_LENGTH_MAX];
    errors_.format_message(reinterpret_cast<j_common_ptr>(&info_), message);
    Fail(ran_out_ ? kTruncated : message);
  }

  [[noreturn]] void Fail(const char* fault) {
    fault_ = fault;
    std::longjmp(failed_, 1);
  }

  const Decoding& job_;
  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  jpeg_source_mgr source_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf failed_;
  std::string fault_;

  jvirt_barray_control arrays_[4]{};
  int array_count_ = 0;
  int64_t block_bytes_ = 0;
  int64_t index_begin_ = job_.plan.header.coefficient_bytes;

  JDIMENSION first_column_ = 0;
  int64_t position_ = 0;  // in the file, of what follows `piece_`
  bool in_scans_ = false;
  bool may_lack_end_ = false;
  bool ran_out_ = false;
  JOCTET piece_[64 << 10];
};

}  // namespace

std::string DecodeJpeg(const Decoding& decoding) { return JpegReader(decoding).Read(); }

}  // namespace tensormill::cpu
