#include "server/doors/grpc/connection.h"

#include <sys/ioctl.h>
#include <sys/socket.h>

#include <cerrno>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace tensormill::grpc_door {

std::string Connection::NameOf(int descriptor) { return absl::StrCat("fd:", descriptor); }

Connection::Connection(const grpc::ServerContext& context) : name_(context.peer()) {
  absl::string_view number = name_;
  if (!absl::ConsumePrefix(&number, "fd:") || !absl::SimpleAtoi(number, &descriptor_))
    descriptor_ = -1;
}

Peer Connection::ReadPeer() const {
  const auto read = [this](int option, void* value, socklen_t& bytes) {
    return getsockopt(descriptor_, SOL_SOCKET, option, value, &bytes) == 0;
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

int64_t Connection::UnreadBytes() const {
  int bytes = 0;
  return ioctl(descriptor_, FIONREAD, &bytes) == 0 ? bytes : 0;
}

}  // namespace tensormill::grpc_door
