// Moves tensors' bytes between a door's buffers and pooled memory, past protobuf's strings. All
// else in a message is left to the generated code.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "google/protobuf/io/zero_copy_stream.h"
#include "google/protobuf/message_lite.h"
#include "server/engine/request.h"

namespace tensormill::service {

// A message's bytes, wherever a door has them.
struct Wire {
  google::protobuf::io::ZeroCopyInputStream& stream;
  int bytes;
};

// The contents of a message's large `bytes` fields.
class Payloads {
 public:
  // Parses `wire` into `message`. `path` is the field numbers that lead to a `bytes`
  // field, such as {inputs, raw}. That field's contents are copied once, into `pool`, and in
  // `message` each is replaced by a token. If the pool cannot hold them, `message` is parsed
  // all the same, so that the refusal can echo its id.
  absl::Status Parse(Wire wire, std::span<const int> path, BufferPool& pool,
                     google::protobuf::MessageLite& message);

  bool malformed() const { return malformed_; }
  // After a Parse that succeeded.
  const InlineData& Get(const std::string& token) const;

 private:
  std::vector<InlineData> blocks_;
  bool malformed_ = false;
  Block charge_;  // never touched: it stands for what the parsed message takes from the heap
};

// Builds a message from parts. Protobuf merges what is appended, in any order.
class WireWriter {
 public:
  // Some copied bytes, and then the first `block_bytes` of a block.
  struct Piece {
    std::string bytes;
    Block block;
    int64_t block_bytes = 0;
  };

  void Reserve(size_t bytes) { tail_.reserve(bytes); }
  void AppendFields(const google::protobuf::MessageLite& message);
  // A large block is not copied.
  void AppendBytesField(int number, Block block, std::optional<int64_t> used_bytes = {});
  void AppendMessageField(int number, WireWriter message);
  // These two add bytes that are no field.
  void AppendBytes(std::string_view bytes) { tail_ += bytes; }
  void AppendBlock(Block block, int64_t bytes);

  int64_t size() const { return piece_bytes_ + std::ssize(tail_); }
  // The message is all the pieces, and then the tail. A door may move from them.
  std::vector<Piece>& pieces() { return pieces_; }
  const std::string& tail() const { return tail_; }

 private:
  void AppendHeader(int number, int64_t length);

  std::vector<Piece> pieces_;
  int64_t piece_bytes_ = 0;
  std::string tail_;
};

}  // namespace tensormill::service
