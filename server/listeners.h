// Checks the addresses to listen on, for the mistakes that gRPC would hide or explain badly.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace tensormill {

struct Listener {
  std::string address;
  int port = 0;  // for gRPC to fill in

  bool is_unix() const { return address.starts_with("unix:"); }
  bool is_loopback() const;
  // With the port that was bound in place of a 0.
  std::string BoundAddress() const;
};

// With no `addresses`, gives the defaults, and makes the default socket's directory.
absl::StatusOr<std::vector<Listener>> PrepareListeners(std::vector<std::string> addresses);

// Refuses what is not HOST:PORT. `flag` names it in the error.
absl::Status CheckHostAndPort(const std::string& address, const char* flag);

}  // namespace tensormill
