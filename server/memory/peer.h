// Who is calling, as far as the kernel can tell.
#pragma once

#include <sys/types.h>

#include <optional>

#include "absl/container/inlined_vector.h"

namespace tensormill {

struct User {
  uid_t uid;
  absl::InlinedVector<gid_t, 8> groups;  // the primary one too
};

struct Peer {
  std::optional<User> user;  // of a caller on a Unix socket; none on TCP
};

Peer ReadPeer(int socket);

}  // namespace tensormill
