// The calls of one run, and their tensors on the way into and out of a worker's buffer.
//
// Copying them joins and parts the calls. It also leaves each call its inputs for another try, and
// keeps a worker out of all other memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "network_worker.pb.h"
#include "server/engine/network.h"

namespace tensormill::networks {

struct WaitingCall {
  NetworkCall call;
  Network::Done done;  // null once it has been answered
  Clock::time_point arrival = Clock::now();
  // What earlier tries have led to.
  bool runs_alone = false;
  bool avoids_gpu = false;
  bool outlived_worker = false;

  // The size of the first axis, if all inputs share it and the call may join others; or else 0.
  int64_t rows() const;
  bool CanJoin(const WaitingCall& other) const;
};

using Batch = std::vector<WaitingCall>;

// Refuses what no tensor is.
absl::StatusOr<TensorType> TypeOf(const wire::Tensor& tensor);

absl::StatusOr<wire::Run> WriteInputs(const Batch& batch, std::span<std::byte> buffer);

// Checks the outputs against the buffer, and gives the offset at which they end.
absl::StatusOr<int64_t> CheckOutputs(const wire::Reply& reply, size_t count,
                                     std::span<const std::byte> buffer);
// Whether each output has a row for each row of the inputs.
bool CanSplit(const Batch& batch, const wire::Reply& reply);
// The part of the outputs that belongs to one call.
absl::StatusOr<std::vector<HostTensor>> ReadOutputs(const Batch& batch, size_t call,
                                                    const wire::Reply& reply,
                                                    std::span<const std::byte> buffer,
                                                    BufferPool& pool);

}  // namespace tensormill::networks
