// A Stream is one stream of gRPC, or a few direct connections. The server orders the requests of
// the first. Each of the others runs its requests in turn, so two that may share a resident tensor
// take the same one.
//
// What it has learned of a pipeline holds for one signature. If a reload has changed that, the
// server refuses the request, which then runs from a copy, before any that is sent later.
#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <utility>

#include "client/cpp/client.h"
#include "client/cpp/internal/deadline.h"
#include "client/cpp/internal/dispatcher.h"
#include "kernels/core/status_macros.h"

namespace tensormill::client {
namespace {

using internal::DeadlineAfter;
using internal::DirectConnection;
using internal::Dispatcher;
using internal::Outcome;
using internal::RequestState;

constexpr size_t kMaxStreamConnections = 4;
constexpr size_t kMaxKnownStateless = 256;

absl::Status Inherited() {
  return absl::FailedPreconditionError(
      "the stream's pending requests belong to the parent process");
}

}  // namespace

namespace internal {

// The resident tensors that a request may use.
struct StateUse {
  std::vector<std::string> names;
  // For a pipeline, which may use any until a reply to the same question has shown none.
  std::shared_ptr<const std::string> question;
  uint64_t signature = 0;  // of a pipeline that has shown none

  bool Overlaps(const StateUse& other) const {
    if (question != nullptr) return other.question != nullptr || !other.names.empty();
    if (other.question != nullptr) return !names.empty();
    return std::ranges::find_first_of(names, other.names) != names.end();
  }
};

struct InFlight {
  Attempt attempt;
  absl::Duration timeout;
  StateUse state;
  DirectConnection* connection = nullptr;  // until its reply is taken in
  std::optional<absl::Status> status;      // set once the reply has been taken in, or is lost
  Reply reply;
  std::optional<RequestState> kept;                  // if it may be refused for its signature
  std::optional<absl::StatusOr<Response>> repeated;  // what it gave when it ran after that

  void End(const Outcome& outcome) {
    attempt.Note(outcome);
    status = outcome.status;
    connection = nullptr;
  }
};

}  // namespace internal

struct Stream::State {
  using InFlight = internal::InFlight;
  using StateUse = internal::StateUse;
  using Sockets = absl::InlinedVector<internal::FrameSocket*, kMaxStreamConnections>;

  // With nothing in flight, picks the protocol.
  absl::Status Begin(absl::Time deadline) {
    lost = absl::OkStatus();
    max_connections = kMaxStreamConnections;
    dispatcher->CheckSocketFile(/*may_write=*/true);
    TM_ASSIGN_OR_RETURN(auto connection, dispatcher->direct().TakeOpen(deadline));
    if (connection == nullptr) {
      absl::Status status = dispatcher->grpc().Renew(grpc, deadline);
      if (!status.ok()) dispatcher->direct().Reset();
      return status;
    }
    grpc = nullptr;
    if (std::exchange(generation, connection->generation()) != generation) stateless.clear();
    connections.push_back(std::move(connection));
    return absl::OkStatus();
  }

  absl::Status SendGrpc(const RequestState& request, const internal::Settings& settings,
                        InFlight& sent, absl::Time deadline) {
    TM_RETURN_IF_ERROR(sent.attempt.Start(request, settings, {}));
    const internal::Message message(request, sent.attempt.routing());
    if (!NeedsUnaryCall(message)) return grpc->Write(message.pieces(), deadline);
    // Nothing orders it among the stream's requests, so it runs alone.
    for (const auto& earlier : in_flight) Collect(*earlier);
    TM_RETURN_IF_ERROR(lost);
    sent.End(dispatcher->grpc().Run(message, sent.reply.message, DeadlineAfter(settings.timeout)));
    return absl::OkStatus();
  }

