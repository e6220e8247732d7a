// tensormill-bench-transport: what a call costs beyond its kernel, as ratios from one run.
#include <CLI/CLI.hpp>
#include <cstdio>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/time/clock.h"
#include "bench/transport/echo.h"
#include "bench/transport/idle_server.h"
#include "bench/transport/parts.h"
#include "client/cpp/client.h"
#include "client/cpp/testing/server_process.h"
#include "kernels/core/status_macros.h"

namespace tensormill::bench {
namespace {

using Part = absl::Status (*)(const Setup&);
const std::map<std::string, Part> kParts = {{"prepared", TinyPrepared},
                                            {"tiny", TinyOnStream},
                                            {"inline", LargeInline},
                                            {"auto", AutoPlacement},
                                            {"rate", GpuRate}};

std::string EchoPath(const std::string& address) {
  return address.substr(address.find(':') + 1) + ".echo";
}

absl::Status ServePeers(const std::string& address) {
  TM_RETURN_IF_ERROR(StartEcho(EchoPath(address)));
  return ServeIdle(address);
}

// Calibration competes with every part, and AUTO needs its results.
absl::StatusOr<client::ServerInfo> AwaitCalibration(const std::string& address) {
  const client::Client client(address);
  const absl::Time deadline = absl::Now() + absl::Minutes(1);
  while (absl::Now() < deadline) {
    TM_ASSIGN_OR_RETURN(client::ServerInfo info, client.Info());
    if (info.calibrated || info.devices.size() == 1) return info;
    absl::SleepFor(absl::Milliseconds(50));
  }
  return absl::DeadlineExceededError("the server has not calibrated within a minute");
}

absl::Status Measure(const std::string& self, const std::vector<std::string>& server_command,
                     const std::vector<std::string>& parts, Setup setup) {
  TM_ASSIGN_OR_RETURN(const auto server, client::ServerProcess::Launch(server_command));
  TM_ASSIGN_OR_RETURN(const auto idle, client::ServerProcess::Launch({self}));
  setup.address = server->address();
  setup.idle_address = idle->address();
  setup.echo_path = EchoPath(setup.idle_address);

  TM_ASSIGN_OR_RETURN(const client::ServerInfo info, AwaitCalibration(setup.address));
  setup.has_gpu = info.devices.size() > 1;
  std::printf("# Transport\n\nThe C++ client and Tensormill %s, on a Unix socket.\n\n",
              info.version.c_str());
  for (const auto& device : info.devices) {
    std::printf("- %s: %s\n", device.name.c_str(), device.description.c_str());
  }
  for (const std::string& part : parts) TM_RETURN_IF_ERROR(kParts.at(part)(setup));
  return absl::OkStatus();
}

int Main(int argc, char** argv) {
  const std::filesystem::path self = std::filesystem::read_symlink("/proc/self/exe");
  std::string server = self.parent_path() / "tensormill-server";
  std::vector<std::string> server_flags;
  std::vector<std::string> parts = {"prepared", "tiny", "inline", "auto", "rate"};
  std::string listen;
  Setup setup;

  CLI::App app("Times calls to a server that it starts, and prints Markdown.");
  app.add_option("--server", server, "The server's binary")->capture_default_str();
  app.add_option("--parts", parts, "What to run. auto and rate need a GPU")
      ->delimiter(',')
      ->check(CLI::IsMember(kParts));
  app.add_option("--time-scale", setup.time_scale, "Multiplies the time given to each row")
      ->check(CLI::NonNegativeNumber);
  app.add_option("--max-bytes", setup.max_bytes, "The largest input of auto and rate");
  app.add_option("server-flags", server_flags, "After --, more flags for the server");
  app.add_option("--listen", listen, "Only be the idle server and the echo, at this address");
  CLI11_PARSE(app, argc, argv);

  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  server_flags.insert(server_flags.begin(), {server, "--metrics", "127.0.0.1:0"});
  const absl::Status status =
      listen.empty() ? Measure(self, server_flags, parts, setup) : ServePeers(listen);
  if (status.ok()) return 0;
  std::fprintf(stderr, "tensormill-bench-transport: %s\n", status.ToString().c_str());
  return 1;
}

}  // namespace
}  // namespace tensormill::bench

int main(int argc, char** argv) { return tensormill::bench::Main(argc, argv); }
