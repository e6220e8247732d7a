#include "server/doors/frigate/door.h"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <optional>
#include <thread>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "server/doors/frigate/protocol.h"
#include "server/doors/frigate/report.h"
#include "server/doors/frigate/socket.h"
#include "server/doors/frigate/uploads.h"
#include "spdlog/spdlog.h"

namespace tensormill::frigate {
namespace {

// One connection. Work on its behalf holds it too.
struct Detector {
  enum class Stage : uint8_t {
    kUnknown,
    kAsked,     // for its upload
    kUploaded,  // and waits for the reply
    kReady,
    kRefused
  };

  void Enter(Stage next) {
    stage = next;
    entered = Clock::now();
  }

  Stage stage = Stage::kUnknown;
  Clock::time_point entered = Clock::now();
  Clock::time_point last_heard = entered;
  std::optional<Envelope> waiting;  // of the request that has no reply yet
  int64_t handshake_messages = 0;
  std::string model_name = Quoted("");
  std::shared_ptr<Model> model;
  absl::Status refusal;
  std::atomic<bool> gone = false;
};

using DetectorPtr = std::shared_ptr<Detector>;
using Stage = Detector::Stage;

DetectorState StateOf(Stage stage) {
  if (stage == Stage::kUnknown) return DetectorState::kUnknown;
  if (stage == Stage::kReady) return DetectorState::kReady;
  return stage == Stage::kRefused ? DetectorState::kRefused : DetectorState::kHandshaking;
}

class OpenDoor final : public Door, Socket::Handler {
 public:
  OpenDoor(Options options, Entrance entrance, service::Service& service,
           networks::Repository& repository)
      : options_(std::move(options)),
        entrance_(std::move(entrance)),
        admission_(service.engine().admission()),
        uploads_(options_, service, repository, mailbox_) {
    service.metrics().Add(report_.registry());
  }

  ~OpenDoor() override { Close(); }

  absl::Status OpenSocket() {
    void* module = dlopen(options_.module.c_str(), RTLD_NOW);
    const void* open = module != nullptr ? dlsym(module, kOpenSymbol) : nullptr;
    if (open == nullptr) return Invalid("--frigate-detector needs libzmq: ", dlerror());
    TM_ASSIGN_OR_RETURN(
        socket_, (*static_cast<Socket::Open* const*>(open))(options_.peers, max_frame_bytes()));
    return absl::OkStatus();
  }

  absl::Status Start() override {
    TM_RETURN_IF_ERROR(socket_->Accept(std::move(entrance_.sockets), entrance_.is_unix));
    drained_ = false;
    thread_ = std::thread([this] { Serve(); });
    return absl::OkStatus();
  }

  void Drain() override {
    mailbox_.Post([this] { draining_ = true; });
  }

  bool drained() const override { return drained_; }

  void Close() override {
    mailbox_.Post([this] { closing_ = true; });
    if (thread_.joinable()) thread_.join();
  }

 private:
  void Serve() {
    while (!closing_ && (!draining_ || OwesReplies())) {
      const bool is_idle = detectors_.empty() && uploads_.count() == 0;
      socket_->Poll(mailbox_.descriptor(), std::chrono::milliseconds(is_idle ? -1 : 100), *this);
      mailbox_.Deliver();
      Review();
    }
    for (const auto& [connection, detector] : detectors_) detector->gone = true;
    socket_.reset();
    drained_ = true;
  }

  bool OwesReplies() const {
    return std::ranges::any_of(detectors_, [&](const auto& entry) {
      const Detector& detector = *entry.second;
      return detector.waiting || (detector.stage == Stage::kAsked &&
                                  Clock::now() - detector.entered < options_.last_upload);
    });
  }

  // Does what time, or the end of a load, has made due.
  void Review() {
    const Clock::time_point now = Clock::now();
    Census census;
    for (const auto& [connection, detector] : detectors_) {
      ReviewHandshake(*detector, now);
      ++census.detectors[static_cast<size_t>(StateOf(detector->stage))];
      census.quiet_seconds = std::max(census.quiet_seconds, ToSeconds(now - detector->last_heard));
    }
    uploads_.Sweep(now);
    census.uploads = uploads_.count();
    report_.Set(census);
    LimitBuffers();
  }

  void ReviewHandshake(Detector& detector, Clock::time_point now) {
    const Model* model = detector.model.get();
    const bool has_settled = model != nullptr && !model->loading();
    if (has_settled && !model->status().ok()) return Refuse(detector, model->status());
    if (detector.stage != Stage::kUploaded) return;
    // After a no or no answer, Frigate would not try again. After a yes, it does with the next
    // server.
    if (!has_settled && !draining_ && now - detector.entered < options_.longest_handshake) return;
    detector.Enter(Stage::kReady);
    report_.Count(Event::kHandshakeAccepted);
    Reply(detector, {AnswerUpload(absl::OkStatus())});
  }

