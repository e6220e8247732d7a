#include "server/service/inflate.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "kernels/core/status_macros.h"

namespace tensormill::service {
namespace {

absl::Status InflateInPieces(std::span<const std::string_view> compressed,
                             absl::FunctionRef<absl::Status(std::string_view)> take) {
  constexpr int kEitherFormat = MAX_WBITS + 32;
  z_stream stream{};
  if (inflateInit2(&stream, kEitherFormat) != Z_OK)
    return absl::ResourceExhaustedError("there is no memory to inflate the request");
  const absl::Cleanup end = [&] { inflateEnd(&stream); };
  std::array<char, 32 << 10> piece;
  int result = Z_OK;
  for (const std::string_view part : compressed) {
    stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(part.data()));
    stream.avail_in = part.size();
    while (stream.avail_in > 0 || (result == Z_OK && stream.avail_out == 0)) {
      if (result == Z_STREAM_END) inflateReset(&stream);  // gzip's members may follow each other
      stream.next_out = reinterpret_cast<Bytef*>(piece.data());
      stream.avail_out = piece.size();
      result = inflate(&stream, Z_NO_FLUSH);
      if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR) {
        return Invalid("the request cannot be inflated: ",
                       stream.msg != nullptr ? stream.msg : zError(result));
      }
      TM_RETURN_IF_ERROR(take({piece.data(), piece.size() - stream.avail_out}));
    }
  }
  if (result == Z_STREAM_END) return absl::OkStatus();
  return Invalid("the request cannot be inflated: it is cut short");
}

}  // namespace

absl::Status PastMessageLimit(std::string_view how_many_bytes, int64_t max_message_bytes) {
  return absl::ResourceExhaustedError(absl::StrCat("the request has ", std::string(how_many_bytes),
                                                   " bytes, and the server's --max-message is ",
                                                   max_message_bytes));
}

absl::Status GrowingBlock::Reserve(int64_t bytes) {
  if (bytes > max_bytes_ - size_)
    return PastMessageLimit(absl::StrCat("over ", max_bytes_), max_bytes_);
  if (size_ + bytes > block_.bytes()) {
    const int64_t doubled = std::clamp(2 * block_.bytes(), size_ + bytes, max_bytes_);
    TM_ASSIGN_OR_RETURN(Block larger, pool_->Take(doubled));
    if (size_ > 0) std::memcpy(larger.data(), block_.data(), size_);
    block_ = std::move(larger);
  }
  return absl::OkStatus();
}

absl::Status GrowingBlock::Append(std::string_view bytes) {
  TM_RETURN_IF_ERROR(Reserve(std::ssize(bytes)));
  std::ranges::copy(bytes, reinterpret_cast<char*>(block_.data()) + size_);
  size_ += std::ssize(bytes);
  return absl::OkStatus();
}

absl::StatusOr<GrowingBlock> Inflate(google::protobuf::io::ZeroCopyInputStream& compressed,
                                     int64_t max_bytes, BufferPool& pool) {
  std::vector<std::string_view> parts;
  const void* data = nullptr;
  for (int size = 0; compressed.Next(&data, &size);)
    parts.emplace_back(static_cast<const char*>(data), size);

  // What grows more than this is measured first, so that it takes no memory if it is refused.
  const int64_t trusted_bytes = (64 << 10) + 8 * compressed.ByteCount();
  GrowingBlock inflated(pool, max_bytes);
  int64_t bytes = 0;
  TM_RETURN_IF_ERROR(InflateInPieces(parts, [&](std::string_view piece) {
    bytes += std::ssize(piece);
    if (bytes > max_bytes) return PastMessageLimit(absl::StrCat("over ", max_bytes), max_bytes);
    return bytes <= trusted_bytes ? inflated.Append(piece) : absl::OkStatus();
  }));
  if (bytes <= trusted_bytes) return inflated;

  inflated = GrowingBlock(pool, max_bytes);
  TM_RETURN_IF_ERROR(inflated.Reserve(bytes));
  TM_RETURN_IF_ERROR(
      InflateInPieces(parts, [&](std::string_view piece) { return inflated.Append(piece); }));
  return inflated;
}

}  // namespace tensormill::service
