#include "server/doors/http/exchange.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "server/service/utf8.h"

namespace tensormill::http {
namespace {

// As google.rpc.Code has them.
int HttpCode(absl::StatusCode code) {
  using enum absl::StatusCode;
  switch (code) {
    case kInvalidArgument:
    case kFailedPrecondition:
    case kOutOfRange:
      return 400;
    case kUnauthenticated:
      return 401;
    case kPermissionDenied:
      return 403;
    case kNotFound:
      return 404;
    case kAborted:
    case kAlreadyExists:
      return 409;
    case kResourceExhausted:
      return 429;
    case kCancelled:
      return 499;
    case kUnimplemented:
      return 501;
    case kUnavailable:
      return 503;
    case kDeadlineExceeded:
      return 504;
    default:
      return 500;
  }
}

}  // namespace

std::optional<std::string_view> Head::Find(std::string_view name) const {
  for (const auto& [key, value] : headers) {
    if (key == name) return value;
  }
  return std::nullopt;
}

std::string JsonString(std::string_view text) {
  std::string json = "\"";
  for (const char c : service::AsUtf8(std::string(text))) {
    if (c == '"' || c == '\\') json += '\\';
    if (static_cast<unsigned char>(c) < ' ') {
      absl::StrAppendFormat(&json, "\\u%04x", c);
    } else {
      json += c;
    }
  }
  return json += '"';
}

Response Failure(const absl::Status& status, int code) {
  return {.code = code != 0 ? code : HttpCode(status.code()),
          .headers = absl::IsUnauthenticated(status) ? "WWW-Authenticate: Bearer\r\n" : "",
          .body = ReplyBody(absl::StrCat(R"({"error":)", JsonString(std::string(status.message())),
                                         R"(,"code":")", absl::StatusCodeToString(status.code()),
                                         "\"}\n"))};
}

}  // namespace tensormill::http
