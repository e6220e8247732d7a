#include "bench/kernels/floors.h"

#include <atomic>
#include <cstring>

#include "kernels/cpu/context.h"

namespace tensormill::bench {

void Copy(cpu::Pool& pool, char* to, const char* from, int64_t bytes) {
  pool.Run(pool.threads(), [&](int64_t part) {
    const int64_t begin = cpu::PartBegin(bytes, pool.threads(), part);
    std::memcpy(to + begin, from + begin, cpu::PartBegin(bytes, pool.threads(), part + 1) - begin);
    return true;
  });
}

uint64_t Read(cpu::Pool& pool, const uint64_t* words, int64_t count) {
  std::atomic<uint64_t> total = 0;
  pool.Run(pool.threads(), [&](int64_t part) {
    const int64_t end = cpu::PartBegin(count, pool.threads(), part + 1);
    uint64_t sum = 0;
    for (int64_t i = cpu::PartBegin(count, pool.threads(), part); i < end; ++i) sum += words[i];
    total += sum;
    return true;
  });
  return total;
}

}  // namespace tensormill::bench
