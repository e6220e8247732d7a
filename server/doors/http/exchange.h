// What the HTTP transport and the routes know of each other. Nothing here knows a socket.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "server/doors/http/reply_body.h"
#include "server/service/inflate.h"
#include "server/service/service.h"

namespace tensormill::http {

// All of a request that comes before its body.
struct Head {
  // By its name in lower case.
  std::optional<std::string_view> Find(std::string_view name) const;

  std::string method;
  std::string target;
  std::vector<std::pair<std::string, std::string>> headers;
  std::optional<int64_t> body_bytes = 0;  // none if it comes in chunks
  bool on_loopback = false;               // whether the caller connected to such an address
};

struct Response {
  int code = 200;
  const char* content_type = "application/json";
  std::string headers;  // whole lines
  ReplyBody body;
};

// With HTTP's nearest code to the status, unless `code` is given.
Response Failure(const absl::Status& status, int code = 0);
// In double quotes. What is not UTF-8 is escaped as in C.
std::string JsonString(std::string_view text);

// One request whose body has come, until Respond. Its holder may use it from any thread.
class Exchange {
 public:
  virtual ~Exchange() = default;

  // Once, and as the last use.
  virtual void Respond(Response response) = 0;
  // The body has been decoded, so its share of what may be read at once is free.
  virtual void Accepted() = 0;

  Head head;
  service::Origin origin;
  // A body of known size is in these two, each of which a tensor can be without a copy.
  Block body;
  Block binary;
  std::optional<service::GrowingBlock> chunks;
  bool is_compressed = false;  // for the handler to note
};

// The wish to have a request's body, and what to do then.
struct Acceptance {
  // It is called on a thread that many connections share.
  std::function<void(const std::shared_ptr<Exchange>& exchange)> handle;
  int64_t max_body_bytes = 0;
  std::optional<int64_t> binary_offset;  // where the body is split; at most its size
};

// Thread-safe.
class Handler {
 public:
  virtual ~Handler() = default;
  // Must be quick. An accepted request goes through admission, and a response does not.
  virtual std::variant<Response, Acceptance> OnHead(const Head& head) = 0;
};

}  // namespace tensormill::http
