#include "server/listeners.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <set>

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

absl::Status CannotListen(const std::string& address, const std::string& cause,
                          const char* flag = "--listen") {
  return absl::UnavailableError(
      absl::StrCat("cannot listen on ", address, ": ", cause, "; ", flag, " sets another address"));
}

std::string SocketPath(const std::string& address) {
  absl::string_view bare = absl::StripPrefix(address, "unix:");
  if (absl::StartsWith(bare, "///")) bare.remove_prefix(2);
  return std::string(bare);
}

File NewSocket(int family) {
  return File(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

absl::StatusOr<Listener> OpenUnix(const std::string& address) {
  const std::string path = SocketPath(address);
  sockaddr_un socket_address{.sun_family = AF_UNIX};
  if (path.empty() || path.size() >= sizeof(socket_address.sun_path)) {
    return Invalid("--listen ", Quoted(address), ": the path has ", path.size(),
                   " bytes, expected 1 to ", sizeof(socket_address.sun_path) - 1);
  }
  path.copy(socket_address.sun_path, path.size());
  const auto* target = reinterpret_cast<const sockaddr*>(&socket_address);
  if (struct stat found{}; lstat(path.c_str(), &found) == 0) {
    if (!S_ISSOCK(found.st_mode))
      return CannotListen(address, "something other than a socket has that name");
    if (connect(NewSocket(AF_UNIX).descriptor(), target, sizeof(socket_address)) == 0 ||
        errno != ECONNREFUSED) {
      return CannotListen(address, "it is in use");
    }
    unlink(path.c_str());  // left behind by a server that was killed
  }
  Listener listener{address};
  const int descriptor = listener.sockets.emplace_back(NewSocket(AF_UNIX)).descriptor();
  if (bind(descriptor, target, sizeof(socket_address)) == 0) {
    listener.path.reset(new std::filesystem::path(path));
    if (chmod(path.c_str(), 0660) == 0 && listen(descriptor, SOMAXCONN) == 0) return listener;
  }
  const std::string cause = std::strerror(errno);
  return CannotListen(address,
                      std::filesystem::absolute(path).parent_path().string() + ": " + cause);
}

// sockaddr_in has its port in the same place.
in_port_t& PortOf(sockaddr* address) { return reinterpret_cast<sockaddr_in6*>(address)->sin6_port; }

bool IsLoopback(const sockaddr* address) {
  if (address->sa_family == AF_INET6) {
    return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr);
  }
  return ntohl(reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr) >> 24 ==
         IN_LOOPBACKNET;
}

// Accepted connections inherit these.
void SetTcpOptions(int descriptor) {
  const auto set = [descriptor](int level, int option, int value) {
    setsockopt(descriptor, level, option, &value, sizeof(value));
  };
  set(SOL_SOCKET, SO_REUSEADDR, 1);
  set(IPPROTO_IPV6, IPV6_V6ONLY, 0);
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  set(IPPROTO_TCP, TCP_USER_TIMEOUT, 20'000);  // in milliseconds, as gRPC's own listeners have it
}

std::string WithPort(const std::string& address, int port) {
  return absl::StrCat(address.substr(0, address.rfind(':') + 1), port);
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

}  // namespace

absl::StatusOr<Listener> OpenTcpListener(const std::string& address, const char* flag) {
  TM_RETURN_IF_ERROR(CheckHostAndPort(address, flag));
  const size_t colon = address.rfind(':');
  std::string host(absl::StripSuffix(absl::StripPrefix(address.substr(0, colon), "["), "]"));
  // As in gRPC, either wildcard means both families, where the machine has both.
  if (host == "0.0.0.0" || host == "::") host = NewSocket(AF_INET6).is_open() ? "::" : "0.0.0.0";
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), address.c_str() + colon + 1, &hints, &found)) {
    return CannotListen(address, gai_strerror(error), flag);
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> all(found, freeaddrinfo);
  Listener listener;
  in_port_t port = PortOf(found->ai_addr);
  std::set<std::string> seen;
  for (; found != nullptr; found = found->ai_next) {
    PortOf(found->ai_addr) = 0;
    if (!seen.emplace(reinterpret_cast<char*>(found->ai_addr), found->ai_addrlen).second) continue;
    PortOf(found->ai_addr) = port;
    File socket = NewSocket(found->ai_family);
    if (!socket.is_open()) continue;
    SetTcpOptions(socket.descriptor());
    if (bind(socket.descriptor(), found->ai_addr, found->ai_addrlen) != 0 ||
        listen(socket.descriptor(), SOMAXCONN) != 0 ||
        getsockname(socket.descriptor(), found->ai_addr, &found->ai_addrlen) != 0) {
      if (errno == EADDRNOTAVAIL) continue;  // as ::1 is for localhost, on a machine without IPv6
      return CannotListen(address, errno == EADDRINUSE ? "it is in use" : std::strerror(errno),
                          flag);
    }
    port = PortOf(found->ai_addr);
    listener.is_loopback &= IsLoopback(found->ai_addr);
    listener.sockets.push_back(std::move(socket));
  }
  if (listener.sockets.empty()) return CannotListen(address, "it is not this machine's", flag);
  listener.address = WithPort(address, ntohs(port));
  return listener;
}

void Listener::Unlink::operator()(const std::filesystem::path* path) const {
  unlink(path->c_str());
  delete path;
}

std::string CanonicalAddress(const std::string& address) {
  if (!address.starts_with("unix:")) return address;
  return "unix:" + std::filesystem::absolute(SocketPath(address)).lexically_normal().string();
}

absl::StatusOr<std::vector<Listener>> OpenListeners(std::vector<std::string> addresses) {
  if (addresses.empty()) {
    addresses = {"127.0.0.1:50051"};
    TM_ASSIGN_OR_RETURN(addresses.emplace_back(), DefaultSocket());
  }
  std::vector<Listener> listeners;
  for (const std::string& address : addresses) {
    TM_ASSIGN_OR_RETURN(listeners.emplace_back(), address.starts_with("unix:")
                                                      ? OpenUnix(address)
                                                      : OpenTcpListener(address, "--listen"));
  }
  return listeners;
}

}  // namespace tensormill
