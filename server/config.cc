#include "server/config.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <string>

#include "CLI/CLI.hpp"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "kernels/core/text.h"
#include "server/host.h"
#include "tensormill/version.h"

namespace tensormill {
namespace {

constexpr int64_t kMiB = 1 << 20;

// --shm-read is also TENSORMILL_SHM_READ. Newer versions of CLI11 would pass over a bad value.
void ReadVariables(CLI::App& app) {
  for (CLI::Option* option : app.get_options()) {
    if (option == app.get_help_ptr() || option == app.get_version_ptr()) continue;
    const std::string flag = absl::AsciiStrToUpper(option->get_lnames().front());
    const std::string name = "TENSORMILL_" + absl::StrReplaceAll(flag, {{"-", "_"}});
    const char* value = std::getenv(name.c_str());
    if (!option->empty() || value == nullptr || *value == '\0') continue;
    try {
      option->add_result(std::string(absl::StripAsciiWhitespace(value)))->run_callback();
    } catch (const CLI::ParseError& error) {
      throw CLI::ValidationError(name, error.what());
    }
  }
}

// Rewrites "1.5 GiB" as a number of bytes, or gives an error. As in Kubernetes, G and GB are
// 1000^3.
std::string ExpandSize(std::string& text) {
  const size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  const std::string unit = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text.substr(digits)));
  absl::string_view prefix = absl::StripSuffix(unit, "b");
  const double base = prefix.size() > 1 && absl::ConsumeSuffix(&prefix, "i") ? 1024 : 1000;
  const size_t power = prefix.empty() ? 0 : absl::string_view(" kmgt").find(prefix[0]);
  double number = 0;
  if (prefix.size() > 1 || power == absl::string_view::npos ||
      !absl::SimpleAtod(text.substr(0, digits), &number)) {
    return absl::StrCat("is ", Quoted(text), ", expected a size such as 512MiB or 1.5GB");
  }
  text = absl::StrFormat("%.0f", number * std::pow(base, power));
  return "";
}

CLI::Option* AddSize(CLI::App& app, const char* name, int64_t& bytes, const char* help,
                     int64_t least, int64_t most) {
  return app.add_option(name, bytes, help)
      ->transform(CLI::Validator(ExpandSize, ""))
      ->check(CLI::Range(least, most).description(""))
      ->type_name("SIZE");
}

CLI::Option* AddList(CLI::App& app, const char* name, std::vector<std::string>& list,
                     const char* type, const char* help) {
  const CLI::Validator trim([](std::string& text) { return absl::StripAsciiWhitespace(&text), ""; },
                            "");
  return app.add_option(name, list, help)->delimiter(',')->transform(trim)->type_name(type);
}

// An empty path is more often an unset variable than a wish for no protection.
void AddFile(CLI::App& app, const char* name, std::string& path, const char* help) {
  app.add_option(name, path, help)
      ->check([](const std::string& text) { return text.empty() ? "is empty" : ""; })
      ->type_name("FILE");
}

// Reads NAME[=ROWS].
void AddBatch(const std::string& text, std::map<std::string, int64_t>& max_batches) {
  constexpr int64_t kDefaultRows = 16;
  const size_t equals = text.find('=');
  int64_t rows = kDefaultRows;
  if (equals != std::string::npos &&
      (!absl::SimpleAtoi(text.substr(equals + 1), &rows) || rows < 2)) {
    throw CLI::ValidationError(
        absl::StrCat("is ", Quoted(text), ", expected NAME, or NAME=ROWS with 2 or more"));
  }
  max_batches[std::string(absl::StripAsciiWhitespace(text.substr(0, equals)))] = rows;
}

}  // namespace

