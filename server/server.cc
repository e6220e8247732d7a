#include "server/server.h"

#include <malloc.h>
#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <thread>
#include <utility>

#include "absl/strings/str_join.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/resource_quota.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "grpcpp/server_posix.h"
#include "kernels/core/status_macros.h"
#include "kernels/cpu/backend.h"
#include "server/acceptor.h"
#include "server/gpus.h"
#include "server/host.h"
#include "server/listeners.h"
#include "server/rpc/kserve/onnx_models.h"
#include "server/rpc/services.h"
#include "server/rpc/shedder.h"
#include "server/rpc/transport.h"
#include "spdlog/spdlog.h"

namespace tensormill {
namespace {

constexpr int64_t kMiB = 1 << 20;
// Threads that never run a long request, so that calls are accepted and health is answered.
constexpr int kFreePollers = 2;

// For messages that are still arriving. The largest must fit beside the buffers that connections
// keep, of about 1 MiB each.
rpc::Shedder::Options ArrivalLimits(const Config& config) {
  const int64_t bytes = std::max(config.engine.memory_limit_bytes / 2, config.max_message_bytes);
  return {.budget_bytes = bytes + 64 * kMiB, .grpc_quota_bytes = bytes + 256 * kMiB};
}

// What the heap holds for tensors, which the memory limit covers.
int64_t SettledHeapBytes(const Stores& stores) {
  constexpr int64_t kResidentEntryBytes = 1024;
  return stores.pool.usage().heap_bytes +
         kResidentEntryBytes * static_cast<int64_t>(stores.residents.count());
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
  std::vector<std::string> addresses(config.listen.size());
  std::ranges::transform(config.listen, addresses.begin(), CanonicalAddress);
  return DefaultStateDirectory(std::move(addresses));
}

// docs/architecture.md gives the reason for each of these.
void Tune(grpc::ServerBuilder& builder, const Config& config) {
  builder.SetMaxReceiveMessageSize(static_cast<int>(config.max_message_bytes));
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, config.bdp_probe ? 1 : 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 4 * kMiB);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  if (config.max_connection_seconds > 0) {
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS,
                               std::max(static_cast<int>(config.max_connection_seconds * 1000), 1));
  }
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  grpc::ResourceQuota quota;
  quota.Resize(ArrivalLimits(config).grpc_quota_bytes);
  quota.SetMaxThreads(rpc::kMaxBlockingThreads);
  builder.SetResourceQuota(quota);
}