  // libzmq bounds a frame, but not the frames of a message, and does not tell what it holds or for
  // whom. So it is taken to hold whatever of the heap gRPC cannot.
  void LimitBuffers() {
    const int64_t limit_bytes = admission_.options().transport_quota_bytes + max_frame_bytes();
    if (admission_.unexplained_heap_bytes() <= limit_bytes) return;
    if (Clock::now() - last_purge_ < std::chrono::milliseconds(50)) return;
    last_purge_ = Clock::now();
    for (const auto& [connection, detector] : detectors_) {
      socket_->End(connection);
      report_.Count(Event::kTooMuchBuffered,
                    absl::StrCat("messages that are still arriving take over ", limit_bytes,
                                 " bytes, so connections are ended; see --memory-limit"));
    }
  }

  void OnConnect(int connection) override {
    detectors_[connection] = std::make_shared<Detector>();
    if (detectors_.size() <= options_.max_connections) return;
    // A detector that has its model keeps its place. Of the others, the quietest makes room.
    std::vector<std::pair<Clock::time_point, int>> others;
    for (const auto& [number, detector] : detectors_) {
      if (detector->stage == Stage::kReady || detector->stage == Stage::kUploaded) continue;
      others.emplace_back(detector->last_heard, number);
    }
    const int quietest = std::ranges::min(others).second;
    socket_->End(quietest);
    detectors_.extract(quietest).mapped()->gone = true;
    report_.Count(Event::kTooManyConnections,
                  absl::StrCat("over ", options_.max_connections, " connections, so one is ended"));
  }

  void OnLeave(int connection) override {
    const auto entry = detectors_.extract(connection);
    if (entry.empty()) return;
    Detector& detector = *entry.mapped();
    detector.gone = true;
    detector.model.reset();
    if (detector.stage == Stage::kAsked) {
      report_.Count(Event::kHandshakeRefused,
                    absl::StrCat("model ", detector.model_name,
                                 ": the connection ended before the file came, as it does for one "
                                 "of over ",
                                 max_frame_bytes(), " bytes; see --frigate-upload-limit"));
    } else if (detector.stage == Stage::kReady && detector.waiting) {
      report_.Count(Event::kCropLate,
                    absl::StrCat("model ", detector.model_name,
                                 ": a detector gave up waiting for its detections; use a faster "
                                 "model, or raise Frigate's request_timeout_ms"));
    }
  }

  void OnTurnedAway() override {
    report_.Count(Event::kUnlistedPeer,
                  "a connection was turned away: it is not among --frigate-peers, or the server "
                  "has too many open files");
  }

  void OnMessage(int connection, Envelope envelope, std::vector<Frame> body) override {
    const auto found = detectors_.find(connection);
    if (found == detectors_.end()) return;  // it is being ended
    const DetectorPtr& detector = found->second;
    if (envelope.empty() || detector->waiting) {
      return report_.Count(Event::kMalformed,
                           "a message was dropped: expected one at a time, from a REQ socket");
    }
    detector->waiting = std::move(envelope);
    detector->last_heard = Clock::now();
    const absl::StatusOr<Header> header = ParseHeader(body.empty() ? "" : body.front().bytes);
    if (!header.ok()) return Answer(*detector, header.status());
    const absl::StatusOr<Frame> payload = body.size() == 2
                                              ? absl::StatusOr<Frame>(body[1])
                                              : Invalid("expected one frame after the header");
    if (header->purpose == Header::Purpose::kCrop) return OnCrop(detector, header->crop, payload);

    ++detector->handshake_messages;
    detector->model.reset();
    detector->model_name = Quoted(header->model_name);
    if (header->purpose == Header::Purpose::kModelData) return OnUpload(detector, payload);
    detector->Enter(Stage::kAsked);
    Reply(*detector, {AskForUpload()});
  }

  void OnUpload(const DetectorPtr& detector, const absl::StatusOr<Frame>& file) {
    detector->Enter(Stage::kUploaded);
    if (!file.ok()) return Refuse(*detector, file.status());
    if (draining_) return;
    auto found = [this, detector, number = detector->handshake_messages](
                     absl::StatusOr<std::shared_ptr<Model>> model) {
      if (detector->gone || detector->handshake_messages != number) return;
      if (!model.ok()) return Refuse(*detector, model.status());
      detector->model = *std::move(model);
    };
    uploads_.Find(*file, detector->gone, std::move(found));
  }

