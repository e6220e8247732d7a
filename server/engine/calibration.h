// Measures a device's Rates by running one typical job of each kind at growing sizes.
#pragma once

#include <stop_token>

#include "absl/status/statusor.h"
#include "kernels/core/backend.h"
#include "server/engine/rates.h"
#include "server/memory/buffer_pool.h"

namespace tensormill {

// `gpu` is `backend` if that is a GPU, else null. Takes a second or so, and at most a quarter of
// the pool. Fails if the device does, or with CANCELLED once a stop is asked for.
absl::StatusOr<Rates> Calibrate(Backend& backend, GpuDevice* gpu, BufferPool& pool,
                                const std::stop_token& stop);

}  // namespace tensormill
