// The server's settings, from its flags and TENSORMILL_* variables.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "access/credentials.h"
#include "kernels/gpu/loader.h"
#include "server/doors/frigate/options.h"
#include "server/engine/engine.h"
#include "server/networks/options.h"

namespace tensormill {

struct Config {
  std::vector<std::string> listen;  // none means the defaults
  std::string metrics = "127.0.0.1:9464";
  std::string http;  // HOST:PORT or "off"
  std::vector<std::string> http_hosts;
  std::string models;     // empty means those that are installed with the server
  std::string state_dir;  // empty means the default for `listen`
  access::Tls tls;        // paths
  std::string token_file;
  int threads = 1;
  std::string gpu_module;  // empty means those that are installed with the server
  bool require_gpu = false;
  int gpu_crash_limit = 3;  // 0 is no limit
  gpu::Options gpu;
  Engine::Options engine;
  networks::Options networks;                  // without its paths
  std::map<std::string, int64_t> max_batches;  // by network
  frigate::Options frigate;
  bool bdp_probe = false;
  double max_connection_seconds = 0;  // 0 is no limit
  double drain_seconds = 0;
  double grace_seconds = 10;
  bool self_test = false;
  std::string log_level = "info";
};

// The settings, or an exit status once help, the version or an error has been printed.
std::variant<Config, int> ParseConfig(int argc, const char* const* argv);

}  // namespace tensormill
