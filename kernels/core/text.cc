#include "kernels/core/text.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace tensormill {

std::string Quoted(std::string_view text) {
  constexpr size_t kMaxShownBytes = 100;
  const std::string shown(text.substr(0, kMaxShownBytes));
  return absl::StrCat("\"", absl::CHexEscape(shown), text.size() > shown.size() ? "...\"" : "\"");
}

}  // namespace tensormill