  absl::Status SendDirect(const RequestState& request, internal::Settings settings, InFlight& sent,
                          absl::Time deadline) {
    sent.state = StateUseOf(request);
    TM_ASSIGN_OR_RETURN(DirectConnection* const connection, Choose(sent.state, deadline));
    if (has_refusals) {
      for (const auto& earlier : in_flight) Settle(*earlier);
      has_refusals = false;
      TM_RETURN_IF_ERROR(lost);
    }
    deadline = DeadlineAfter(settings.timeout);  // waiting for earlier requests does not count
    internal::OpenRoutes routes;
    if (connection->passes_descriptors()) {
      // A second attempt would lose the request its place in the order.
      TM_ASSIGN_OR_RETURN(routes,
                          dispatcher->SegmentRoutes(request, /*may_guess=*/false, deadline));
    }
    routes.may_refer_to_results = false;
    settings.signature = sent.state.signature;
    if (routes.forecast != nullptr && routes.forecast->has_sizes() && settings.signature != 0 &&
        routes.forecast->signature != settings.signature) {
      dispatcher->ForgetForecast(request);
      routes.forecast = nullptr;
    }
    TM_RETURN_IF_ERROR(sent.attempt.Start(request, settings, std::move(routes)));
    if (sent.attempt.routing().settings.signature != 0) {
      TM_ASSIGN_OR_RETURN(RequestState kept, sent.attempt.Keep(request));
      sent.kept.emplace(std::move(kept));
    }
    // The server reads it only after those before it, which giving up would cancel.
    if (connection->pending() > 0) deadline += *timeouts.rbegin();
    const Sockets others = Besides(connection);
    const Outcome outcome =
        connection->Send(request, sent.attempt.routing(), deadline, {others.data(), others.size()});
    sent.connection = connection;
    if (outcome.status.ok()) return absl::OkStatus();
    sent.End(outcome);
    // If the connection lives, the failure is the request's own, and comes in its turn.
    return connection->socket().ended() ? outcome.status : absl::OkStatus();
  }

  StateUse StateUseOf(const RequestState& request) const {
    const v1::RunRequest& message = request.message;
    StateUse use;
    if (!message.pipeline().empty()) use.question = internal::PlanQuestion(request);
    const auto known = use.question != nullptr ? stateless.find(*use.question) : stateless.end();
    if (known != stateless.end()) use = {.signature = known->second};
    const std::string suffix = message.state_key().empty() ? "" : "@" + message.state_key();
    const auto add = [&](const auto& wire) {
      if (!wire.has_resident()) return;
      use.names.push_back(wire.resident().name() + suffix);
      // The key is not added to what the caller of a pipeline names.
      if (!message.pipeline().empty()) use.names.push_back(wire.resident().name());
    };
    std::ranges::for_each(message.inputs(), add);
    std::ranges::for_each(message.outputs(), add);
    return use;
  }

  absl::StatusOr<DirectConnection*> Choose(const StateUse& use, absl::Time deadline) {
    // It follows the last request that it must, once those on other connections have ended.
    DirectConnection* chosen = nullptr;
    const bool has_state = use.question != nullptr || !use.names.empty();
    for (size_t i = has_state ? in_flight.size() : 0; i-- > 0;) {
      DirectConnection* const theirs = in_flight[i]->connection;
      if (theirs == nullptr || theirs == chosen || !use.Overlaps(in_flight[i]->state)) continue;
      if (chosen == nullptr) chosen = theirs;
      for (size_t j = 0; j <= i && theirs != chosen; ++j) {
        if (in_flight[j]->connection == theirs) Collect(*in_flight[j]);
      }
    }
    TM_RETURN_IF_ERROR(lost);
    if (chosen != nullptr) return chosen;

    const auto least = std::ranges::min_element(connections, {}, &DirectConnection::pending);
    const bool may_open = connections.size() < max_connections &&
                          internal::FrameSocket::OpenCount() < internal::kMaxDirectCalls;
    if (least != connections.end() && ((*least)->pending() == 0 || !may_open)) return least->get();
    absl::StatusOr<std::unique_ptr<DirectConnection>> opened =
        dispatcher->direct().TakeOpen(deadline);
    if (opened.ok() && *opened != nullptr)
      return connections.emplace_back(*std::move(opened)).get();
    max_connections = connections.size();
    if (least != connections.end()) return least->get();
    TM_RETURN_IF_ERROR(opened.status());
    return internal::NoServer(dispatcher->options().address, "it has changed its protocol");
  }

  Sockets Besides(const DirectConnection* connection) const {
    Sockets others;
    for (const auto& other : connections) {
      if (other.get() != connection) others.push_back(&other->socket());
    }
    return others;
  }