// Null for no TLS.
absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> TlsCredentials(const access::Tls& paths) {
  TM_ASSIGN_OR_RETURN(const access::Tls tls, access::ReadTls(paths));
  if (paths.cert.empty()) {
    if (paths.ca.empty()) return nullptr;
    return Invalid("--tls-client-ca is set, expected --tls-cert and --tls-key beside it");
  }
  grpc::SslServerCredentialsOptions options(
      paths.ca.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                       : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = tls.ca;
  options.pem_key_cert_pairs = {{tls.key, tls.cert}};
  return grpc::SslServerCredentials(options);
}

class RunningServer final : public Server {
 public:
  explicit RunningServer(Config config) : config_(std::move(config)) {}

  ~RunningServer() override { Stop(); }

  void Stop() override {
    if (std::exchange(stopping_, true) || grpc_ == nullptr) return;
    ready_ = false;
    // A balancer needs a while to notice, and sends callers meanwhile.
    for (const auto start = Clock::now(); SecondsSince(start) < config_.drain_seconds; Maintain()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
    running_ = false;
    // Whoever stops the server may not wait for the whole grace period.
    if (Saver* saver = engine_->saver()) saver->Flush([](const absl::Status& /*saved*/) {});
    const auto grace = std::chrono::duration<double>(config_.grace_seconds);
    const auto deadline = Clock::now() + grace;
    while (!transport_->Drain(std::chrono::milliseconds(100)) && Clock::now() < deadline)
      Maintain();
    shedder_.reset();
    acceptor_.reset();
    // gRPC would wait for idle clients to acknowledge, which they may never do.
    grpc_->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(100));
    engine_->WaitUntilIdle();
    engine_->SaveState();
  }

  absl::Status Start() {
    TM_ASSIGN_OR_RETURN(std::vector<Listener> listeners, OpenListeners(config_.listen));
    if (config_.metrics != "off")
      TM_RETURN_IF_ERROR(CheckHostAndPort(config_.metrics, "--metrics"));
    TM_ASSIGN_OR_RETURN(tls_, TlsCredentials(config_.tls));
    if (!config_.token_file.empty()) {
      TM_ASSIGN_OR_RETURN(std::string token, access::ReadToken(config_.token_file));
      guard_ = rpc::Guard(std::move(token));
    }
    TM_ASSIGN_OR_RETURN(Gpus gpus, LoadGpus(config_));
    if (gpus.devices.empty()) spdlog::info("no usable GPU, so every request runs on the CPU");
    StartEngine(std::move(gpus.devices));
    TM_RETURN_IF_ERROR(engine_->RestoreState());
    const std::filesystem::path installed = InstallPrefix() / "share/tensormill/pipelines";
    if (!config_.models.empty() || std::filesystem::exists(installed)) {
      const std::string directory = config_.models.empty() ? installed.string() : config_.models;
      const auto is_taken = [](const std::string& name) {
        return IsOpLabel(name) || rpc::kserve::FindOnnxModel(name) != nullptr;
      };
      TM_ASSIGN_OR_RETURN(pipelines_,
                          rpc::LoadPipelines(directory, engine_->stores().pool, is_taken));
      const auto add_name = [](std::string* out, const auto& entry) { *out += entry.first; };
      spdlog::info("{} named pipelines: {}", pipelines_.size(),
                   absl::StrJoin(pipelines_, ", ", add_name));
    }
    metrics_.emplace(*engine_, *gate_);
    TM_RETURN_IF_ERROR(Listen(std::move(listeners), std::move(gpus.unused)));
    if (config_.metrics == "off") return absl::OkStatus();
    TM_ASSIGN_OR_RETURN(const int port, metrics_->Serve(config_.metrics));
    spdlog::info("metrics on {}", WithPort(config_.metrics, port));
    return absl::OkStatus();
  }

  void Maintain() override {
    transport_->Tick();
    gate_->Tick(Clock::now());
    engine_->Maintain();
    const Devices& devices = engine_->devices();
    const auto is_working_gpu = [](const auto& device) {
      return device->gpu() != nullptr && device->gpu()->health().ok();
    };
    ready_ = !stopping_ && (!config_.require_gpu || std::ranges::any_of(devices, is_working_gpu));

    // A reply that is not being read harms nobody until its memory is needed.
    const int64_t crowded_out = engine_->stores().pool.usage().crowded_out;
    if (std::exchange(crowded_out_seen_, crowded_out) != crowded_out) {
      if (const int count = transport_->CancelStalled(); count > 0) {
        spdlog::warn("memory is short, so {} calls that left replies unread are cancelled", count);
      }
    }

    // Trimming under load would bring back the page faults that the heap's settings avoid.
    constexpr int kTicksUntilTrim = 20;
    const int64_t requests = engine_->requests();
    quiet_ticks_ = std::exchange(requests_seen_, requests) == requests ? quiet_ticks_ + 1 : 0;
    if (quiet_ticks_ == kTicksUntilTrim) malloc_trim(0);
  }

 private:
  void StartEngine(std::vector<std::unique_ptr<GpuDevice>> gpus) {
    Engine::Options options = config_.engine;
    options.borrowed_threads = borrowed_threads();
    options.shared_memory.before_mapping = rpc::Pollers::HandOver;
    // Each mapping holds a file, and connections need some too.
    options.shared_memory.max_kept =
        std::min<size_t>(options.shared_memory.max_kept, MaxOpenFiles() / 4);
    options.state_directory = PrepareStateDirectory(config_);
    engine_.emplace(options, cpu::MakeBackend({.threads = config_.threads}), std::move(gpus));
    for (const std::unique_ptr<Device>& device : engine_->devices()) {
      spdlog::info("{}: {}; {} {}", device->name(), device->backend().description(),
                   device->backend().parallelism(),
                   device->gpu() != nullptr ? "streams" : "threads");
    }
    spdlog::info("memory limit {} MiB, of which resident tensors may take {} MiB",
                 options.memory_limit_bytes / kMiB, options.resident_limit_bytes / kMiB);
    gate_.emplace(Gate::Options{
        .readers = std::clamp<size_t>(options.memory_limit_bytes / (128 * kMiB), 2, 16),
        .mixed_bytes = options.memory_limit_bytes / 4,
        .max_waiting = static_cast<size_t>(options.max_queue),
        .has_room = [this] { return !engine_->crowded(); },
    });
  }

  absl::Status Listen(std::vector<Listener> listeners,
                      std::vector<rpc::ServerFacts::UnusedBackend> unused_backends) {
    const rpc::Core core{*engine_, *metrics_, pipelines_, guard_, running_, ready_};
    services_.push_back(
        rpc::MakeTensorService(core, {std::move(unused_backends), config_.max_message_bytes}));
    services_.push_back(rpc::MakeKServeService(core));
    services_.push_back(rpc::MakeHealthService(core));

    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    Tune(builder, config_);
    for (const rpc::Service& service : services_) builder.RegisterService(service.service.get());
    if (tls_ != nullptr) {
      tls_acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
          grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, tls_);
    }
    transport_.emplace(builder.AddCompletionQueue(), *gate_, guard_, config_.max_streams,
                       [this](const absl::Status& status, Clock::time_point arrival) {
                         metrics_->Record(kUnknownOp, {.status = status}, SecondsSince(arrival));
                       });
    grpc_ = builder.BuildAndStart();
    if (grpc_ == nullptr) return absl::InternalError("gRPC has failed to start");
    for (const rpc::Service& service : services_) transport_->Serve(service.raw_methods);
    transport_->StartThreads(borrowed_threads() + kFreePollers);
    rpc::Shedder::Options limits = ArrivalLimits(config_);
    limits.settled_bytes = [this] { return SettledHeapBytes(engine_->stores()); };
    shedder_.emplace(*transport_, std::move(limits));
    for (const Listener& listener : listeners) {
      spdlog::info("listening on {}", listener.address);
      if (listener.is_loopback) continue;
      if (config_.token_file.empty() && config_.tls.ca.empty()) {
        spdlog::warn(
            "anyone who can reach {} can use this server; see --token-file and --tls-client-ca",
            listener.address);
      } else if (tls_ == nullptr) {
        spdlog::warn("the token comes to {} unencrypted; see --tls-cert", listener.address);
      }
    }
    acceptor_.emplace(std::move(listeners), std::bind_front(&RunningServer::HandToGrpc, this));
    return absl::OkStatus();
  }

  void HandToGrpc(const Listener& listener, int descriptor) {
    if (tls_acceptor_ != nullptr && !listener.is_unix()) {
      grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection{
          .listener_fd = listener.sockets.front().descriptor(), .fd = descriptor};
      return tls_acceptor_->HandleNewConnection(&connection);
    }
    gate_->Forget(rpc::Connection::NameOf(descriptor));
    grpc::AddInsecureChannelFromFd(grpc_.get(), descriptor);
  }

  int borrowed_threads() const { return std::min(config_.threads, 8); }

  const Config config_;
  bool stopping_ = false;
  std::atomic<bool> running_ = true;
  std::atomic<bool> ready_ = true;
  std::shared_ptr<grpc::ServerCredentials> tls_;
  rpc::Guard guard_{""};
  int64_t crowded_out_seen_ = 0;
  int64_t requests_seen_ = 0;
  int64_t quiet_ticks_ = 0;
  // Each of these uses the ones before it.
  std::optional<Engine> engine_;
  std::optional<Gate> gate_;
  rpc::Pipelines pipelines_;
  std::optional<Metrics> metrics_;
  std::vector<rpc::Service> services_;
  std::optional<rpc::Transport> transport_;
  std::unique_ptr<grpc::Server> grpc_;
  std::optional<rpc::Shedder> shedder_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> tls_acceptor_;
  std::optional<Acceptor> acceptor_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const Config& config) {
  auto server = std::make_unique<RunningServer>(config);
  TM_RETURN_IF_ERROR(server->Start());
  return server;
}

}  // namespace tensormill
