#include "server/service/wire.h"

#include <cstring>
#include <memory>
#include <utility>

#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "google/protobuf/wire_format_lite.h"
#include "kernels/core/status_macros.h"

namespace tensormill::service {
namespace {

using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

// A piece of its own costs more than copying this much.
constexpr int64_t kMaxCopiedBytes = 1024;
// Well past any valid request's, so that the engine's own limit is the one that callers meet.
constexpr int kMaxFields = 64 * kMaxTensors;
// A number of one byte becomes one of eight, beside the bytes that it was parsed from.
constexpr int64_t kParsedGrowth = 10;
constexpr int64_t kMaxUnchargedBytes = 64 << 10;

uint32_t LengthTag(int number) {
  return WireFormatLite::MakeTag(number, WireFormatLite::WIRETYPE_LENGTH_DELIMITED);
}

class PayloadExtractor {
 public:
  PayloadExtractor(CodedInputStream& in, BufferPool& pool, std::vector<InlineData>& blocks)
      : in_(in), pool_(pool), blocks_(blocks) {}

  // Copies fields up to the stream's limit into `skeleton`. False if they are malformed.
  bool Extract(std::span<const int> path, std::string& skeleton) {
    google::protobuf::io::StringOutputStream sink(&skeleton);
    CodedOutputStream out(&sink);
    while (in_.BytesUntilLimit() > 0) {
      uint64_t value = 0;
      if (!ReadShortVarint(value)) return false;
      const auto tag = static_cast<uint32_t>(value);
      const int number = WireFormatLite::GetTagFieldNumber(tag);
      if (tag != LengthTag(number)) {
        if (!WireFormatLite::SkipField(&in_, tag, &out)) return false;
        continue;
      }
      if (!ReadShortVarint(value) || std::cmp_greater(value, in_.BytesUntilLimit())) return false;
      if (++fields_ > kMaxFields) {
        status_ = Invalid("the request has too many parts, expected at most ", kMaxTensors,
                          " each of inputs, steps and outputs");
        return false;
      }
      const auto length = static_cast<int>(value);
      std::string field;
      if (!(number == path.front() ? Follow(path, length, field)
                                   : in_.ReadString(&field, length))) {
        return false;
      }
      WireFormatLite::WriteBytes(number, field, &out);
    }
    return true;
  }

  const absl::Status& status() const { return status_; }

 private:
  // The generated parser allows a tag or a length five bytes; CodedInputStream would take ten.
  bool ReadShortVarint(uint64_t& value) {
    const int start = in_.CurrentPosition();
    return in_.ReadVarint64(&value) && in_.CurrentPosition() - start <= 5;
  }

  bool Follow(std::span<const int> path, int length, std::string& field) {
    if (path.size() == 1) return Take(length, field);
    const CodedInputStream::Limit outer = in_.PushLimit(length);
    const bool well_formed = Extract(path.subspan(1), field);
    in_.PopLimit(outer);
    return well_formed;
  }

  bool Take(int length, std::string& token) {
    absl::StatusOr<Block> block = pool_.Take(length);
    status_.Update(block.status());
    if (!status_.ok()) return in_.Skip(length);
    const size_t index = blocks_.size();
    token.assign(reinterpret_cast<const char*>(&index), sizeof(index));
    blocks_.push_back(std::make_shared<Block>(*std::move(block)));
    return length == 0 || in_.ReadRaw(blocks_.back()->data(), length);
  }

  CodedInputStream& in_;
  BufferPool& pool_;
  std::vector<InlineData>& blocks_;
  int fields_ = 0;
  absl::Status status_;
};

}  // namespace

absl::Status Payloads::Parse(Wire wire, std::span<const int> path, BufferPool& pool,
                             google::protobuf::MessageLite& message) {
  std::string skeleton;
  absl::Status status;
  bool well_formed = true;
  if (wire.bytes > 0) {
    CodedInputStream in(&wire.stream);
    in.PushLimit(wire.bytes);
    PayloadExtractor extractor(in, pool, blocks_);
    well_formed = extractor.Extract(path, skeleton);
    status = extractor.status();
  }
  if (std::ssize(skeleton) > kMaxUnchargedBytes) {
    absl::StatusOr<Block> charge = pool.Take(kParsedGrowth * std::ssize(skeleton));
    if (!charge.ok())
      return At(charge.status(), "the message's lists of numbers; raw bytes take less");
    charge_ = *std::move(charge);
  }
  if (!well_formed || !message.ParseFromString(skeleton)) {
    malformed_ = true;
    message.Clear();
    status.Update(Invalid("the message is malformed, expected a ", message.GetTypeName()));
  }
  return status;
}

const InlineData& Payloads::Get(const std::string& token) const {
  size_t index = 0;
  std::memcpy(&index, token.data(), sizeof(index));
  return blocks_.at(index);
}

void WireWriter::AppendFields(const google::protobuf::MessageLite& message) {
  message.AppendToString(&tail_);
}

void WireWriter::AppendBytesField(int number, Block block, std::optional<int64_t> used_bytes) {
  const int64_t bytes = used_bytes.value_or(block.bytes());
  AppendHeader(number, bytes);
  AppendBlock(std::move(block), bytes);
}

void WireWriter::AppendMessageField(int number, WireWriter message) {
  AppendHeader(number, message.size());
  for (Piece& piece : message.pieces_) {
    tail_ += piece.bytes;
    AppendBlock(std::move(piece.block), piece.block_bytes);
  }
  tail_ += message.tail_;
}

void WireWriter::AppendHeader(int number, int64_t length) {
  uint8_t header[16];
  uint8_t* end = CodedOutputStream::WriteVarint32ToArray(LengthTag(number), header);
  end = CodedOutputStream::WriteVarint64ToArray(length, end);
  tail_.append(reinterpret_cast<const char*>(header), end - header);
}

void WireWriter::AppendBlock(Block block, int64_t bytes) {
  if (bytes > kMaxCopiedBytes) {
    piece_bytes_ = size() + bytes;
    pieces_.push_back({std::exchange(tail_, {}), std::move(block), bytes});
  } else if (bytes > 0) {
    tail_.append(reinterpret_cast<const char*>(block.data()), bytes);
  }
}

}  // namespace tensormill::service
