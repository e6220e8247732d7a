#include "server/memory/peer.h"

#include <sys/socket.h>

#include <cerrno>
#include <utility>

namespace tensormill {

Peer ReadPeer(int socket) {
  const auto read = [socket](int option, void* value, socklen_t& bytes) {
    return getsockopt(socket, SOL_SOCKET, option, value, &bytes) == 0;
  };
  int domain = AF_UNSPEC;
  socklen_t bytes = sizeof(domain);
  if (!read(SO_DOMAIN, &domain, bytes) || domain != AF_UNIX) return {};
  ucred credentials{};
  bytes = sizeof(credentials);
  if (!read(SO_PEERCRED, &credentials, bytes)) return {};

  User user{credentials.uid};
  user.groups.resize(user.groups.capacity() - 1);
  bytes = user.groups.size() * sizeof(gid_t);
  bool has_groups = read(SO_PEERGROUPS, user.groups.data(), bytes);
  if (!has_groups && errno == ERANGE) {
    user.groups.resize(bytes / sizeof(gid_t));
    has_groups = read(SO_PEERGROUPS, user.groups.data(), bytes);
  }
  user.groups.resize(has_groups ? bytes / sizeof(gid_t) : 0);
  user.groups.push_back(credentials.gid);
  return {std::move(user)};
}

}  // namespace tensormill