std::variant<Config, int> ParseConfig(int argc, const char* const* argv) {
  Config config{.threads = AvailableCores()};
  Engine::Options& engine = config.engine;
  // The rest is for gRPC's buffers, the code, and the page cache of mapped segments.
  engine.memory_limit_bytes = AvailableMemoryBytes() / 2;
  std::vector<std::string> read_globs;
  std::vector<std::string> write_globs;
  std::vector<std::string> batches;

  CLI::App app("Reduces, scatters and reorders tensors for gRPC and HTTP clients.",
               "tensormill-server");
  app.set_version_flag("--version", std::string("tensormill-server ") + kVersion);
  app.footer(
      "A SIZE is like 512MiB or 2GB. A list takes commas, or its flag again.\n"
      "Each flag is also a variable: --memory-limit is TENSORMILL_MEMORY_LIMIT.");
  AddList(app, "--listen", config.listen, "ADDR",
          "HOST:PORT or unix:PATH [127.0.0.1:50051 and tensormill.sock in the runtime directory]");
  const CLI::Option* http =
      app.add_option("--http", config.http,
                     "Where HTTP and the status page are served, or off [127.0.0.1:9466, or off "
                     "with --listen]")
          ->type_name("HOST:PORT");
  AddList(app, "--http-hosts", config.http_hosts, "GLOB",
          "Public host names under which HTTP may be called");
  app.add_option("--metrics", config.metrics, "Where /metrics is served, or off")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  app.add_option("--models", config.models,
                 "Serves its .txtpb pipelines and .onnx networks [the installed pipelines]")
      ->type_name("DIR");
  app.add_option("--state-dir", config.state_dir,
                 "Where resident tensors are saved, or off [under $XDG_STATE_HOME/tensormill]")
      ->check([](const std::string& text) { return text.empty() ? "is empty" : ""; })
      ->type_name("DIR");
  app.add_option("--save-seconds", engine.save_seconds, "A crash loses at most this long's writes")
      ->check(CLI::Range(0.05, 86400.0))
      ->capture_default_str();
  app.add_option("--threads", config.threads, "CPU threads for one request [the cores it may use]")
      ->check(CLI::Range(1, 1024));
  AddSize(app, "--memory-limit", engine.memory_limit_bytes,
          "Host memory for tensors [half the container's or the machine's]", kMiB, kMaxTensorBytes);
  const CLI::Option* resident_limit =
      AddSize(app, "--resident-limit", engine.resident_limit_bytes,
              "For all resident tensors [half the memory limit]", 0, kMaxTensorBytes);
  const CLI::Option* max_message = AddSize(
      app, "--max-message", engine.admission.max_message_bytes,
      "The largest request [1GiB, or half the memory limit if that is less]", 1024, 2047 * kMiB);
  app.add_option("--max-queue", engine.admission.max_queue, "Requests that may wait in each queue")
      ->check(CLI::Range(1, 1 << 20))
      ->capture_default_str();
  app.add_option("--max-streams", engine.admission.max_streams, "Streams that may be open at once")
      ->check(CLI::Range(1, 1 << 20))
      ->capture_default_str();
  AddFile(app, "--tls-cert", config.tls.cert, "Serves TCP with TLS and this PEM certificate chain");
  AddFile(app, "--tls-key", config.tls.key, "Its private key");
  AddFile(app, "--tls-client-ca", config.tls.ca, "Asks callers for a certificate signed by this");
  AddFile(app, "--token-file", config.token_file, "Asks callers for the bearer token in this file");
  AddList(app, "--shm-read", read_globs, "GLOB",
          "Segments that any caller may read, beside its own tensormill-*");
  AddList(app, "--shm-write", write_globs, "GLOB", "Segments that any caller may write, likewise");
  app.add_flag("--shm-allow-tcp", engine.shared_memory.allow_tcp,
               "Lets callers on TCP use shared memory too");
  app.add_option("--gpu-module", config.gpu_module,
                 "The GPU module to load, or none [those installed with the server]")
      ->type_name("PATH");
  app.add_flag("--require-gpu", config.require_gpu, "Fails to start, or to be ready, with no GPU");
  app.add_option("--gpu-streams", config.gpu.streams_per_device, "Streams on each GPU")
      ->check(CLI::Range(1, 64))
      ->capture_default_str();
  app.add_option("--gpu-hang-seconds", config.gpu.hang_seconds,
                 "A GPU that takes longer over one request leaves service")
      ->check(CLI::Range(0.001, 86400.0))
      ->capture_default_str();
  app.add_option("--gpu-crash-limit", config.gpu_crash_limit,
                 "A GPU on which the server crashes this often in a day is set aside; 0 is never")
      ->check(CLI::Range(0, 100))
      ->capture_default_str();
  networks::Options& networks = config.networks;
  app.add_option("--network-runtime", networks.runtime, "The flavour of ONNX Runtime")
      ->check(CLI::IsMember({"cpu", "vulkan", "migraphx", "cuda", "openvino"}))
      ->capture_default_str();
  const CLI::Option* network_threads =
      app.add_option("--network-threads", networks.threads,
                     "CPU threads for one run of a network [--threads, and at most 8]")
          ->check(CLI::Range(1, 1024));
  const CLI::Option* network_limit = AddSize(
      app, "--network-limit", networks.memory_limit_bytes,
      "For all networks' workers [three quarters of the memory limit]", kMiB, kMaxTensorBytes);
  app.add_option("--network-hang-seconds", networks.hang_seconds,
                 "A worker that takes longer over one run is replaced")
      ->check(CLI::Range(0.1, 86400.0))
      ->capture_default_str();
  AddList(app, "--batch", batches, "NAME[=ROWS]",
          "Networks whose concurrent calls may be joined, up to ROWS [16]")
      ->each([&](const std::string& text) { AddBatch(text, config.max_batches); });
  frigate::Options& frigate = config.frigate;
  app.add_option("--frigate-detector", frigate.endpoint,
                 "Serves Frigate's zmq detectors on ipc://PATH or tcp://HOST:PORT [off]")
      ->type_name("ENDPOINT");
  AddList(app, "--frigate-peers", frigate.peers, "CIDR",
          "The only hosts that may connect to it [any, which beyond loopback get only --models]");
  AddSize(app, "--frigate-upload-limit", frigate.max_upload_bytes,
          "The largest model that Frigate may upload [256MiB]", 1, 2047 * kMiB);
  app.add_option("--frigate-max-uploads", frigate.max_uploads,
                 "Uploaded models at one time; with 0, only those in --models are served")
      ->check(CLI::Range(0, 64))
      ->capture_default_str();
  app.add_flag("--bdp-probe", config.bdp_probe,
               "Grows HTTP/2 windows for distant callers; waiting calls then take memory");
  app.add_option("--max-connection-seconds", config.max_connection_seconds,
                 "Then callers connect anew, and so find new replicas [no limit]")
      ->check(CLI::Range(0.0, 86400.0));
  app.add_option("--drain-seconds", config.drain_seconds,
                 "After SIGTERM, serves on for this long while health says NOT_SERVING")
      ->check(CLI::Range(0.0, 86400.0))
      ->capture_default_str();
  app.add_flag("--self-test", config.self_test,
               "Checks every op on each GPU against the CPU, and exits");
  app.add_option("--grace-seconds", config.grace_seconds, "For accepted work, after SIGTERM")
      ->check(CLI::Range(0.0, 86400.0))
      ->capture_default_str();
  app.add_option("--log-level", config.log_level, "At debug, each call is logged with its times")
      ->check(CLI::IsMember({"debug", "info", "warn", "error"}))
      ->capture_default_str();
  try {
    app.parse(argc, argv);
    ReadVariables(app);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }

  if (http->empty()) config.http = config.listen.empty() ? "127.0.0.1:9466" : "off";
  config.gpu.spinning_jobs = config.threads / 2;
  if (resident_limit->empty()) engine.resident_limit_bytes = engine.memory_limit_bytes / 2;
  if (max_message->empty()) {
    engine.admission.max_message_bytes = std::min(1024 * kMiB, engine.memory_limit_bytes / 2);
  }
  networks.threads = std::min(network_threads->empty() ? 8 : networks.threads, config.threads);
  networks.cpu_slots = config.threads / networks.threads;
  networks.memory_limit_bytes =
      network_limit->empty() ? engine.memory_limit_bytes / 4 * 3
                             : std::min(networks.memory_limit_bytes, engine.memory_limit_bytes);
  networks.max_queue = engine.admission.max_queue;
  engine.admission.FitTo(engine.memory_limit_bytes);
  // As in a request, a name may start with a slash.
  const auto add_globs = [](const std::vector<std::string>& more, std::vector<std::string>& globs) {
    for (const std::string& glob : more)
      globs.push_back(glob.substr(glob.starts_with('/') ? 1 : 0));
  };
  add_globs(read_globs, engine.shared_memory.read_grants);
  add_globs(write_globs, engine.shared_memory.write_grants);
  return config;
}

}  // namespace tensormill
