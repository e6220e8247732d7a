// The generated parser is the judge: the wire code must accept and read exactly what it does.
#include "server/service/wire.h"

#include <algorithm>
#include <cstring>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/escaping.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "google/protobuf/stubs/logging.h"
#include "gtest/gtest.h"
#include "server/doors/grpc/byte_buffer.h"
#include "tensormill/v1/service.pb.h"

namespace tensormill::service {
namespace {

constexpr int kPath[] = {v1::RunRequest::kInputsFieldNumber, v1::Tensor::kRawFieldNumber};

class WireTest : public testing::Test {
 protected:
  size_t Below(size_t bound) { return random_() % bound; }

  std::string RandomBytes() {
    std::string bytes(Below(size_t{1} << Below(13)), 0);
    std::ranges::generate(bytes, [this] { return static_cast<char>(random_()); });
    return bytes;
  }

  // Now and then with needless continuation bytes, which are valid.
  std::string Varint(uint64_t value) {
    std::string bytes;
    for (; value >= 128; value >>= 7) bytes += static_cast<char>(value | 128);
    if (bytes.size() < 3 && Below(8) == 0) return bytes + static_cast<char>(value | 128) + '\0';
    return bytes + static_cast<char>(value);
  }
  std::string Number(int field, uint64_t value) { return Varint(field << 3) + Varint(value); }
  std::string Bytes(int field, const std::string& bytes) {
    return Varint(field << 3 | 2) + Varint(bytes.size()) + bytes;
  }

  // Fields come in any order and any number of times, with unknown ones of every wire type.
  std::string RandomFields(bool top) {
    std::string wire;
    for (size_t count = Below(7); count > 0; --count) {
      switch (Below(10)) {
        case 0:
          wire += Bytes(1, "name");
          break;
        case 1:
          wire += top ? Bytes(3, Bytes(3, Number(1, 1))) : Bytes(3, Varint(Below(999)));
          break;
        case 2:
          wire += top ? Number(8, random_()) : Bytes(6, Number(2, 7));
          break;
        case 3:
          wire += Number(2 + 2 * static_cast<int>(Below(2)), Below(14));
          break;
        case 4:
          wire += Varint(99 << 3 | 5) + "1234" + Varint(99 << 3 | 1) + "12345678";
          break;
        case 5:
          wire += Varint(50 << 3 | 3) + Bytes(top ? 2 : 4, "in a group") + Varint(50 << 3 | 4);
          break;
        default:
          wire += top ? Bytes(2, RandomFields(false)) : Bytes(4, RandomBytes());
      }
    }
    return wire;
  }

  // In pieces of a random size.
  absl::Status Parse(const std::string& wire, Payloads& payloads, v1::RunRequest& message) {
    const auto bytes = static_cast<int>(wire.size());
    const auto piece_bytes = static_cast<int>(1 + Below(size_t{1} << Below(12)));
    google::protobuf::io::ArrayInputStream stream(wire.data(), bytes, piece_bytes);
    return payloads.Parse({stream, bytes}, kPath, pool_, message);
  }

  // Whether it was a valid message.
  bool ExpectSameAsGenerated(const std::string& wire) {
    v1::RunRequest expected;
    const bool valid = expected.ParseFromString(wire);
    Payloads payloads;
    v1::RunRequest got;
    EXPECT_EQ(Parse(wire, payloads, got).ok(), valid) << absl::BytesToHexString(wire.substr(0, 64));
    if (!valid || HasFailure()) return false;
    for (v1::Tensor& tensor : *got.mutable_inputs()) {
      if (!tensor.has_raw()) continue;
      const Block& block = *payloads.Get(tensor.raw());
      tensor.set_raw(block.data(), block.bytes());
    }
    EXPECT_EQ(got.DebugString(), expected.DebugString());
    return true;
  }

  Block BlockOf(const std::string& bytes) {
    Block block = *pool_.Take(std::ssize(bytes));
    std::memcpy(block.data(), bytes.data(), bytes.size());
    return block;
  }

  std::mt19937 random_{3};
  BufferPool pool_{1 << 20};
};

TEST_F(WireTest, ReadsFieldsInAnyOrder) {
  for (int i = 0; i < 3000; ++i) ASSERT_TRUE(ExpectSameAsGenerated(RandomFields(true))) << i;
  EXPECT_EQ(pool_.usage().used_bytes, 0);
}

TEST_F(WireTest, AgreesOnDamagedMessages) {
  const google::protobuf::LogSilencer quiet;
  int refused = 0;
  for (int i = 0; i < 10000 && !HasFailure(); ++i) {
    std::string wire = RandomFields(true);
    if (wire.empty()) continue;
    if (Below(3) == 0) {
      wire.resize(Below(wire.size()));
    } else {
      wire[Below(std::min<size_t>(wire.size(), 40))] = static_cast<char>(random_());
    }
    SCOPED_TRACE(i);
    refused += ExpectSameAsGenerated(wire) ? 0 : 1;
  }
  EXPECT_GT(refused, 1000);
}

TEST_F(WireTest, ALengthThatLiesTakesNoMemory) {
  const std::string wire = Bytes(2, Varint(4 << 3 | 2) + Varint(1 << 30));
  Payloads payloads;
  v1::RunRequest message;
  EXPECT_TRUE(absl::IsInvalidArgument(Parse(wire, payloads, message)));
}

TEST_F(WireTest, KeepsTheIdOfAMessageThatDoesNotFit) {
  const std::string wire = Bytes(2, Bytes(4, std::string(2 << 20, 0))) + Bytes(1, "id");
  Payloads payloads;
  v1::RunRequest message;
  EXPECT_TRUE(absl::IsResourceExhausted(Parse(wire, payloads, message)));
  EXPECT_EQ(message.id(), "id");
}

TEST_F(WireTest, WritesWhatTheGeneratedParserReads) {
  for (int i = 0; i < 500; ++i) {
    v1::RunResponse expected;
    expected.set_id("id");
    WireWriter writer;
    writer.AppendFields(expected);
    for (size_t outputs = Below(4); outputs > 0; --outputs) {
      v1::Tensor& tensor = *expected.add_outputs();
      tensor.add_shape(i);
      WireWriter nested;
      nested.AppendFields(tensor);
      tensor.set_raw(RandomBytes());
      nested.AppendBytesField(v1::Tensor::kRawFieldNumber, BlockOf(tensor.raw()));
      writer.AppendMessageField(v1::RunResponse::kOutputsFieldNumber, std::move(nested));
    }
    grpc::Slice whole;
    ASSERT_TRUE(grpc_door::ToByteBuffer(std::move(writer)).DumpToSingleSlice(&whole).ok());
    v1::RunResponse got;
    ASSERT_TRUE(got.ParseFromArray(whole.begin(), static_cast<int>(whole.size())));
    ASSERT_EQ(got.SerializeAsString(), expected.SerializeAsString());
  }
  EXPECT_EQ(pool_.usage().used_bytes, 0);
}

TEST_F(WireTest, SendsALargeBlockWithoutCopyingIt) {
  Block block = *pool_.Take(100'000);
  const void* data = block.data();
  WireWriter writer;
  writer.AppendBytesField(1, std::move(block));
  std::vector<grpc::Slice> slices;
  ASSERT_TRUE(grpc_door::ToByteBuffer(std::move(writer)).Dump(&slices).ok());
  EXPECT_EQ(slices.at(1).begin(), data);
  EXPECT_GT(pool_.usage().used_bytes, 0);
  slices.clear();
  EXPECT_EQ(pool_.usage().used_bytes, 0);
}

}  // namespace
}  // namespace tensormill::service
