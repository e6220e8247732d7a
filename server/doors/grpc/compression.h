// Compressed messages. gRPC 1.51 would inflate one whole before it checks the size, so it is told
// to pass them on as they came.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "grpcpp/support/byte_buffer.h"
#include "server/memory/buffer_pool.h"

namespace tensormill::grpc_door {

bool IsCompressed(const grpc::ByteBuffer& message);

// Replaces a compressed message with its contents, in memory of the pool's. A failure leaves it
// with no bytes.
absl::Status Inflate(grpc::ByteBuffer& message, int64_t max_bytes, BufferPool& pool);

}  // namespace tensormill::grpc_door
