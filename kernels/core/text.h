// Callers' text in messages.
#pragma once

#include <string>
#include <string_view>

namespace tensormill {

// In double quotes, escaped and cut short, so that it is safe in a status or a log line.
std::string Quoted(std::string_view text);

}  // namespace tensormill
