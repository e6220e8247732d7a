// Keeps web pages out. A browser lets any page send a request to any address that the browser can
// reach, and lets it read the reply too once the page's own name resolves to that address.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "server/doors/http/exchange.h"

namespace tensormill::http {

class OriginGuard {
 public:
  // `hosts` are globs of the names that callers may use, beside those that no web page can have.
  explicit OriginGuard(std::vector<std::string> hosts);

  // PERMISSION_DENIED if a page of another origin may have sent it.
  absl::Status Check(const Head& head) const;

 private:
  bool IsOwnName(const std::string& name, bool on_loopback) const;

  std::vector<std::string> hosts_;
};

}  // namespace tensormill::http
