#include "server/doors/http/json_tree.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"

namespace tensormill::http {
namespace {

class TreeBuilder {
 public:
  explicit TreeBuilder(std::string_view text) : text_(text) {}

  absl::Status Add(const JsonEvent& event) {
    if (event.depth > skipped_depth_) return absl::OkStatus();
    const size_t after_last = std::exchange(last_end_, event.end);
    if (event.kind == JsonKind::kEnd) return Close(event.end);
    if (event.kind == JsonKind::kKey) {
      TM_RETURN_IF_ERROR(Count(event.text));
      key_ = event.text;
      return absl::OkStatus();
    }
    const bool is_skipped = HoldsElements(event.kind);
    const std::string_view text = is_skipped ? "" : event.text;
    TM_RETURN_IF_ERROR(Count(text));
    const size_t begin = text_.find_first_not_of(" \t\r\n,:", after_last);
    open_.push_back(
        {event.kind, std::exchange(key_, ""), std::string(text), {}, text_.substr(begin)});
    if (event.kind != JsonKind::kList && event.kind != JsonKind::kObject) return Close(event.end);
    if (is_skipped) skipped_depth_ = event.depth;
    return absl::OkStatus();
  }

  JsonValue root() && { return std::move(open_.front()); }

 private:
  static constexpr int kNone = INT32_MAX;

  // Of the value that begins now.
  bool HoldsElements(JsonKind kind) const {
    if (open_.size() < 3 || open_[1].name != "inputs") return false;
    if (open_.size() == 3)
      return key_ == "data" || key_ == "raw" || (key_ == "values" && kind == JsonKind::kList);
    return open_.size() == 4 && open_[3].name == "values";
  }

  absl::Status Count(std::string_view text) {
    constexpr int64_t kMaxBytes = 1 << 20;
    constexpr int64_t kMaxParts = 1 << 16;
    bytes_ += std::ssize(text);
    if (bytes_ <= kMaxBytes && ++parts_ <= kMaxParts) return absl::OkStatus();
    return Invalid("beside tensors' data the JSON has over 1 MiB or ", kMaxParts,
                   " names and values, the limits");
  }

  absl::Status Close(size_t end) {
    skipped_depth_ = kNone;
    JsonValue& value = open_.back();
    value.source.remove_suffix(text_.size() - end);
    if (value.kind == JsonKind::kObject) {
      std::ranges::sort(value.items, {}, &JsonValue::name);
      const auto twice = std::ranges::adjacent_find(value.items, {}, &JsonValue::name);
      if (twice != value.items.end())
        return Invalid("the field ", Quoted(twice->name), " is given twice, expected once");
    }
    if (open_.size() == 1) return absl::OkStatus();
    open_[open_.size() - 2].items.push_back(std::move(value));
    open_.pop_back();
    return absl::OkStatus();
  }

  const std::string_view text_;
  std::vector<JsonValue> open_;
  std::string key_;
  size_t last_end_ = 0;
  int skipped_depth_ = kNone;
  int64_t bytes_ = 0;
  int64_t parts_ = 0;
};

}  // namespace

const JsonValue* JsonValue::Find(std::string_view member) const {
  const auto found = std::ranges::find(items, member, &JsonValue::name);
  return found == items.end() || found->kind == JsonKind::kNull ? nullptr : &*found;
}

absl::StatusOr<const JsonValue*> JsonValue::Find(const char* member, JsonKind wanted) const {
  constexpr const char* kKinds[] = {"null",     "true or false", "a number",
                                    "a string", "a list",        "an object"};
  const JsonValue* found = Find(member);
  if (found == nullptr || found->kind == wanted) return found;
  return found->Refuse(kKinds[static_cast<int>(wanted)]);
}

absl::StatusOr<std::string> JsonValue::FindString(const char* member) const {
  TM_ASSIGN_OR_RETURN(const JsonValue* found, Find(member, JsonKind::kString));
  return found != nullptr ? found->text : "";
}

absl::Status JsonValue::CheckMembers(std::initializer_list<const char*> names) const {
  if (kind != JsonKind::kObject) return Refuse("an object");
  for (const JsonValue& member : items) {
    if (std::find(names.begin(), names.end(), member.name) != names.end()) continue;
    return Invalid("the field ", Quoted(member.name), " is unknown, expected one of ",
                   absl::StrJoin(names, ", "));
  }
  return absl::OkStatus();
}

// Only a member whose name has been checked is refused.
absl::Status JsonValue::Refuse(const std::string& expected) const {
  const bool is_plain_string = kind == JsonKind::kString && !text.empty();
  return Invalid(name.empty() ? "a value" : name, " is ", Quoted(is_plain_string ? text : source),
                 ", expected ", expected);
}

absl::StatusOr<JsonValue> ParseJson(std::string_view body, const JsonBudget& budget) {
  TM_ASSIGN_OR_RETURN(const std::string_view text, JsonText(body));
  if (text.empty()) return JsonValue();
  TreeBuilder builder(text);
  TM_ASSIGN_OR_RETURN(const size_t end, ReadJson(text, budget, [&](const JsonEvent& event) {
                        return builder.Add(event);
                      }));
  TM_RETURN_IF_ERROR(CheckJsonEnds(text, end));
  return std::move(builder).root();
}

}  // namespace tensormill::http
