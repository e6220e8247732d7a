// The least that a kernel has to do with its memory. Each thread takes one part, in order.
#pragma once

#include <cstdint>

#include "kernels/cpu/pool.h"

namespace tensormill::bench {

void Copy(cpu::Pool& pool, char* to, const char* from, int64_t bytes);
// Gives the sum of the words.
uint64_t Read(cpu::Pool& pool, const uint64_t* words, int64_t count);

}  // namespace tensormill::bench
