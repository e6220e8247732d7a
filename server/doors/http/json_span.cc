#include "server/doors/http/json_span.h"

#include <algorithm>

#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "server/doors/http/json_tree.h"

namespace tensormill::http {
namespace {

constexpr std::string_view kJsonSpace = " \t\r\n";

void SkipAny(std::string_view& text, std::string_view characters) {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
}

}  // namespace

absl::StatusOr<JsonSpan> JsonSpan::Take(std::string_view& text, const JsonBudget& budget) {
  JsonSpan span(budget);
  bool opening = true;  // whether nothing but opening brackets has come
  const auto measure = [&](const JsonEvent& event) {
    opening &= event.kind == JsonKind::kList;
    span.has_objects_ |= event.kind == JsonKind::kObject;
    if (opening) span.shape_.push_back(-1);
    if (event.kind == JsonKind::kEnd && event.depth < std::ssize(span.shape_) &&
        span.shape_[event.depth] < 0)
      span.shape_[event.depth] = event.length;
    return absl::OkStatus();
  };
  TM_ASSIGN_OR_RETURN(const size_t end, ReadJson(text, budget, measure));
  span.text_ = text.substr(0, end);
  SkipAny(span.text_, kJsonSpace);
  text.remove_prefix(end);
  return span;
}

absl::StatusOr<JsonSpan> JsonSpan::Of(std::string_view text, const JsonBudget& budget) {
  std::string_view rest = text;
  TM_ASSIGN_OR_RETURN(JsonSpan span, Take(rest, budget));
  TM_RETURN_IF_ERROR(CheckJsonEnds(text, text.size() - rest.size()));
  return span;
}

absl::StatusOr<std::string> JsonSpan::String(const char* name) const {
  if (!text_.starts_with('"')) return Invalid(name, " is ", Quoted(text_), ", expected a string");
  TM_ASSIGN_OR_RETURN(JsonValue string, ParseJson(text_, *budget_));
  return std::move(string.text);
}

absl::Status JsonSpan::ForEach(Visit visit) const {
  constexpr std::string_view kBetweenValues = " \t\r\n,:";
  std::string_view rest = text_.substr(1, text_.size() - 2);
  const auto next = [&] {
    absl::StatusOr<JsonSpan> value = Take(rest, *budget_);
    SkipAny(rest, kBetweenValues);
    return value;
  };
  for (SkipAny(rest, kJsonSpace); !rest.empty();) {
    TM_RETURN_IF_ERROR(budget_->deadline.Check());
    std::string name;
    if (is_object()) {
      TM_ASSIGN_OR_RETURN(const JsonSpan key, next());
      TM_ASSIGN_OR_RETURN(name, key.String("a name"));
    }
    TM_ASSIGN_OR_RETURN(const JsonSpan value, next());
    TM_RETURN_IF_ERROR(visit(name, value));
  }
  return absl::OkStatus();
}

}  // namespace tensormill::http
