#include "server/doors/grpc/compression.h"

#include <type_traits>
#include <utility>

#include "grpc/byte_buffer.h"
#include "grpcpp/support/proto_buffer_reader.h"
#include "kernels/core/status_macros.h"
#include "server/doors/grpc/byte_buffer.h"
#include "server/service/inflate.h"

namespace tensormill::grpc_door {

bool IsCompressed(const grpc::ByteBuffer& message) {
  // Only the C buffer tells, and the wrapper is nothing but a pointer to that.
  static_assert(std::is_standard_layout_v<grpc::ByteBuffer> &&
                sizeof(grpc::ByteBuffer) == sizeof(void*));
  const grpc_byte_buffer* buffer = *reinterpret_cast<grpc_byte_buffer* const*>(&message);
  return buffer != nullptr && buffer->data.raw.compression != GRPC_COMPRESS_NONE &&
         buffer->data.raw.slice_buffer.length > 0;
}

absl::Status Inflate(grpc::ByteBuffer& message, int64_t max_bytes, BufferPool& pool) {
  grpc::ByteBuffer compressed = ToByteBuffer({});
  compressed.Swap(&message);
  grpc::ProtoBufferReader reader(&compressed);
  TM_ASSIGN_OR_RETURN(service::GrowingBlock inflated, service::Inflate(reader, max_bytes, pool));
  const int64_t bytes = std::ssize(inflated.view());
  service::WireWriter contents;
  contents.AppendBlock(std::move(inflated).Release(), bytes);
  ToByteBuffer(std::move(contents)).Swap(&message);
  return absl::OkStatus();
}

}  // namespace tensormill::grpc_door
