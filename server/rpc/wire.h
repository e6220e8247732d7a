// Moves tensors' bytes between gRPC's slices and pooled memory, past protobuf's strings. All else
// in a message is left to the generated code.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "google/protobuf/message_lite.h"
#include "grpcpp/support/byte_buffer.h"
#include "server/engine/request.h"

namespace tensormill::rpc {

// The contents of a message's large `bytes` fields.
class Payloads {
 public:
  // Parses `wire` into `message`, and frees it. `path` is the field numbers that lead to a `bytes`
  // field, such as {inputs, raw}. That field's contents are copied once, into `pool`, and in
  // `message` each is replaced by a token. If the pool has no room for them, `message` is parsed
  // all the same, so that the refusal can echo its id.
  absl::Status Parse(grpc::ByteBuffer& wire, std::span<const int> path, BufferPool& pool,
                     google::protobuf::MessageLite& message);

  // After a Parse that succeeded.
  const InlineData& Redeem(const std::string& token) const;

 private:
  std::vector<InlineData> blocks_;
  Block charge_;  // never touched: it stands for what the parsed message takes from the heap
};

// Builds a message from parts. Protobuf merges what is appended, in any order.
class WireWriter {
 public:
  void AppendFields(const google::protobuf::MessageLite& message);
  // The message refers to a large block, and gives it back to its pool once it has been sent.
  void AppendBytesField(int number, Block block, std::optional<int64_t> used_bytes = {});
  void AppendMessageField(int number, WireWriter message);

  grpc::ByteBuffer Finish() &&;

 private:
  void AppendHeader(int number, int64_t length);
  void AppendSlice(grpc::Slice slice);

  std::vector<grpc::Slice> slices_;
  int64_t slice_bytes_ = 0;
  std::string tail_;  // comes after the slices
};

}  // namespace tensormill::rpc
