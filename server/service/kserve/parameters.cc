#include "server/service/kserve/parameters.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"

namespace tensormill::service::kserve {
namespace {

using inference::InferParameter;

std::optional<int64_t> AsInteger(const InferParameter& value) {
  int64_t number = 0;
  if (value.has_int64_param()) return value.int64_param();
  if (value.has_uint64_param() && value.uint64_param() <= INT64_MAX) return value.uint64_param();
  if (value.has_string_param() && absl::SimpleAtoi(value.string_param(), &number)) return number;
  const double real = value.double_param();
  if (value.has_double_param() && std::abs(real) <= 0x1p53 && real == std::floor(real)) return real;
  return std::nullopt;
}

std::string Shown(const InferParameter& value) {
  if (value.has_bool_param()) return value.bool_param() ? "true" : "false";
  if (value.has_int64_param()) return absl::StrCat(value.int64_param());
  if (value.has_uint64_param()) return absl::StrCat(value.uint64_param());
  if (value.has_double_param()) return absl::StrCat(value.double_param());
  return Quoted(value.string_param());
}

std::optional<Dims> ParseList(absl::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  // As Python prints a list or a tuple.
  if ((absl::StartsWith(text, "[") && absl::EndsWith(text, "]")) ||
      (absl::StartsWith(text, "(") && absl::EndsWith(text, ")"))) {
    text = absl::StripSuffix(absl::StripAsciiWhitespace(text.substr(1, text.size() - 2)), ",");
  }
  Dims numbers;
  if (text.empty()) return numbers;
  for (const absl::string_view part : absl::StrSplit(text, ',')) {
    if (numbers.size() > 64 || !absl::SimpleAtoi(part, &numbers.emplace_back()))
      return std::nullopt;
  }
  return numbers;
}

}  // namespace

const InferParameter* Parameters::Find(const char* name) {
  if (map_.empty()) return nullptr;
  asked_.push_back(name);
  const auto found = map_.find(name);
  return found == map_.end() ? nullptr : &found->second;
}

std::nullopt_t Parameters::Refuse(const char* name, const std::string& expected) {
  status_.Update(
      Invalid("parameter ", name, " is ", Shown(map_.at(name)), ", expected ", expected));
  return std::nullopt;
}

std::optional<int64_t> Parameters::Integer(const char* name, int64_t least) {
  const InferParameter* value = Find(name);
  if (value == nullptr) return std::nullopt;
  if (const std::optional<int64_t> number = AsInteger(*value); number >= least) return number;
  return Refuse(name, least == INT64_MIN ? "an integer" : absl::StrCat("an integer from ", least));
}

std::optional<int64_t> Parameters::Count(const char* name) {
  const InferParameter* value = Find(name);
  if (value == nullptr) return std::nullopt;
  if (value->has_uint64_param()) return std::min<uint64_t>(value->uint64_param(), INT64_MAX);
  if (const std::optional<int64_t> number = AsInteger(*value); number >= 0) return number;
  return Refuse(name, "an integer from 0");
}

std::optional<bool> Parameters::Flag(const char* name) {
  const InferParameter* value = Find(name);
  if (value == nullptr) return std::nullopt;
  bool flag = value->bool_param();
  if (value->has_bool_param() || absl::SimpleAtob(value->string_param(), &flag)) return flag;
  if (const std::optional<int64_t> number = AsInteger(*value); number == 0 || number == 1) {
    return number == 1;
  }
  return Refuse(name, "0 or 1");
}

std::optional<std::string> Parameters::Text(const char* name) {
  const InferParameter* value = Find(name);
  if (value == nullptr) return std::nullopt;
  if (value->has_string_param()) return value->string_param();
  return Refuse(name, "a string");
}

std::optional<std::string> Parameters::Identifier(const char* name) {
  const InferParameter* value = Find(name);
  if (value == nullptr) return std::nullopt;
  if (value->has_string_param()) return value->string_param();
  if (!value->has_int64_param() && !value->has_uint64_param())
    return Refuse(name, "an integer or a string");
  if (AsInteger(*value) == 0) return std::nullopt;
  return Shown(*value);
}

std::optional<Dims> Parameters::List(const char* name) {
  const InferParameter* value = Find(name);
  if (value == nullptr) return std::nullopt;
  if (const std::optional<int64_t> number = AsInteger(*value)) return Dims{*number};
  if (value->has_string_param()) {
    if (std::optional<Dims> numbers = ParseList(value->string_param())) return numbers;
  }
  return Refuse(name, "a list of integers such as \"0,2,1\"");
}

int Parameters::Choice(const char* name, std::initializer_list<const char*> choices) {
  const InferParameter* value = Find(name);
  if (value == nullptr) return 0;
  const auto* found = std::ranges::find_if(choices, [value](const char* choice) {
    return absl::EqualsIgnoreCase(choice, value->string_param());
  });
  if (found != choices.end()) return static_cast<int>(found - choices.begin());
  Refuse(name, "one of " + absl::StrJoin(choices, ", "));
  return 0;
}

void Parameters::AcceptMlServerHints() {
  Find("headers");
  // These two name the Python type that MLServer would put the same tensors in.
  const std::string type = Text("content_type").value_or("");
  if (!type.empty() && type != "np" && type != "pd")
    Refuse("content_type", "np or pd, since text, base64 and other encodings are not decoded");
}

std::string Parameters::SerializeUnread() const {
  std::vector<std::string> entries;
  for (const auto& [name, value] : map_) {
    if (std::ranges::count(asked_, name) > 0) continue;
    entries.push_back(
        absl::StrCat(name.size(), ":", name, value.ByteSizeLong(), ":", value.SerializeAsString()));
  }
  std::ranges::sort(entries);
  return absl::StrJoin(entries, "");
}

absl::Status Parameters::Finish() const {
  TM_RETURN_IF_ERROR(status_);
  for (const auto& [name, value] : map_) {
    if (std::find(asked_.begin(), asked_.end(), name) != asked_.end()) continue;
    return Invalid("parameter ", Quoted(name), " is unknown, expected one of ",
                   absl::StrJoin(asked_, ", "));
  }
  return absl::OkStatus();
}

}  // namespace tensormill::service::kserve
