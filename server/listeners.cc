#include "server/listeners.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "server/memory/file.h"

namespace tensormill {
namespace {

absl::StatusOr<std::string> DefaultSocket() {
  const char* runtime = std::getenv("XDG_RUNTIME_DIR");
  if (runtime != nullptr && *runtime != '\0')
    return absl::StrCat("unix:", runtime, "/tensormill.sock");
  const std::string directory = absl::StrCat("/tmp/tensormill-", geteuid());
  mkdir(directory.c_str(), 0700);
  struct stat made {};
  if (lstat(directory.c_str(), &made) != 0 || !S_ISDIR(made.st_mode) || made.st_uid != geteuid()) {
    return Invalid(directory, " is not a directory of this user's; --listen sets another address");
  }
  return absl::StrCat("unix:", directory, "/tensormill.sock");
}

// gRPC unlinks a socket that is in its way, even one that another server is listening on.
absl::Status CheckSocketPath(const std::string& address) {
  absl::string_view bare = absl::StripPrefix(address, "unix:");
  if (absl::StartsWith(bare, "///")) bare.remove_prefix(2);
  const std::filesystem::path path{std::string(bare)};
  sockaddr_un socket_address{.sun_family = AF_UNIX};
  if (bare.empty() || bare.size() >= sizeof(socket_address.sun_path)) {
    return Invalid("--listen ", Quoted(address), ": the path has ", bare.size(),
                   " bytes, expected 1 to ", sizeof(socket_address.sun_path) - 1);
  }
  const std::string directory = path.has_parent_path() ? path.parent_path().string() : ".";
  if (access(directory.c_str(), W_OK | X_OK) != 0) {
    return Invalid("cannot listen on ", address, ": ", directory, ": ", std::strerror(errno));
  }
  struct stat found {};
  if (lstat(path.c_str(), &found) != 0) return absl::OkStatus();
  if (!S_ISSOCK(found.st_mode)) {
    return Invalid("cannot listen on ", address, ": something other than a socket has that name");
  }
  bare.copy(socket_address.sun_path, bare.size());
  const File probe(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const auto* target = reinterpret_cast<const sockaddr*>(&socket_address);
  if (connect(probe.descriptor(), target, sizeof(socket_address)) != 0 && errno == ECONNREFUSED) {
    return absl::OkStatus();  // left behind by a server that was killed
  }
  return absl::UnavailableError(absl::StrCat("cannot listen on ", address, ": it is in use"));
}

}  // namespace

bool Listener::is_loopback() const {
  return address.starts_with("127.") || address.starts_with("localhost:") ||
         address.starts_with("[::1]:");
}

std::string Listener::BoundAddress() const {
  return is_unix() ? address : absl::StrCat(address.substr(0, address.rfind(':') + 1), port);
}

absl::Status CheckHostAndPort(const std::string& address, const char* flag) {
  const size_t colon = address.rfind(':');
  const std::string host = address.substr(0, colon);
  uint32_t port = 0;
  if (colon != std::string::npos && absl::SimpleAtoi(address.substr(colon + 1), &port) &&
      port <= UINT16_MAX && !host.empty() &&
      (host.starts_with('[') || host.find_first_of(":/") == std::string::npos)) {
    return absl::OkStatus();
  }
  return Invalid(flag, " is ", Quoted(address), ", expected HOST:PORT, such as 127.0.0.1:50051");
}

absl::StatusOr<std::vector<Listener>> PrepareListeners(std::vector<std::string> addresses) {
  if (addresses.empty()) {
    addresses = {"127.0.0.1:50051"};
    TM_ASSIGN_OR_RETURN(addresses.emplace_back(), DefaultSocket());
  }
  std::vector<Listener> listeners;
  for (const std::string& address : addresses) {
    const bool is_unix = listeners.emplace_back(Listener{address}).is_unix();
    TM_RETURN_IF_ERROR(is_unix ? CheckSocketPath(address) : CheckHostAndPort(address, "--listen"));
  }
  return listeners;
}

}  // namespace tensormill
