// Walks a file's segments or chunks, and reads only its size and orientation. The libraries check
// the rest when they decode it.
#include "kernels/ops/decode/header.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "kernels/core/status_macros.h"

namespace tensormill {
namespace {

using std::string_view_literals::operator""sv;

// Of segments, stray bytes or chunks. The largest PNG has a tenth as many in chunks of 8 KiB.
constexpr int kMaxFileParts = 1 << 20;

// Bytes that read as zeros past their end.
class FileBytes {
 public:
  explicit FileBytes(std::span<const std::byte> bytes) : bytes_(bytes) {}

  int64_t size() const { return std::ssize(bytes_); }
  // Volatile, so that a value that was checked is not read again.
  uint8_t operator[](int64_t at) const {
    return at < size() ? *reinterpret_cast<const volatile uint8_t*>(&bytes_[at]) : 0;
  }
  int64_t Number(int64_t at, int count, bool little_endian = false) const {
    int64_t number = 0;
    for (int i = 0; i < count; ++i) {
      number = number << 8 | (*this)[at + (little_endian ? count - 1 - i : i)];
    }
    return number;
  }
  bool Has(int64_t at, std::string_view text) const {
    if (at + std::ssize(text) > size()) return false;
    return std::ranges::all_of(text, [&](char c) { return (*this)[at++] == (c & 0xFF); });
  }
  FileBytes Part(int64_t at, int64_t count) const {
    at = std::min(at, size());
    return FileBytes(bytes_.subspan(at, std::clamp<int64_t>(count, 0, size() - at)));
  }

