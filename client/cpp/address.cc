#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

#include "client/cpp/client.h"

namespace tensormill::client {
namespace {

std::string Environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// Where the server puts its socket by default, or "" if that place is not to be trusted.
std::string RuntimeDirectory() {
  if (std::string given = Environment("XDG_RUNTIME_DIR"); !given.empty()) return given;
  // Any user can make this name in /tmp, and would then be sent our tensors.
  const std::string directory = "/tmp/tensormill-" + std::to_string(getuid());
  struct stat found = {};
  return lstat(directory.c_str(), &found) == 0 && found.st_uid == getuid() ? directory : "";
}

}  // namespace

std::string DefaultAddress() {
  if (std::string given = Environment("TENSORMILL_ADDRESS"); !given.empty()) return given;
  if (const std::string directory = RuntimeDirectory(); !directory.empty()) {
    const std::string path = directory + "/tensormill.sock";
    struct stat found = {};
    if (stat(path.c_str(), &found) == 0 && S_ISSOCK(found.st_mode)) return "unix:" + path;
  }
  return "127.0.0.1:50051";
}

}  // namespace tensormill::client