  void Refuse(Detector& detector, absl::Status cause) {
    const bool awaits_verdict = detector.stage == Stage::kUploaded;
    detector.Enter(Stage::kRefused);
    detector.refusal = std::move(cause);
    detector.model.reset();
    report_.Count(
        Event::kHandshakeRefused,
        absl::StrCat("model ", detector.model_name, " is refused: ", detector.refusal.message()));
    if (awaits_verdict) Reply(detector, {AnswerUpload(detector.refusal)});
  }

  void OnCrop(const DetectorPtr& detector, const absl::StatusOr<CropKind>& kind,
              const absl::StatusOr<Frame>& crop) {
    if (draining_) return Answer(*detector, absl::UnavailableError("the server is stopping"));
    if (detector->stage == Stage::kRefused && Clock::now() - detector->entered < options_.retry) {
      return Answer(*detector, detector->refusal);
    }
    if (detector->model == nullptr) {
      detector->waiting.reset();
      return report_.Count(Event::kCropWithoutModel,
                           "a crop came with no handshake, as after a restart of this server; it "
                           "gets no reply, so that Frigate sends its model");
    }
    if (!kind.ok()) return Answer(*detector, kind.status());
    if (!crop.ok()) return Answer(*detector, crop.status());
    detector->model->Detect(*kind, crop->bytes, detector->gone,
                            [this, detector](const absl::StatusOr<std::string>& rows) {
                              if (!detector->gone) Answer(*detector, rows);
                            });
  }

  void Answer(Detector& detector, const absl::StatusOr<std::string>& rows) {
    if (rows.ok()) {
      report_.Count(Event::kCropAnswered);
      return Reply(detector, {kRowsHeader, *rows});
    }
    report_.Count(Event::kCropFailed, absl::StrCat("model ", detector.model_name,
                                                   " detects nothing: ", rows.status().message()));
    Reply(detector, {kRowsHeader, std::string(kRows * kColumns * sizeof(float), '\0')});
  }

  void Reply(Detector& detector, std::initializer_list<std::string_view> body) {
    socket_->Send(*detector.waiting, body);
    detector.waiting.reset();
  }

  int64_t max_frame_bytes() const {
    return std::max(options_.max_crop_bytes, uploads_.max_file_bytes());
  }

  const Options options_;
  Entrance entrance_;
  const Admission& admission_;
  Mailbox mailbox_;
  std::atomic<bool> drained_ = true;
  std::thread thread_;

  // The rest is for that thread alone.
  Report report_;
  Uploads uploads_;
  std::unique_ptr<Socket> socket_;
  std::map<int, DetectorPtr> detectors_;  // by connection
  Clock::time_point last_purge_;
  bool draining_ = false;
  bool closing_ = false;
};

}  // namespace

absl::StatusOr<std::string> ListenAddressOf(const std::string& endpoint) {
  absl::string_view rest = endpoint;
  // An abstract socket, whose name starts with @, has no permissions to keep anyone out.
  if (absl::ConsumePrefix(&rest, "ipc://") && !rest.empty() && rest[0] != '@' && rest != "*") {
    return absl::StrCat("unix:", rest);
  }
  rest = endpoint;
  if (absl::ConsumePrefix(&rest, "tcp://") && absl::StrContains(rest, ':') &&
      !absl::StartsWith(rest, "unix:")) {
    const bool is_wildcard = absl::ConsumePrefix(&rest, "*");
    return absl::StrCat(is_wildcard ? "0.0.0.0" : "", rest);
  }
  return Invalid("--frigate-detector is ", Quoted(endpoint),
                 ", expected ipc://PATH or tcp://HOST:PORT");
}

absl::StatusOr<std::unique_ptr<Door>> Door::Open(Options options, Entrance entrance,
                                                 service::Service& service,
                                                 networks::Repository& repository) {
  if (entrance.is_unix && !options.peers.empty()) {
    return Invalid("--frigate-peers is set, expected a tcp:// endpoint beside it");
  }
  if (!entrance.is_loopback && options.peers.empty()) {
    if (service.catalogue()->networks.empty()) {
      return Invalid("other hosts can reach ", options.endpoint,
                     ", expected --frigate-peers with those that may upload a model, or --models "
                     "with the networks that any may use");
    }
    options.max_uploads = 0;
    spdlog::warn(
        "anyone who can reach {} can use the networks in --models, and no others; see "
        "--frigate-peers",
        options.endpoint);
  } else if (options.max_uploads == 0 && service.catalogue()->networks.empty()) {
    return Invalid("--frigate-max-uploads is 0, expected --models with a network beside it");
  }
  auto door =
      std::make_unique<OpenDoor>(std::move(options), std::move(entrance), service, repository);
  TM_RETURN_IF_ERROR(door->OpenSocket());
  return door;
}

}  // namespace tensormill::frigate
