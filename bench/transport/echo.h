// The floor of any call: bytes sent to another process over a Unix socket, and straight back.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "bench/transport/race.h"

namespace tensormill::bench {

// Serves one caller at a time, on a thread that lasts as long as the process.
absl::Status StartEcho(const std::string& path);
// One round trip of 64 bytes, with a blocking send and recv on each side.
absl::StatusOr<Rival> EchoFrom(const std::string& path);

}  // namespace tensormill::bench
