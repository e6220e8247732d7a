// The settings and the bounds of the Frigate door.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "server/engine/deadline.h"

namespace tensormill::frigate {

struct Options {
  // These are the server's flags.
  std::string endpoint;  // empty if the door is shut
  std::vector<std::string> peers;
  int64_t max_upload_bytes = 256 << 20;
  int max_uploads = 4;           // with 0, a detector's file must be one of those in --models
  std::filesystem::path module;  // see socket.h

  int64_t max_crop_bytes = 32 << 20;
  size_t max_connections = 64;
  // Frigate gives up for good on a handshake of 30 s, so a load that takes this long goes on after
  // the reply.
  Clock::duration longest_handshake = std::chrono::seconds(20);
  // A detector whose model was refused gets zeros for this long, and is then made to try again.
  Clock::duration retry = std::chrono::seconds(10);
  // An upload that no detector uses stays loaded for this long.
  Clock::duration keep_unused = std::chrono::seconds(60);
  // A server that stops waits this long for an upload that it has asked for.
  Clock::duration last_upload = std::chrono::seconds(2);
};

}  // namespace tensormill::frigate
