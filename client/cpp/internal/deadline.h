// How long a client waits, and what it says when it stops, on either protocol.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

namespace tensormill::client::internal {

inline constexpr absl::Duration kConnectTimeout = absl::Seconds(5);
// No server stops and starts again within this time.
inline constexpr absl::Duration kShortestRestart = absl::Milliseconds(5);

// When to stop waiting for a request with this timeout that starts now.
inline absl::Time DeadlineAfter(absl::Duration timeout) {
  // The server keeps the timeout too, and its answer says more and leaves the connection open.
  constexpr absl::Duration kGrace = absl::Milliseconds(100);
  if (timeout == absl::InfiniteDuration()) return absl::InfiniteFuture();
  return absl::Now() + timeout + kGrace;
}

inline absl::Status TooLate(const std::string& address) {
  return absl::DeadlineExceededError(absl::StrCat(address, ": no answer in time"));
}

inline absl::Status NoServer(const std::string& address, absl::string_view cause) {
  return absl::UnavailableError(absl::StrCat("no server answers at ", address, ": ", cause));
}

}  // namespace tensormill::client::internal
