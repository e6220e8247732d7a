// The frames of docs/direct.md, for the server and the C++ client.
#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

namespace tensormill::direct {

static_assert(std::endian::native == std::endian::little);

inline constexpr std::string_view kGreeting = "TMDIRECT";
inline constexpr uint16_t kProtocolVersion = 1;
inline constexpr int kMaxPrepared = 256;
inline constexpr int kMaxAttached = 4096;
inline constexpr int kMaxPreparedBytes = 64 << 10;
inline constexpr int kOutputAlignment = 8;

enum class Kind : uint16_t {
  kNone = 0,  // is never sent
  kHello = 1,
  kRun = 2,
  kPrepare = 3,
  kRunPrepared = 4,
  kAttach = 5,
  kDetach = 6,
  kGetServerInfo = 7,
  kListResidents = 8,
  kDeleteResident = 9,
  kCheckHealth = 10,
  kReload = 11,
  kStatSegments = 12,
};

struct RequestHeader {
  uint32_t body_bytes;
  Kind kind;
  uint16_t number;
};

struct ReplyHeader {
  static constexpr uint16_t kClosing = 1;
  static constexpr uint16_t kDescriptors = 2;

  uint32_t body_bytes;
  uint16_t code;
  uint16_t flags;
};

// Fills a blank view of a prepared request.
struct Place {
  uint64_t attached;
  uint64_t offset_bytes;
};

// Starts the body of a prepared request's reply.
struct PreparedReplyHeader {
  uint32_t outputs_bytes;
  uint32_t details_bytes;
};

}  // namespace tensormill::direct
