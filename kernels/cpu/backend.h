// The CPU back end: oneDNN and Highway on one thread pool.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kernels/core/backend.h"

namespace tensormill::cpu {

struct Options {
  // Threads that one job may use, its caller's included.
  int threads = 1;
};

std::unique_ptr<Backend> MakeBackend(const Options& options);

// The instruction sets that this CPU has and this build can use, best first, such as "AVX2".
std::vector<std::string> SimdTargets();

// Makes the whole process use one of SimdTargets(). No job may be running.
absl::Status UseSimdTarget(const std::string& target);

}  // namespace tensormill::cpu
