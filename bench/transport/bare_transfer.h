// The GPU runtime's own transfer from pinned memory, which no request through a GPU can beat.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "bench/transport/race.h"

namespace tensormill::bench {

#ifdef TENSORMILL_HAS_RUNTIME
// Moves `bytes_up` to the first GPU and then at most as many back, and spins until that is done.
absl::StatusOr<Rival> BareTransfer(int64_t bytes_up, int64_t bytes_down);
#else
inline absl::StatusOr<Rival> BareTransfer(int64_t /*bytes_up*/, int64_t /*bytes_down*/) {
  return absl::UnimplementedError("the benchmark was built with no GPU runtime");
}
#endif

}  // namespace tensormill::bench
