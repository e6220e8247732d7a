// Runs a kernel's blocks on the calling thread.
#pragma once

#include <cstdint>
#include <functional>

namespace tensormill::gpu::emulated {

// Always call it from the same thread. `wave` is 32 or 64.
void RunBlocks(int64_t first_block, int blocks, int wave, const std::function<void(int64_t)>& body);

}  // namespace tensormill::gpu::emulated
