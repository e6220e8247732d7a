#include "server/service/inflate.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "kernels/core/status_macros.h"

namespace tensormill::service {

absl::Status PastMessageLimit(std::string_view how_many_bytes, int64_t max_message_bytes) {
  return absl::ResourceExhaustedError(absl::StrCat("the request has ", std::string(how_many_bytes),
                                                   " bytes, and the server's --max-message is ",
                                                   max_message_bytes));
}

absl::StatusOr<char*> GrowingBlock::Reserve(int64_t bytes) {
  if (bytes > max_bytes_ - size_)
    return PastMessageLimit(absl::StrCat("over ", max_bytes_), max_bytes_);
  if (size_ + bytes > block_.bytes()) {
    const int64_t doubled = std::clamp(2 * block_.bytes(), size_ + bytes, max_bytes_);
    TM_ASSIGN_OR_RETURN(Block larger, pool_->Take(doubled));
    if (size_ > 0) std::memcpy(larger.data(), block_.data(), size_);
    block_ = std::move(larger);
  }
  return reinterpret_cast<char*>(block_.data()) + size_;
}

absl::Status GrowingBlock::Append(std::string_view bytes) {
  TM_ASSIGN_OR_RETURN(char* const end, Reserve(std::ssize(bytes)));
  std::ranges::copy(bytes, end);
  Commit(std::ssize(bytes));
  return absl::OkStatus();
}

absl::StatusOr<GrowingBlock> Inflate(google::protobuf::io::ZeroCopyInputStream& compressed,
                                     int64_t max_bytes, BufferPool& pool) {
  constexpr int kEitherFormat = MAX_WBITS + 32;
  z_stream stream{};
  if (inflateInit2(&stream, kEitherFormat) != Z_OK)
    return absl::ResourceExhaustedError("there is no memory to inflate the request");
  const absl::Cleanup end = [&] { inflateEnd(&stream); };
  GrowingBlock inflated(pool, max_bytes);
  std::array<char, 32 << 10> piece;
  int result = Z_OK;
  const void* data = nullptr;
  for (int size = 0; compressed.Next(&data, &size);) {
    stream.next_in = static_cast<Bytef*>(const_cast<void*>(data));
    stream.avail_in = size;
    while (stream.avail_in > 0 || (result == Z_OK && stream.avail_out == 0)) {
      if (result == Z_STREAM_END) inflateReset(&stream);  // gzip's members may follow each other
      stream.next_out = reinterpret_cast<Bytef*>(piece.data());
      stream.avail_out = piece.size();
      result = inflate(&stream, Z_NO_FLUSH);
      if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR) {
        return Invalid("the request cannot be inflated: ",
                       stream.msg != nullptr ? stream.msg : zError(result));
      }
      TM_RETURN_IF_ERROR(inflated.Append({piece.data(), piece.size() - stream.avail_out}));
    }
  }
  if (result == Z_STREAM_END) return inflated;
  return Invalid("the request cannot be inflated: it is cut short");
}

}  // namespace tensormill::service
