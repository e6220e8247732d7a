// Which instruction set the kernels in this folder run on. Each .cc file here is compiled once for
// every set, and picks one when it is called.
#pragma once

#include <string>
#include <vector>

namespace tensormill::cpu::simd {

// Those that this CPU has, best first.
std::vector<std::string> Targets();
std::string CurrentTarget();
// Returns false if it is not one of Targets().
bool UseTarget(const std::string& name);

std::string HighwayVersion();

// For the body of a spin loop.
void Pause();

}  // namespace tensormill::cpu::simd