 private:
  std::span<const std::byte> bytes_;
};

constexpr std::string_view kExifPrefix = "Exif\0\0"sv;

// The tag is in the first directory of a TIFF file.
uint8_t ExifOrientation(FileBytes exif) {
  constexpr int kOrientationTag = 0x112;
  constexpr int kShort = 3;
  constexpr int kLong = 4;
  constexpr int kEntryBytes = 12;
  if (exif.Has(0, kExifPrefix)) exif = exif.Part(std::ssize(kExifPrefix), exif.size());
  const bool little = exif.Has(0, "II");
  if (!little && !exif.Has(0, "MM")) return 1;
  const int64_t directory = exif.Number(4, 4, little);
  const int64_t end =
      std::min(directory + 2 + kEntryBytes * exif.Number(directory, 2, little), exif.size());
  for (int64_t entry = directory + 2; entry + kEntryBytes <= end; entry += kEntryBytes) {
    const int64_t type = exif.Number(entry + 2, 2, little);
    if (exif.Number(entry, 2, little) != kOrientationTag || (type != kShort && type != kLong)) {
      continue;
    }
    const int64_t value = exif.Number(entry + 8, type == kShort ? 2 : 4, little);
    return value >= 1 && value <= 8 ? static_cast<uint8_t>(value) : 1;
  }
  return 1;
}

absl::StatusOr<PictureHeader> SizedHeader(PictureHeader::Format format, int64_t height,
                                          int64_t width) {
  if (std::min(height, width) < 1 || std::max(height, width) > PictureHeader::kMaxSide ||
      height * width > PictureHeader::kMaxPixels) {
    return Invalid("the picture is ", width, " wide and ", height,
                   " high, expected sides from 1 to ", PictureHeader::kMaxSide, " and at most ",
                   PictureHeader::kMaxPixels, " pixels");
  }
  return PictureHeader{format, 1, static_cast<int32_t>(height), static_cast<int32_t>(width), 0};
}

// Each component is kept in whole units of the frame, as blocks of 64 coefficients of two bytes,
// with a pointer for each row of them.
int64_t CoefficientBytes(FileBytes frame, const PictureHeader& header) {
  constexpr int kMaxComponents = 4;
  int64_t widest = 1;
  int64_t tallest = 1;
  int64_t unit_blocks = 0;
  int64_t unit_rows = 0;
  for (int c = 0; c < std::min<int>(frame[5], kMaxComponents); ++c) {
    const int64_t sampling = frame[7 + 3 * c];
    widest = std::max(widest, sampling >> 4);
    tallest = std::max(tallest, sampling & 15);
    unit_blocks += (sampling >> 4) * (sampling & 15);
    unit_rows += sampling & 15;
  }
  const int64_t across = (header.width - 1) / (8 * widest) + 1;
  const int64_t down = (header.height - 1) / (8 * tallest) + 1;
  return down * (across * unit_blocks * 128 + unit_rows * 8);
}

absl::StatusOr<PictureHeader> ReadJpegFrame(int marker, FileBytes frame, FileBytes first_scan) {
  const int process = marker & 7;  // the next bit chooses arithmetic coding
  if (process > 2) {
    return Invalid("the JPEG is lossless or hierarchical, expected a baseline or progressive one");
  }
  if (const int bits = frame[0]; bits != 8) {
    return Invalid("the JPEG has ", bits, " bits a sample, expected 8");
  }
  TM_ASSIGN_OR_RETURN(PictureHeader header, SizedHeader(PictureHeader::Format::kJpeg,
                                                        frame.Number(1, 2), frame.Number(3, 2)));
  if (process == 2 || first_scan[0] < frame[5]) {
    header.coefficient_bytes = CoefficientBytes(frame, header);
  }
  return header;
}

absl::StatusOr<PictureHeader> ReadJpegHeader(FileBytes file) {
  constexpr int kStartOfScan = 0xDA;
  constexpr int kExifMarker = 0xE1;
  std::optional<FileBytes> frame;
  std::optional<uint8_t> orientation;
  int frame_marker = 0;
  int64_t at = 2;
  for (int part = 0; at + 4 < file.size(); ++part) {
    if (part == kMaxFileParts) {
      return Invalid("the JPEG is damaged: no scan is among its first ", part, " parts");
    }
    const int marker = file[at + 1];
    const bool stands_alone = marker <= 1 || marker == 0xFF || (marker >= 0xD0 && marker <= 0xD9);
    if (file[at] != 0xFF || stands_alone) {
      ++at;
      continue;
    }
    const int64_t length = file.Number(at + 2, 2);
    const FileBytes segment = file.Part(at + 4, length - 2);
    at += 2 + length;
    if (marker == kExifMarker && !orientation && segment.Has(0, kExifPrefix)) {
      orientation = ExifOrientation(segment);
    }
    // The three exceptions are tables and a reserved marker.
    if (marker >> 4 == 0xC && marker != 0xC4 && marker != 0xC8 && marker != 0xCC) {
      frame = segment;
      frame_marker = marker;
    }
    if (marker != kStartOfScan) continue;
    if (!frame) return Invalid("the JPEG is damaged: a scan comes before the picture's size");
    TM_ASSIGN_OR_RETURN(PictureHeader header, ReadJpegFrame(frame_marker, *frame, segment));
    header.orientation = orientation.value_or(1);
    return header;
  }
  return Invalid("the JPEG is truncated: its ", file.size(), " bytes end before its pixels");
}

// The EXIF chunk may come after the pixels.
absl::StatusOr<PictureHeader> ReadPngHeader(FileBytes file) {
  constexpr int kChunkFrameBytes = 12;
  if (file.size() < 33) {
    return Invalid("the PNG is truncated: its ", file.size(), " bytes end before its pixels");
  }
  if (!file.Has(12, "IHDR")) return Invalid("the PNG is damaged: its first chunk is not IHDR");
  TM_ASSIGN_OR_RETURN(PictureHeader header, SizedHeader(PictureHeader::Format::kPng,
                                                        file.Number(20, 4), file.Number(16, 4)));
  int64_t at = 8;
  for (int part = 0; at < file.size() && !file.Has(at + 4, "IEND"); ++part) {
    if (part == kMaxFileParts) return Invalid("the PNG has over ", part, " chunks, expected fewer");
    const int64_t length = file.Number(at, 4);
    if (file.Has(at + 4, "eXIf")) {
      header.orientation = ExifOrientation(file.Part(at + 8, length));
      break;
    }
    at += kChunkFrameBytes + length;
  }
  return header;
}

// What a caller may have sent by mistake.
const char* OtherFormat(FileBytes file) {
  if (file.Has(0, "RIFF") && file.Has(8, "WEBP")) return "WebP";
  if (file.Has(4, "ftypavi")) return "AVIF";
  if (file.Has(4, "ftyphei") || file.Has(4, "ftypmif1")) return "HEIC";
  if (file.Has(4, "ftyp")) return "a video";
  if (file.Has(0, "GIF8")) return "GIF";
  if (file.Has(0, "BM")) return "BMP";
  if (file.Has(0, "II*\0"sv) || file.Has(0, "MM\0*"sv)) return "TIFF";
  return file.size() == 0 ? "empty" : nullptr;
}

}  // namespace

absl::StatusOr<PictureHeader> ReadPictureHeader(std::span<const std::byte> file) {
  const FileBytes bytes(file);
  if (bytes.Has(0, "\xFF\xD8")) return ReadJpegHeader(bytes);
  if (bytes.Has(0, "\x89PNG\r\n\x1A\n")) return ReadPngHeader(bytes);
  if (const char* other = OtherFormat(bytes)) {
    return Invalid("the file is ", other, ", expected a JPEG or PNG");
  }
  std::string start;
  for (int i = 0; i < 4 && i < bytes.size(); ++i) {
    absl::StrAppend(&start, " ", absl::Hex(bytes[i], absl::kZeroPad2));
  }
  return Invalid("the file starts with the bytes", start, ", expected a JPEG or PNG");
}

}  // namespace tensormill
