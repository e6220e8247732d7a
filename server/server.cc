#include "server/server.h"

#include <malloc.h>
#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <optional>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "kernels/core/status_macros.h"
#include "kernels/cpu/backend.h"
#include "server/acceptor.h"
#include "server/doors/direct/door.h"
#include "server/doors/frigate/door.h"
#include "server/doors/grpc/door.h"
#include "server/doors/http/door.h"
#include "server/gpus.h"
#include "server/host.h"
#include "server/listeners.h"
#include "server/networks/repository.h"
#include "spdlog/spdlog.h"

namespace tensormill {
namespace {

constexpr int64_t kMiB = 1 << 20;
// Of an HTTP port, beside those that may have a call under way.
constexpr int kSpareConnections = 1024;

std::filesystem::path DefaultStateDirectoryOf(const Config& config) {
  std::vector<std::string> addresses(config.listen.size());
  std::ranges::transform(config.listen, addresses.begin(), CanonicalAddress);
  return DefaultStateDirectory(std::move(addresses));
}

// Empty if nothing is to be saved.
std::filesystem::path PrepareStateDirectory(const Config& config) {
  if (config.state_dir == "off") return {};
  if (!config.state_dir.empty()) {
    // It is made now, so that a second server finds it held. A default one has its addresses for
    // that.
    const std::filesystem::path directory = std::filesystem::absolute(config.state_dir);
    MakeStateDirectory(directory).IgnoreError();  // the saver reports what is wrong with it
    return directory;
  }
  return DefaultStateDirectoryOf(config);
}

// Where a crash on a GPU is noted. The last is for a server whose state directory is off, full or
// read-only, and is named after its addresses as a default one is.
std::vector<std::filesystem::path> GpuCrashFiles(const Config& config,
                                                 const std::filesystem::path& state_directory) {
  if (config.gpu_crash_limit == 0 || config.gpu_module == "none") return {};
  std::vector<std::filesystem::path> files;
  if (!state_directory.empty()) files.push_back(state_directory / "gpu-crashes");
  const char* runtime = std::getenv("XDG_RUNTIME_DIR");
  files.push_back(std::filesystem::path(runtime != nullptr && *runtime == '/' ? runtime : "/tmp") /
                  absl::StrCat("tensormill-", geteuid(), "-",
                               DefaultStateDirectoryOf(config).filename().string(),
                               ".gpu-crashes"));
  return files;
}

absl::StatusOr<access::Tls> ReadServerTls(const access::Tls& paths) {
  absl::StatusOr<access::Tls> tls = access::ReadTls(paths);
  if (!tls.ok() || !paths.cert.empty() || paths.ca.empty()) return tls;
  return Invalid("--tls-client-ca is set, expected --tls-cert and --tls-key beside it");
}

absl::StatusOr<networks::Options> FindNetworkRuntime(const Config& config) {
  networks::Options options = config.networks;
  const std::filesystem::path modules = InstallPrefix() / "lib/tensormill";
  // Nothing takes signals until the networks have loaded, which can be minutes.
  options.interrupted = [] {
    sigset_t pending;
    sigpending(&pending);
    return sigismember(&pending, SIGINT) == 1 || sigismember(&pending, SIGTERM) == 1;
  };
  options.worker_program = modules / "tensormill-worker";
  options.library = modules / "onnxruntime" / options.runtime / "libonnxruntime.so";
  if (options.runtime == networks::kCpu || std::filesystem::exists(options.library)) return options;
  return Invalid("--network-runtime is ", options.runtime, ", and ", options.library.string(),
                 " is missing; `make build NETWORK_RUNTIME=", options.runtime, "` installs it");
}

// Empty if there is none.
std::filesystem::path ModelsDirectory(const Config& config) {
  if (!config.models.empty()) return config.models;
  const std::filesystem::path installed = InstallPrefix() / "share/tensormill/pipelines";
  return std::filesystem::exists(installed) ? installed : std::filesystem::path();
}

absl::StatusOr<std::optional<Listener>> ListenUnlessOff(const std::string& address,
                                                        const char* flag) {
  if (address == "off") return std::nullopt;
  return OpenTcpListener(address, flag);
}

// None if there is to be no such door.
absl::StatusOr<std::optional<Listener>> ListenForFrigate(const std::string& endpoint) {
  if (endpoint.empty() || endpoint == "off") return std::nullopt;
  TM_ASSIGN_OR_RETURN(const std::string address, frigate::ListenAddressOf(endpoint));
  absl::StatusOr<std::vector<Listener>> listeners = OpenListeners({address});
  if (listeners.ok()) return std::move(listeners->front());
  return Invalid(absl::StrReplaceAll(listeners.status().message(),
                                     {{"--listen", "--frigate-detector"}, {address, endpoint}}));
}

class RunningServer final : public Server {
 public:
  explicit RunningServer(Config config) : config_(std::move(config)) {}

