// A GPU back end that was looked for and is not used.
#pragma once

#include <string>

namespace tensormill::service {

struct UnusedBackend {
  std::string name;
  std::string reason;
};

}  // namespace tensormill::service
