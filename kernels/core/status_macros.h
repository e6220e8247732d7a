// Early returns for absl::Status, which Abseil does not ship.
#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#define TM_RETURN_IF_ERROR(expression)                                            \
  do {                                                                            \
    if (absl::Status tm_status = (expression); !tm_status.ok()) return tm_status; \
  } while (false)

#define TM_JOIN_TOKENS(a, b) a##b
#define TM_JOIN(a, b) TM_JOIN_TOKENS(a, b)
// NOLINTBEGIN(bugprone-macro-parentheses): `result` and `target` declare variables.
#define TM_ASSIGN_OR_RETURN_VIA(result, target, expression) \
  auto result = (expression);                               \
  if (!(result).ok()) return (result).status();             \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define TM_ASSIGN_OR_RETURN(target, expression) \
  TM_ASSIGN_OR_RETURN_VIA(TM_JOIN(tm_result_, __LINE__), target, expression)

namespace tensormill {

template <typename... Parts>
[[gnu::cold]] absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// `status` with "<place>: " before its message.
template <typename... Parts>
[[gnu::cold]] absl::Status At(const absl::Status& status, const Parts&... place) {
  return {status.code(), absl::StrCat(place..., ": ", status.message())};
}

}  // namespace tensormill
