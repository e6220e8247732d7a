// The command line.
#pragma once

#include <optional>

#include "client/cpp/cli/commands.h"

namespace tensormill::cli {

// Fills `invocation`. If it printed help, the version or a usage error, gives the exit status.
std::optional<int> ParseArguments(int argc, const char* const* argv, Invocation& invocation);

}  // namespace tensormill::cli
