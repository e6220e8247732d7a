#include "server/doors/http/origin_guard.h"

#include <arpa/inet.h>
#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "kernels/core/text.h"

namespace tensormill::http {
namespace {

// Of HOST or HOST:PORT.
std::string NameIn(const std::string& authority) {
  const size_t end = authority.starts_with('[') ? authority.find(']') + 1 : authority.find(':');
  return absl::AsciiStrToLower(absl::StripSuffix(authority.substr(0, end), "."));
}

bool Matches(const std::string& name, const auto& globs) {
  return std::ranges::any_of(globs, [&](std::string_view glob) {
    return fnmatch(std::string(glob).c_str(), name.c_str(), 0) == 0;
  });
}

}  // namespace

OriginGuard::OriginGuard(std::vector<std::string> hosts) : hosts_(std::move(hosts)) {
  char own[HOST_NAME_MAX + 1] = "";
  gethostname(own, HOST_NAME_MAX);
  hosts_.insert(hosts_.end(), {"localhost", "*.localhost", own});
  std::ranges::transform(hosts_, hosts_.begin(), NameIn);
}

bool OriginGuard::IsOwnName(const std::string& name, bool on_loopback) const {
  in_addr address{};
  if (name.starts_with('[') || inet_pton(AF_INET, name.c_str(), &address) == 1) return true;
  if (Matches(name, hosts_)) return true;
  // Compose's, Kubernetes' and a home network's names are not in the public DNS.
  constexpr const char* kPrivate[] = {"*.home.arpa", "*.internal", "*.lan", "*.local", "*.svc"};
  return !on_loopback && (name.find('.') == std::string::npos || Matches(name, kPrivate));
}

absl::Status OriginGuard::Check(const Head& head) const {
  const std::string host(head.Find("host").value_or(""));
  if (!host.empty() && !IsOwnName(NameIn(host), head.on_loopback)) {
    return absl::PermissionDeniedError(absl::StrCat(
        "Host is ", Quoted(host), ", expected an address, localhost or a name in --http-hosts"));
  }
  if (const auto origin = head.Find("origin")) {
    const size_t scheme = origin->find("://");
    if (scheme == std::string_view::npos ||
        !absl::EqualsIgnoreCase(std::string(origin->substr(scheme + 3)), host)) {
      return absl::PermissionDeniedError(absl::StrCat(
          "Origin is ", Quoted(*origin), ", and no other web page may call the server"));
    }
  }
  // A GET has no Origin. A link to the status page is harmless.
  const std::string_view site = head.Find("sec-fetch-site").value_or("none");
  if (site == "none" || site == "same-origin" || (head.method == "GET" && head.target == "/"))
    return absl::OkStatus();
  return absl::PermissionDeniedError(absl::StrCat("Sec-Fetch-Site is ", Quoted(site),
                                                  ", and no other web page may call the server"));
}

}  // namespace tensormill::http
