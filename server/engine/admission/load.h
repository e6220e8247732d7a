// What the engine holds just now.
#pragma once

#include <cstdint>

namespace tensormill {

struct Load {
  int waiting_requests = 0;
  int64_t request_bytes = 0;  // of the pool, beside resident tensors
  int64_t request_limit_bytes = 0;
  int64_t memory_refusals = 0;  // ever, of blocks that would have fitted alone

  // Whether waiting requests hold so much memory that reading more could get them refused.
  bool crowded() const { return waiting_requests > 0 && request_bytes > request_limit_bytes / 2; }
};

}  // namespace tensormill
