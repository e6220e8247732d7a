// Memory with a descriptor and no name, which is the only kind that a server can be handed.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"

namespace tensormill::client::internal {

// Its receiver closes and unmaps it.
struct Memfd {
  int descriptor;
  std::byte* data;
};

// Zeros, sealed as docs/direct.md asks. Every page is allocated now, so a lack of memory is an
// error here and never a SIGBUS later.
absl::StatusOr<Memfd> MapMemfd(int64_t bytes);

// Whether the host and the container can give `bytes` and keep 1 GiB free, or a quarter if that is
// less. Only a caller's own wish for a shared array may take more.
bool HasSpareRoom(int64_t bytes);

}  // namespace tensormill::client::internal