  // Takes in the reply to `request`, which must be the next on its connection.
  void Collect(InFlight& request) {
    if (request.status) return;
    const absl::Time deadline = DeadlineAfter(request.timeout);
    if (grpc != nullptr) {
      const absl::Status read = grpc->Read(request.reply.message, deadline);
      lost.Update(read);
      return request.End({read.ok() ? internal::StatusOf(request.reply.message) : read});
    }
    DirectConnection& connection = *request.connection;
    const Sockets others = Besides(&connection);
    const Outcome outcome =
        connection.Receive(request.reply, deadline, {others.data(), others.size()});
    request.End(outcome);
    if (outcome.fate != Outcome::Fate::kAnswered && connection.socket().ended()) {
      lost.Update(outcome.status);
    }
    const v1::RunResponse& reply = request.reply.message;
    if (request.status->ok() && request.state.question != nullptr && reply.residents().empty() &&
        stateless.size() < kMaxKnownStateless) {
      stateless[*request.state.question] = reply.signatures().empty() ? 0 : reply.signatures(0);
    }
    if (request.kept && request.attempt.IsStaleBy(*request.status)) {
      stateless.erase(*internal::PlanQuestion(*request.kept));
      dispatcher->ForgetForecast(*request.kept);
      has_refusals = true;
    }
  }

  // Also runs it if it was refused for its signature. Those before it must have been settled.
  void Settle(InFlight& request) {
    Collect(request);
    if (request.repeated || !request.kept || !request.attempt.IsStaleBy(*request.status)) return;
    request.repeated = dispatcher->Run(*request.kept);
  }

  void GiveBackIdle() {
    for (auto& connection : connections) {
      if (connection->pending() == 0) dispatcher->direct().GiveBack(std::move(connection));
    }
    std::erase(connections, nullptr);
  }

  std::shared_ptr<Dispatcher> dispatcher;
  std::deque<std::unique_ptr<InFlight>> in_flight;
  std::multiset<absl::Duration> timeouts;  // of those
  absl::Status lost;  // why a connection ended, until all that was in flight has been received
  // The questions of pipelines that use no resident tensor, and their signatures.
  std::map<std::string, uint64_t> stateless;
  uint64_t generation = 0;    // of the connections that showed that
  bool has_refusals = false;  // whether a request in flight may have to be settled
  size_t max_connections = 0;
  // Last, so that requests are cancelled before their memory is let go.
  std::vector<std::unique_ptr<DirectConnection>> connections;
  std::unique_ptr<internal::GrpcStream> grpc;
};

Stream::Stream(std::shared_ptr<Dispatcher> dispatcher)
    : state_(new State{.dispatcher = std::move(dispatcher)}) {}
Stream::Stream(Stream&& other) noexcept = default;
Stream& Stream::operator=(Stream&& other) noexcept = default;
Stream::~Stream() = default;

absl::Status Stream::Send(const Request& request) {
  if (state_->dispatcher->inherited()) {
    if (pending() > 0) return Inherited();
    *this = Stream(state_->dispatcher->OfThisProcess().shared_from_this());
  }
  State& state = *state_;
  TM_ASSIGN_OR_RETURN(const auto settings, state.dispatcher->SettingsOf(*request.state_));
  const absl::Time deadline = DeadlineAfter(settings.timeout);
  if (pending() == 0) TM_RETURN_IF_ERROR(state.Begin(deadline));
  auto sent = std::make_unique_for_overwrite<State::InFlight>();
  sent->timeout = settings.timeout;
  absl::Status status = state.grpc != nullptr
                            ? state.SendGrpc(*request.state_, settings, *sent, deadline)
                            : state.SendDirect(*request.state_, settings, *sent, deadline);
  if (status.ok()) {
    state.timeouts.insert(settings.timeout);
    state.in_flight.push_back(std::move(sent));
  }
  state.GiveBackIdle();
  return status;
}

absl::StatusOr<Response> Stream::Receive() {
  State& state = *state_;
  if (pending() == 0) return absl::FailedPreconditionError("no request is pending");
  const auto oldest = std::move(state.in_flight.front());
  state.in_flight.pop_front();
  state.timeouts.erase(state.timeouts.find(oldest->timeout));
  if (state.dispatcher->inherited()) return Inherited();
  state.Settle(*oldest);
  state.GiveBackIdle();
  if (oldest->repeated) return *std::move(oldest->repeated);
  TM_RETURN_IF_ERROR(*oldest->status);
  return oldest->attempt.Finish(oldest->reply);
}

size_t Stream::pending() const { return state_->in_flight.size(); }

}  // namespace tensormill::client