  ~RunningServer() override { Stop(); }

  bool Stop() override {
    if (std::exchange(stopping_, true) || grpc_ == nullptr) return true;
    service_->ready = false;
    // A balancer needs a while to notice, and sends callers meanwhile.
    for (const auto start = Clock::now(); SecondsSince(start) < config_.drain_seconds; Maintain()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
    service_->running = false;
    // Whoever stops the server may not wait for the whole grace period.
    if (Saver* saver = engine_->saver()) saver->Flush([](const absl::Status& /*saved*/) {});
    const auto grace = std::chrono::duration<double>(config_.grace_seconds);
    const auto deadline = Clock::now() + grace;
    frigate_listener_.reset();  // a detector that connects from now on waits for the next server
    if (frigate_) frigate_->Drain();
    while (!engine_->admission().Drain(std::chrono::milliseconds(100)) && Clock::now() < deadline)
      Maintain();
    for (; frigate_ && !frigate_->drained() && Clock::now() < deadline; Maintain()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    networks_->Close();
    if (frigate_) frigate_->Close();
    acceptor_.reset();
    direct_->Close();
    grpc_->Close();
    if (http_) http_->Close();
    engine_->WaitUntilIdle();
    return engine_->SaveState();
  }

  absl::Status Start() {
    TM_ASSIGN_OR_RETURN(std::vector<Listener> listeners, OpenListeners(config_.listen));
    TM_ASSIGN_OR_RETURN(frigate_listener_, ListenForFrigate(config_.frigate.endpoint));
    TM_ASSIGN_OR_RETURN(std::optional<Listener> http, ListenUnlessOff(config_.http, "--http"));
    TM_ASSIGN_OR_RETURN(std::optional<Listener> metrics,
                        ListenUnlessOff(config_.metrics, "--metrics"));
    TM_ASSIGN_OR_RETURN(access::Tls tls, ReadServerTls(config_.tls));
    service::Service::Options options;
    if (!config_.token_file.empty()) {
      TM_ASSIGN_OR_RETURN(options.token, access::ReadToken(config_.token_file));
    }
    const std::filesystem::path state_directory = PrepareStateDirectory(config_);
    TM_ASSIGN_OR_RETURN(Gpus gpus, LoadGpus(config_, GpuCrashFiles(config_, state_directory)));
    if (gpus.devices.empty()) spdlog::info("no usable GPU, so every request runs on the CPU");
    StartEngine(std::move(gpus.devices), state_directory);
    TM_RETURN_IF_ERROR(engine_->RestoreState());
    TM_ASSIGN_OR_RETURN(networks::Options runtime, FindNetworkRuntime(config_));
    networks_ = std::make_shared<networks::Repository>(std::move(runtime), engine_->stores());
    options.models = {ModelsDirectory(config_), [this](auto files, auto& previous, auto& report) {
                        return networks_->LoadFiles(files, previous, config_.max_batches, report);
                      }};
    options.unused_backends = std::move(gpus.unused);
    service_.emplace(*engine_, std::move(options));
    TM_RETURN_IF_ERROR(LoadModels());
    service_->metrics().Add(networks_);
    gpu_metrics_ = std::move(gpus.metrics);
    service_->metrics().Add(gpu_metrics_);
    if (frigate_listener_) TM_RETURN_IF_ERROR(OpenFrigateDoor(*frigate_listener_));
    kserve_.emplace(*service_);
    TM_ASSIGN_OR_RETURN(
        grpc_, grpc_door::Door::Open(*service_, *kserve_,
                                     {.tls = tls,
                                      .working_threads = borrowed_threads(),
                                      .bdp_probe = config_.bdp_probe,
                                      .max_connection_seconds = config_.max_connection_seconds}));
    direct_.emplace(*service_, config_.threads,
                    [this](int descriptor) { grpc_->AdoptUnix(descriptor); });
    for (Listener& listener : listeners) ServeGrpc(listener);
    if (http) TM_RETURN_IF_ERROR(ServeHttp(listeners.emplace_back(*std::move(http)), tls));
    if (metrics) TM_RETURN_IF_ERROR(ServeMetrics(listeners.emplace_back(*std::move(metrics))));
    acceptor_.emplace(std::move(listeners));
    // Last, since Frigate does not repeat a first handshake that a failed start has taken.
    return frigate_ ? frigate_->Start() : absl::OkStatus();
  }

  void Reload() override {
    service_->reloader().Submit({}, [](const service::Reloader::Outcome& /*logged*/) {});
  }

  void Maintain() override {
    grpc_->Tick();
    if (http_) http_->Tick();
    if (metrics_) metrics_->Tick();
    engine_->Maintain();
    networks_->Maintain();
    const Devices& devices = engine_->devices();
    const auto is_working_gpu = [](const auto& device) {
      return device->gpu() != nullptr && device->gpu()->health().ok();
    };
    service_->ready =
        !stopping_ && (!config_.require_gpu || std::ranges::any_of(devices, is_working_gpu));

    // Trimming under load would bring back the page faults that the heap's settings avoid.
    constexpr int kTicksUntilTrim = 20;
    const int64_t requests = engine_->requests();
    quiet_ticks_ = std::exchange(requests_seen_, requests) == requests ? quiet_ticks_ + 1 : 0;
    if (quiet_ticks_ == kTicksUntilTrim) malloc_trim(0);
  }

 private:
  absl::Status LoadModels() {
    TM_ASSIGN_OR_RETURN(const std::vector<ModelFile> files, service_->reloader().ListFiles());
    for (const auto& batch : config_.max_batches) {
      const auto is_it = [&](const ModelFile& file) {
        return file.is_network() && file.name == batch.first;
      };
      if (std::ranges::any_of(files, is_it)) continue;
      return Invalid("--batch names ", Quoted(batch.first), ", expected a network in ",
                     ModelsDirectory(config_).string());
    }
    return service_->reloader().Start();
  }

  void StartEngine(std::vector<std::unique_ptr<GpuDevice>> gpus,
                   const std::filesystem::path& state_directory) {
    Engine::Options options = config_.engine;
    options.borrowed_threads = borrowed_threads();
    // Each mapping holds a file, and connections need some too.
    options.shared_memory.max_kept =
        std::min<size_t>(options.shared_memory.max_kept, MaxOpenFiles() / 4);
    options.state_directory = state_directory;
    engine_.emplace(options, cpu::MakeBackend({.threads = config_.threads}), std::move(gpus));
    for (const std::unique_ptr<Device>& device : engine_->devices()) {
      spdlog::info("{}: {}; {} {}", device->name(), device->backend().description(),
                   device->backend().parallelism(),
                   device->gpu() != nullptr ? "streams" : "threads");
    }
    spdlog::info("memory limit {} MiB, of which resident tensors may take {} MiB",
                 options.memory_limit_bytes / kMiB, options.resident_limit_bytes / kMiB);
  }

  void WarnIfExposed(const Listener& listener) const {
    if (listener.is_loopback) return;
    if (config_.token_file.empty() && config_.tls.ca.empty()) {
      spdlog::warn(
          "anyone who can reach {} can use this server; see --token-file and --tls-client-ca",
          listener.address);
    } else if (config_.tls.cert.empty()) {
      spdlog::warn("the token comes to {} unencrypted; see --tls-cert", listener.address);
    }
  }

  void ServeGrpc(Listener& listener) {
    spdlog::info("listening on {}", listener.address);
    WarnIfExposed(listener);
    listener.adopt = [this, is_unix = listener.is_unix(),
                      socket = listener.sockets.front().descriptor()](int descriptor) {
      is_unix ? direct_->Adopt(descriptor) : grpc_->AdoptTcp(descriptor, socket);
    };
  }

  absl::Status ServeHttp(Listener& listener, const access::Tls& tls) {
    std::vector<std::string> hosts = config_.http_hosts;
    // With TLS, the certificate tells a browser that the server is not a page's own.
    hosts.push_back(tls.cert.empty() ? config_.http : "*");
    const int threads = std::min(config_.threads, 4);
    const auto connections = std::min<size_t>(
        config_.engine.admission.max_streams + kSpareConnections, MaxOpenFiles() / 2);
    TM_ASSIGN_OR_RETURN(
        http_,
        http::Server::Open(*service_, http::MakeDoorHandler(*service_, *kserve_, hosts, threads),
                           {threads, connections, tls}));
    spdlog::info("HTTP and the status page on {}://{}", tls.cert.empty() ? "http" : "https",
                 listener.address);
    WarnIfExposed(listener);
    listener.adopt = std::bind_front(&http::Server::Adopt, http_.get());
    return absl::OkStatus();
  }

  absl::Status ServeMetrics(Listener& listener) {
    std::vector<std::string> hosts = config_.http_hosts;
    hosts.push_back(config_.metrics);
    const auto connections = std::clamp<size_t>(MaxOpenFiles() / 64, 4, kSpareConnections);
    TM_ASSIGN_OR_RETURN(metrics_,
                        http::Server::Open(*service_, http::MakeMetricsHandler(*service_, hosts),
                                           {.max_connections = connections}));
    spdlog::info("metrics on {}", listener.address);
    listener.may_use_reserve = true;
    listener.adopt = std::bind_front(&http::Server::Adopt, metrics_.get());
    return absl::OkStatus();
  }

  absl::Status OpenFrigateDoor(Listener& listener) {
    frigate::Entrance entrance{std::move(listener.sockets), listener.is_unix(),
                               listener.is_loopback};
    frigate::Options options = config_.frigate;
    options.module = InstallPrefix() / "lib/tensormill/libtensormill_zmq.so";
    TM_ASSIGN_OR_RETURN(frigate_, frigate::Door::Open(std::move(options), std::move(entrance),
                                                      *service_, *networks_));
    spdlog::info("Frigate's detector on {}",
                 listener.is_unix() ? config_.frigate.endpoint : "tcp://" + listener.address);
    return absl::OkStatus();
  }

  int borrowed_threads() const { return std::min(config_.threads, 8); }

  const Config config_;
  bool stopping_ = false;
  int64_t requests_seen_ = 0;
  int64_t quiet_ticks_ = 0;
  std::shared_ptr<prometheus::Registry> gpu_metrics_;
  // Each of these uses the ones before it.
  std::optional<Engine> engine_;
  std::shared_ptr<networks::Repository> networks_;
  std::optional<service::Service> service_;
  std::optional<service::kserve::KServe> kserve_;
  std::unique_ptr<grpc_door::Door> grpc_;
  std::optional<direct::Door> direct_;
  std::unique_ptr<http::Server> http_;
  std::unique_ptr<http::Server> metrics_;
  std::optional<Listener> frigate_listener_;  // keeps the socket's file, and the door its sockets
  std::unique_ptr<frigate::Door> frigate_;
  std::optional<Acceptor> acceptor_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const Config& config) {
  auto server = std::make_unique<RunningServer>(config);
  TM_RETURN_IF_ERROR(server->Start());
  return server;
}

}  // namespace tensormill
