// An enum's values by name, so that they can be paired with another language's without a table.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"

namespace tensormill {
namespace enum_names_internal {

// "AbsMax" for kAbsMax, or nothing for a number with no name. GCC and Clang both end this
// function's signature with the argument and a "]", and write a nameless one as a cast.
template <auto kValue>
constexpr auto NameOf() {
  const std::string_view signature = __PRETTY_FUNCTION__;
  const std::string_view word = signature.substr(signature.find_last_of(":) ") + 1);
  return word.front() == 'k' ? word.substr(1, word.size() - 2) : std::string_view();
}

template <typename Enum, size_t... kNumbers>
constexpr auto NamesOf(std::index_sequence<kNumbers...> /*numbers*/) {
  return std::array{NameOf<static_cast<Enum>(kNumbers)>()...};
}

inline bool SpellsSame(std::string_view camel_case, std::string_view snake_case) {
  size_t matched = 0;
  for (const char letter : snake_case) {
    if (letter == '_') continue;
    if (matched == camel_case.size()) return false;
    if (absl::ascii_toupper(camel_case[matched++]) != absl::ascii_toupper(letter)) return false;
  }
  return matched == camel_case.size();
}

}  // namespace enum_names_internal

// The names of a scoped enum's values, by number up to 63, without their "k". A gap has none.
template <typename Enum>
inline constexpr auto kEnumNames =
    enum_names_internal::NamesOf<Enum>(std::make_index_sequence<64>());

// The value that `name` spells, whatever its case and underscores: kAbsMax for "ABS_MAX".
template <typename Enum>
std::optional<Enum> EnumNamed(std::string_view name) {
  const auto found = std::ranges::find_if(kEnumNames<Enum>, [name](std::string_view own) {
    return !own.empty() && enum_names_internal::SpellsSame(own, name);
  });
  if (found == kEnumNames<Enum>.end()) return std::nullopt;
  return static_cast<Enum>(found - kEnumNames<Enum>.begin());
}

}  // namespace tensormill
