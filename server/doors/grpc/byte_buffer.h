// Between gRPC's buffers and the service's, without copying a tensor.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "grpcpp/support/byte_buffer.h"
#include "server/service/wire.h"

namespace tensormill::grpc_door {

// The buffer gives each block back to its pool once it has been sent.
inline grpc::ByteBuffer ToByteBuffer(service::WireWriter message) {
  std::vector<grpc::Slice> slices;
  slices.reserve(2 * message.pieces().size() + 1);
  for (service::WireWriter::Piece& piece : message.pieces()) {
    slices.emplace_back(piece.bytes);
    std::byte* const data = piece.block.data();
    slices.emplace_back(
        data, piece.block_bytes,
        [](void* sent) { std::default_delete<Block>()(static_cast<Block*>(sent)); },
        std::make_unique<Block>(std::move(piece.block)).release());
  }
  slices.emplace_back(message.tail());
  return {slices.data(), slices.size()};
}

}  // namespace tensormill::grpc_door
