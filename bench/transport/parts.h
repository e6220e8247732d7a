// The benchmark's parts. Each prints one section of Markdown.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"

namespace tensormill::bench {

struct Setup {
  std::string address;       // of the real server
  std::string idle_address;  // of the one that does nothing
  std::string echo_path;
  bool has_gpu = false;
  double time_scale = 1;
  int64_t max_bytes = int64_t{256} << 20;  // of an input in the GPU parts
};

absl::Status TinyPrepared(const Setup& setup);
absl::Status TinyOnStream(const Setup& setup);
absl::Status LargeInline(const Setup& setup);
// These two only say so if the server has no GPU.
absl::Status AutoPlacement(const Setup& setup);
absl::Status GpuRate(const Setup& setup);

}  // namespace tensormill::bench
