// Compressed messages, for every door.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "google/protobuf/io/zero_copy_stream.h"
#include "server/memory/buffer_pool.h"

namespace tensormill::service {

// Bytes that are added at the end, in memory that the pool counts.
class GrowingBlock {
 public:
  GrowingBlock(BufferPool& pool, int64_t max_bytes) : pool_(&pool), max_bytes_(max_bytes) {}

  // RESOURCE_EXHAUSTED past `max_bytes`, or if the pool has no room.
  absl::Status Append(std::string_view bytes);
  // Makes room for `bytes` more at once, and fails likewise.
  absl::Status Reserve(int64_t bytes);

  std::string_view view() const { return block_.view().substr(0, size_); }
  // The block may be longer than the bytes.
  Block Release() && { return std::move(block_); }

 private:
  BufferPool* pool_;
  int64_t max_bytes_;
  Block block_;
  int64_t size_ = 0;
};

absl::Status PastMessageLimit(std::string_view how_many_bytes, int64_t max_message_bytes);

// Reads gzip or zlib's format, and stops as soon as the result passes `max_bytes`. All the
// buffers that `compressed` gives must last as long as it does.
absl::StatusOr<GrowingBlock> Inflate(google::protobuf::io::ZeroCopyInputStream& compressed,
                                     int64_t max_bytes, BufferPool& pool);

}  // namespace tensormill::service
