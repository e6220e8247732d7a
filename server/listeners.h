// Opens the sockets that the server listens on.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/memory/file.h"

namespace tensormill {

struct Listener {
  struct Unlink {
    void operator()(const std::filesystem::path* path) const;
  };

  std::string address;        // with the port that was bound in place of a 0
  std::vector<File> sockets;  // one for each of a host name's addresses; none blocks
  std::unique_ptr<const std::filesystem::path, Unlink> path;  // of a Unix socket
  bool is_loopback = true;
  bool may_use_reserve = false;  // of descriptors; see Acceptor
  // Takes over a connection's descriptor, which does not block.
  std::function<void(int descriptor)> adopt;

  bool is_unix() const { return path != nullptr; }
};

// With no `addresses`, opens the defaults, and makes the default socket's directory.
absl::StatusOr<std::vector<Listener>> OpenListeners(std::vector<std::string> addresses);
// Of HOST:PORT. `flag` is what errors call it.
absl::StatusOr<Listener> OpenTcpListener(const std::string& address, const char* flag);

// One spelling for an address, which does not depend on the working directory.
std::string CanonicalAddress(const std::string& address);

}  // namespace tensormill
