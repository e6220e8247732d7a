// Tokens and TLS files, read and checked alike for the server and the C++ client.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace tensormill::access {

// Paths of PEM files, or their contents. Any may be empty.
struct Tls {
  std::string ca;  // whose signature the other side's certificate must have
  std::string cert;
  std::string key;
};

// gRPC would only say that it could not connect or listen, so this says which file is at fault.
absl::StatusOr<Tls> ReadTls(const Tls& paths);

// Less a byte-order mark and surrounding white space. No error shows any of it.
absl::StatusOr<std::string> CleanToken(std::string_view text);
absl::StatusOr<std::string> ReadToken(const std::string& path);

// Whether an `authorization` header bears `token`, in a time that tells nothing of the token.
bool Bears(std::string_view header, std::string_view token);

}  // namespace tensormill::access
