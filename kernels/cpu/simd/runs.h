// Finds the runs of bytes that are not zero.
#pragma once

#include <cstdint>

namespace tensormill::cpu::simd {

// Writes where each run begins and ends, in turn, and returns the number of runs. `edges` needs
// room for `count + 1`. Each byte is read once.
int32_t FindRuns(const uint8_t* bytes, int32_t count, int32_t* edges);

}  // namespace tensormill::cpu::simd
