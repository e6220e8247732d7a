// A request's JSON as a tree, but for its tensors' elements, which stay text until their type is
// known.
#pragma once

#include <cmath>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "server/doors/http/json_events.h"

namespace tensormill::http {

struct JsonValue {
  // The member of an object, or null if it is missing or null.
  const JsonValue* Find(std::string_view member) const;
  // The same, but it must be of that kind.
  absl::StatusOr<const JsonValue*> Find(const char* member, JsonKind wanted) const;
  // Empty if it is missing.
  absl::StatusOr<std::string> FindString(const char* member) const;
  // Refuses what is no object, and a member that is not among `names`.
  absl::Status CheckMembers(std::initializer_list<const char*> names) const;
  // Says what it is, and what was expected.
  absl::Status Refuse(const std::string& expected) const;

  // Of a number or a string, if it is exactly that.
  template <typename Integer>
  std::optional<Integer> AsInteger() const {
    if (Integer number = 0; ReadsWhole(text, number)) return number;
    double real = 0;
    if (!ReadsWhole(text, real) || !(std::abs(real) < 0x1p53) || real != std::floor(real))
      return {};
    if (const auto whole = static_cast<int64_t>(real); std::in_range<Integer>(whole)) return whole;
    return {};
  }

  JsonKind kind = JsonKind::kObject;
  std::string name;              // if it is a member; no other of its object has it
  std::string text;              // as in JsonEvent
  std::vector<JsonValue> items;  // of a list or an object
  std::string_view source;       // as it was written
};

// No body counts as an empty object. The `data` and the `raw` of each of the `inputs`, and the
// lists in its `values`, have only their kind and their source.
absl::StatusOr<JsonValue> ParseJson(std::string_view body, const JsonBudget& budget);

}  // namespace tensormill::http
