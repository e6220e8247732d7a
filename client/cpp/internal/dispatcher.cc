#include "client/cpp/internal/dispatcher.h"

#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "client/cpp/internal/deadline.h"
#include "grpc/health/v1/health.pb.h"
#include "kernels/core/status_macros.h"

namespace tensormill::client::internal {
namespace {

using Offer = DirectPool::Offer;

// Says whether a call gets another attempt after its connection has failed it.
class Retries {
 public:
  explicit Retries(bool may_write) : may_lose_(!may_write) {}

  bool Allow(const Outcome& outcome) {
    if (outcome.fate == Outcome::Fate::kNotRun) return not_run_++ < 2;
    return outcome.fate == Outcome::Fate::kUnknown && absl::IsUnavailable(outcome.status) &&
           std::exchange(may_lose_, false);
  }

 private:
  bool may_lose_;
  int not_run_ = 0;
};

// A segment that the caller names may be the memory of one of its inputs.
bool WritesNamedSegment(const v1::RunRequest& message) {
  return std::ranges::any_of(message.outputs(), &v1::Output::has_shared_memory);
}

// A named pipeline may write a resident tensor that the request does not show.
bool MayWrite(const v1::RunRequest& message) {
  return !message.pipeline().empty() || WritesNamedSegment(message) ||
         std::ranges::any_of(message.outputs(), &v1::Output::has_resident);
}

template <typename Bound, typename Wire>
absl::Status CheckTensors(const char* what, const std::vector<Bound>& bound, const Wire& wire) {
  for (int i = 0; i < wire.size(); ++i) {
    if (bound[i] && !bound[i]->view.status().ok()) {
      return At(bound[i]->view.status(), what, "[", i, "]");
    }
    if (const uint32_t number = wire[i].shared_memory().attached(); number != 0) {
      return Invalid(what, "[", i, "]: attached is ", number,
                     ", expected 0: the client numbers its memory itself");
    }
  }
  return absl::OkStatus();
}

// Identifies the socket file, which each start of a server makes anew.
std::optional<std::array<int64_t, 3>> SocketFile(const char* path) {
  struct stat found = {};
  if (stat(path, &found) != 0) return std::nullopt;
  // A file system may give a new file the inode of the one that it replaces.
  return {{static_cast<int64_t>(found.st_ino), found.st_ctim.tv_sec, found.st_ctim.tv_nsec}};
}

ClientOptions WithAddress(const ClientOptions& given) {
  ClientOptions options = given;
  if (options.address.empty()) options.address = DefaultAddress();
  if (options.balance) options.reuse_streams = false;
  // gRPC would look a bare path up in DNS.
  if (options.address.find_first_of("/.") == 0) options.address.insert(0, "unix:");
  return options;
}

}  // namespace

std::shared_ptr<Dispatcher> Dispatcher::Create(const ClientOptions& options) {
  return {new Dispatcher(options), [](Dispatcher* dispatcher) {
            if (dispatcher->inherited()) return dispatcher->stand_in_.reset();
            delete dispatcher;
          }};
}

Dispatcher& Dispatcher::OfThisProcess() {
  if (!inherited()) return *this;
  std::call_once(stand_in_made_, [this] { stand_in_ = Create(options_); });
  return stand_in_->OfThisProcess();
}

Dispatcher::Dispatcher(const ClientOptions& options)
    : options_(WithAddress(options)), direct_(DirectPool::Create(options_)), grpc_(options_) {}

absl::StatusOr<Response> Dispatcher::Run(const RequestState& request) {
  TM_ASSIGN_OR_RETURN(const Settings settings, SettingsOf(request));
  const absl::Time deadline = DeadlineAfter(settings.timeout);
  const bool may_write = MayWrite(request.message);
  CheckSocketFile(may_write);

  // Each cause for another attempt can arise only so often, or once a reload, so the loop ends.
  Retries retries(may_write);
  // The known forecast, and then a new one.
  int guesses = WritesNamedSegment(request.message) ? 0 : 2;
  bool all_inline = false;
  while (true) {
    TM_ASSIGN_OR_RETURN(const Offer offer, direct_->FindOffer(deadline));
    OpenRoutes routes;
    if (offer == Offer::kDirectWithSegments && !all_inline) {
      TM_ASSIGN_OR_RETURN(routes, SegmentRoutes(request, guesses > 0, deadline));
    }
    Attempt attempt;
    TM_RETURN_IF_ERROR(attempt.Start(request, settings, std::move(routes)));
    Reply reply;
    const Outcome outcome = Send(offer, request, attempt, may_write, reply, deadline);
    attempt.Note(outcome);
    if (outcome.status.ok()) {
      if (attempt.IsOutgrownBy(reply.message)) ForgetForecast(request);
      return attempt.Finish(reply);
    }

    if (attempt.IsStaleBy(outcome.status)) {
      ForgetForecast(request);
    } else if (absl::IsInvalidArgument(outcome.status) && attempt.guessed()) {
      // A resident tensor or a picture may have grown, so that an output no longer fits its
      // segment.
      ForgetForecast(request);
      --guesses;
    } else if (absl::IsResourceExhausted(outcome.status) &&
               outcome.fate == Outcome::Fate::kAnswered && attempt.guessed_small()) {
      // Or so that it is too large to come inline. Any other lack of room is the caller's to hear.
      ForgetForecast(request);
      const absl::StatusOr<OpenRoutes> newer = SegmentRoutes(request, /*may_guess=*/true, deadline);
      if (!newer.ok() || newer->forecast == nullptr || !attempt.IsOutgrownBy(*newer->forecast)) {
        return outcome.status;
      }
      --guesses;
    } else if (retries.Allow(outcome)) {
      // Unless the connection was lost, the server has refused a segment.
      all_inline |= !absl::IsUnavailable(outcome.status);
    } else {
      return outcome.status;
    }
  }
}

Outcome Dispatcher::Send(Offer offer, const RequestState& request, const Attempt& attempt,
                         bool may_write, Reply& reply, absl::Time deadline) {
  if (offer == Offer::kGrpc) {
    if (absl::Status status = grpc_.Begin(may_write, deadline); !status.ok()) return {status};
    return AfterGrpc(grpc_.Run(Message(request, attempt.routing()), reply.message, deadline));
  }
  const auto run = [&](DirectConnection& connection) -> Outcome {
    if (attempt.uses_segments() && !connection.passes_descriptors()) {
      return {absl::FailedPreconditionError("the connection passes no shared memory"),
              Outcome::Fate::kNotRun};
    }
    Outcome sent = connection.Send(request, attempt.routing(), deadline);
    return sent.status.ok() ? connection.Receive(reply, deadline) : std::move(sent);
  };
  return direct_->Lend(run, deadline);
}

absl::StatusOr<std::vector<PlannedOutput>> Dispatcher::Plan(const RequestState& request) {
  TM_ASSIGN_OR_RETURN(const Settings settings, SettingsOf(request));
  Forecast plan;
  TM_RETURN_IF_ERROR(FetchPlan(PlanRequest(request), DeadlineAfter(settings.timeout), plan));
  return std::move(plan.outputs);
}

absl::Status Dispatcher::Ask(const Method& method, const std::string& request,
                             google::protobuf::MessageLite& reply, absl::Time deadline) {
  CheckSocketFile(method.writes);
  Retries retries(method.writes);
  while (true) {
    const Outcome outcome = AskOnce(method, request, reply, deadline);
    if (outcome.status.ok() || !retries.Allow(outcome)) return outcome.status;
  }
}

Outcome Dispatcher::AskOnce(const Method& method, const std::string& request,
                            google::protobuf::MessageLite& reply, absl::Time deadline) {
  const bool is_health = method.kind == direct::Kind::kCheckHealth;
  const absl::StatusOr<Offer> offer = direct_->FindOffer(deadline);
  if (offer.value_or(Offer::kDirect) != Offer::kGrpc) {
    std::string body;
    const auto ask = [&](DirectConnection& connection) {
      return connection.Ask(method.kind, request, body, deadline);
    };
    Outcome outcome = offer.ok() ? direct_->Lend(ask, deadline) : Outcome{offer.status()};
    if (outcome.status.ok() && is_health) {
      grpc::health::v1::HealthCheckResponse health;
      health.set_status(body == "\1" ? health.SERVING : health.NOT_SERVING);
      body = health.SerializeAsString();
    }
    if (outcome.status.ok() && !reply.ParseFromString(body)) {
      return {absl::InternalError(absl::StrCat("the reply is not a ", reply.GetTypeName()))};
    }
    // gRPC's health check needs neither a token nor room for another connection.
    const bool refused =
        absl::IsUnauthenticated(outcome.status) || absl::IsResourceExhausted(outcome.status);
    if (!is_health || !refused) return outcome;
  }
  if (absl::Status status = grpc_.Begin(method.writes, deadline); !status.ok()) return {status};
  return AfterGrpc(grpc_.Unary(method.path, {request}, reply, deadline));
}

// What answers next may offer more.
Outcome Dispatcher::AfterGrpc(Outcome outcome) {
  if (absl::IsUnavailable(outcome.status)) direct_->Reset();
  return outcome;
}

absl::StatusOr<Settings> Dispatcher::SettingsOf(const RequestState& request) const {
  const v1::RunRequest& message = request.message;
  TM_RETURN_IF_ERROR(CheckTensors("inputs", request.inputs, message.inputs()));
  TM_RETURN_IF_ERROR(CheckTensors("outputs", request.outputs, message.outputs()));
  const double seconds = message.timeout_seconds();
  Settings settings{
      message.placement(),
      request.timeout.value_or(seconds != 0 ? absl::Seconds(seconds) : options_.timeout)};
  if (settings.timeout <= absl::ZeroDuration()) {
    return absl::DeadlineExceededError(
        absl::StrCat("timeout is ", absl::FormatDuration(settings.timeout)));
  }
  if (request.placement || message.placement() == v1::RunRequest::AUTO) {
    settings.placement = ToWire(request.placement.value_or(options_.placement));
  }
  return settings;
}

void Dispatcher::CheckSocketFile(bool may_write) {
  constexpr std::string_view kScheme = "unix:";
  if (!options_.address.starts_with(kScheme)) return;
  // A read that follows another closely is spared the system call, since it can be sent again.
  const int64_t now = absl::GetCurrentTimeNanos();
  if (!may_write && absl::Nanoseconds(now - last_check_nanoseconds_) < kShortestRestart) return;
  last_check_nanoseconds_ = now;
  const auto file = SocketFile(options_.address.c_str() + kScheme.size());
  if (!file) return;
  const MutexLock lock(socket_file_mutex_);
  if (std::exchange(socket_file_, file) == file) return;
  direct_->Reset();
  grpc_.Reset();
}

absl::StatusOr<OpenRoutes> Dispatcher::SegmentRoutes(const RequestState& request, bool may_guess,
                                                     absl::Time deadline) {
  OpenRoutes routes{.pool = staging_.get(), .may_guess = may_guess};
  const bool reads_file = ReadsFile(request);
  const bool varies = reads_file || ReadsResident(request.message);
  if ((varies && !may_guess) || !MayReturnMuch(request)) return routes;
  const std::shared_ptr<const std::string> question = PlanQuestion(request);
  // Read first, so that one server's answer is never filed under the next.
  const uint64_t generation = direct_->generation();
  routes.forecast = forecasts_.Find(*question, generation);
  const Forecast* known = routes.forecast.get();
  if (known != nullptr && (known->has_sizes() || known->has_network)) return routes;

  routes.forecast = std::make_shared<Forecast>();
  absl::Status status = FetchPlan(PlanRequest(request), deadline, *routes.forecast);
  // The request would only wait for these again. Any other failure it will report itself.
  if (absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status)) return status;
  routes.forecast->fixed = request.message.pipeline().empty() && !varies;
  routes.forecast->reads_file = reads_file;
  routes.forecast->generation = generation;
  forecasts_.Put(*question, routes.forecast);
  return routes;
}

absl::Status Dispatcher::FetchPlan(const std::string& question, absl::Time deadline,
                                   Forecast& plan) {
  v1::RunResponse reply;
  TM_RETURN_IF_ERROR(Ask({kRun, direct::Kind::kRun}, question, reply, deadline));
  const bool has_network = !reply.execution().networks().empty();
  std::vector<PlannedOutput> outputs;
  for (const v1::Tensor& output : reply.outputs()) {
    TM_ASSIGN_OR_RETURN(TensorType type, has_network ? DeclaredTypeOf(output) : TypeOf(output));
    outputs.push_back({output.name(), std::move(type)});
  }
  plan.outputs = std::move(outputs);
  plan.has_network = has_network;
  if (reply.signatures_size() == 1) plan.signature = reply.signatures(0);
  return absl::OkStatus();
}

}  // namespace tensormill::client::internal
