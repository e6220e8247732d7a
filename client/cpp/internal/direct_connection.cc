#include "client/cpp/internal/direct_connection.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "access/credentials.h"
#include "client/cpp/internal/deadline.h"
#include "kernels/core/status_macros.h"

namespace tensormill::client::internal {
namespace {

using direct::Kind;

constexpr absl::Duration kDetachTime = absl::Milliseconds(100);

template <typename Struct>
void AppendBytes(const Struct& value, std::string& bytes) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

// A request whose write failed has not run.
Outcome FailedWrite(absl::Status status) {
  const bool late = absl::IsDeadlineExceeded(status);
  return {std::move(status), late ? Outcome::Fate::kUnsent : Outcome::Fate::kNotRun};
}

bool ParseReply(Kind kind, ReplyFrame& frame, Reply& reply) {
  const std::string_view body = frame.text();
  if (kind == Kind::kRun) {
    return body.size() <= std::numeric_limits<int>::max() &&
           reply.message.ParseFromArray(body.data(), static_cast<int>(body.size()));
  }
  direct::PreparedReplyHeader header = {};
  if (body.size() < sizeof(header)) return false;
  std::memcpy(&header, body.data(), sizeof(header));
  // Two messages end to end parse as one that has the fields of both.
  const size_t message_bytes = size_t{header.outputs_bytes} + header.details_bytes;
  reply.taken_bytes = sizeof(header) + message_bytes;
  reply.body_bytes = body.size();
  reply.body = std::move(frame.body);
  return reply.taken_bytes <= body.size() && message_bytes <= std::numeric_limits<int>::max() &&
         reply.message.ParseFromArray(body.data() + sizeof(header),
                                      static_cast<int>(message_bytes));
}

}  // namespace

absl::StatusOr<std::unique_ptr<DirectConnection>> DirectConnection::Open(
    const ClientOptions& options, uint64_t generation, absl::Time deadline) {
  const absl::Time limit = std::min(deadline, absl::Now() + kConnectTimeout);
  const auto failure = [&](const absl::Status& status) {
    const bool silent = absl::IsDeadlineExceeded(status) && limit < deadline;
    return silent ? NoServer(options.address, "it is silent") : status;
  };
  absl::StatusOr<std::unique_ptr<FrameSocket>> socket =
      FrameSocket::Connect(options.address, limit);
  if (!socket.ok()) return failure(socket.status());
  std::unique_ptr<DirectConnection> connection(
      new DirectConnection(*std::move(socket), generation));
  const absl::Status status = connection->Greet(options, limit);
  if (status.ok()) return connection;
  const bool other_protocol = absl::IsUnavailable(status) && !connection->socket_->greeted();
  if (other_protocol || absl::IsUnimplemented(status)) return nullptr;
  return failure(status);
}

absl::Status DirectConnection::Greet(const ClientOptions& options, absl::Time deadline) {
  std::string token;
  if (!options.token.empty()) {
    TM_ASSIGN_OR_RETURN(token, access::CleanToken(options.token));
  }
  unsent_ = direct::kGreeting;
  Begin(Kind::kHello, direct::kProtocolVersion, token.size());
  unsent_ += token;
  // A proxy may wait in silence for the 24 bytes that start HTTP/2. This frame makes them up.
  Begin(Kind::kCheckHealth, 0, 0);
  const int spare = options.use_shared_memory ? eventfd(0, EFD_CLOEXEC) : -1;
  // A passing lack of descriptors must not look like a proxy that drops them. The socket's own is
  // only the second choice, since the connection cannot close while it is on its way.
  const int probe = options.use_shared_memory && spare < 0 ? socket_->descriptor() : spare;
  // If the write fails, what can be read says why.
  Flush({}, probe, deadline, {}).IgnoreError();
  if (spare >= 0) close(spare);

  ReplyFrame frame;
  Kind kind = Kind::kHello;
  TM_RETURN_IF_ERROR(Await(frame, kind, deadline, {}).status);
  v1::GetServerInfoResponse info;
  if (!info.ParseFromString(std::string(frame.text()))) {
    return absl::InternalError("the reply is not a GetServerInfoResponse");
  }
  passes_descriptors_ = (frame.header.flags & direct::ReplyHeader::kDescriptors) != 0;
  max_body_bytes_ = static_cast<int64_t>(
      std::min<uint64_t>(info.limits().max_message_bytes(), std::numeric_limits<int32_t>::max()));
  return Await(frame, kind, deadline, {}).status;
}

void DirectConnection::Begin(Kind kind, uint16_t number, size_t body_bytes) {
  unanswered_.push_back({static_cast<uint32_t>(body_bytes), kind, number});
  AppendBytes(unanswered_.back(), unsent_);
}

absl::Status DirectConnection::Flush(const Pieces& rest, int descriptor, absl::Time deadline,
                                     Others others) {
  const absl::Cleanup clear = [this] { unsent_.clear(); };
  Pieces pieces = {unsent_};
  pieces.insert(pieces.end(), rest.begin(), rest.end());
  return socket_->Write({pieces.data(), pieces.size()}, descriptor, deadline, others);
}

absl::Status DirectConnection::Attach(const Location& location, absl::Time deadline,
                                      Others others) {
  Segment* segment = location.segment;
  if (segment == nullptr || attached_.Find(segment->id()) != 0) return absl::OkStatus();
  TM_RETURN_IF_ERROR(Flush({}, -1, deadline, others));  // a descriptor goes with its frame alone
  const uint16_t number = attached_.Add(segment->id());
  segments_[number] = segment->weak_from_this();
  Begin(Kind::kAttach, number, 0);
  return Flush({}, segment->descriptor(), deadline, others);
}

Outcome DirectConnection::Send(const RequestState& request, const Routing& routing,
                               absl::Time deadline, Others others) {
  for (const auto* locations : {&routing.inputs, &routing.outputs}) {
    for (const Location& location : *locations) {
      if (absl::Status status = Attach(location, deadline, others); !status.ok()) {
        return FailedWrite(std::move(status));
      }
    }
  }
  QueueDetaches();
  if (const uint16_t number = FindPrepared(TemplateOf(request, routing)->bytes); number != 0) {
    return SendPrepared(number, routing, deadline, others);
  }
  const Message message(request, routing,
                        [this](const Segment& segment) { return attached_.Find(segment.id()); });
  return SendFrame(Kind::kRun, 0, message.pieces(), deadline, others);
}

uint16_t DirectConnection::FindPrepared(const std::string& bytes) {
  if (bytes.empty() || std::ssize(bytes) > max_body_bytes_) return 0;
  if (const uint16_t number = prepared_.Find(bytes); number != 0) {
    return preparing_[number] == 0 && !unpreparable_[number] ? number : 0;
  }
  const size_t hash = std::hash<std::string>()(bytes);
  if (std::exchange(seen_[hash % seen_.size()], hash) != hash) return 0;
  const uint16_t number = prepared_.Add(bytes);
  ++preparing_[number];
  Begin(Kind::kPrepare, number, bytes.size());
  unsent_ += bytes;
  return 0;
}

Outcome DirectConnection::SendPrepared(uint16_t number, const Routing& routing, absl::Time deadline,
                                       Others others) {
  absl::InlinedVector<direct::Place, 8> places;
  for (const auto* locations : {&routing.inputs, &routing.outputs}) {
    for (const Location& location : *locations) {
      if (location.segment == nullptr) continue;
      places.push_back(
          {attached_.Find(location.segment->id()), static_cast<uint64_t>(location.offset_bytes)});
    }
  }
  Pieces body = {{reinterpret_cast<const char*>(places.data()), places.size() * sizeof(places[0])}};
  for (const Location& input : routing.inputs) {
    if (!input.elements.empty()) body.push_back(input.elements);
  }
  return SendFrame(Kind::kRunPrepared, number, body, deadline, others);
}

Outcome DirectConnection::SendFrame(Kind kind, uint16_t number, const Pieces& body,
                                    absl::Time deadline, Others others) {
  int64_t body_bytes = 0;
  for (const std::string_view piece : body) body_bytes += std::ssize(piece);
  // The server would end the connection, and with it the requests behind.
  if (body_bytes > max_body_bytes_) {
    return {absl::ResourceExhaustedError(
                absl::StrCat("the request has ", body_bytes, " bytes inline, expected at most ",
                             max_body_bytes_, " (--max-message); more needs shared memory")),
            Outcome::Fate::kUnsent};
  }
  Begin(kind, number, body_bytes);
  absl::Status written = Flush(body, -1, deadline, others);
  if (!written.ok()) return FailedWrite(std::move(written));
  ++pending_;
  return {};
}

Outcome DirectConnection::Await(ReplyFrame& frame, Kind& kind, absl::Time deadline, Others others) {
  bool refused = false;  // whether the server has refused a segment that came with this request
  while (true) {
    absl::StatusOr<ReplyFrame> read = socket_->Read(deadline, others);
    if (!read.ok()) {
      return {read.status(), closing_ ? Outcome::Fate::kNotRun : Outcome::Fate::kUnknown};
    }
    frame = *std::move(read);
    closing_ = frame.closing();
    if (closing_) continue;
    const direct::RequestHeader asked = unanswered_.front();
    unanswered_.pop_front();
    kind = asked.kind;
    const bool failed = frame.header.code != 0;
    if (kind == Kind::kPrepare) {
      --preparing_[asked.number];
      unpreparable_[asked.number] = failed;
      // Only a lack of memory may pass. The server counts each refusal as a failed call.
      if (absl::IsResourceExhausted(frame.status())) prepared_.Remove(asked.number);
    } else if (kind == Kind::kAttach && failed) {
      attached_.Remove(asked.number);
      refusal_ = frame.status();
      refused = true;
    } else if (kind != Kind::kAttach && kind != Kind::kDetach) {
      // NOT_FOUND comes before a request has any effect, which other failures need not. One that
      // was sent ahead may have named a segment that came with an earlier request.
      const bool lacked_segment =
          absl::IsNotFound(frame.status()) &&
          (refused ||
           (!refusal_.ok() && frame.text().find("needs an ATTACH") != std::string_view::npos));
      return lacked_segment ? Outcome{refusal_, Outcome::Fate::kNotRun} : Outcome{frame.status()};
    }
  }
}

Outcome DirectConnection::Receive(Reply& reply, absl::Time deadline, Others others) {
  --pending_;
  ReplyFrame frame;
  Kind kind = Kind::kRun;
  Outcome outcome = Await(frame, kind, deadline, others);
  if (outcome.status.ok() && !ParseReply(kind, frame, reply)) {
    outcome.status = absl::InternalError("the reply is not a RunResponse");
  }
  return outcome;
}

Outcome DirectConnection::Ask(Kind kind, std::string_view request, std::string& reply,
                              absl::Time deadline) {
  if (Outcome sent = SendFrame(kind, 0, {request}, deadline, {}); !sent.status.ok()) return sent;
  --pending_;
  ReplyFrame frame;
  Outcome outcome = Await(frame, kind, deadline, {});
  if (outcome.status.ok()) reply = frame.text();
  return outcome;
}

bool DirectConnection::HoldsDropped() {
  const uint64_t drops = Segment::drops();
  if (drops == drops_checked_) return false;
  if (std::ranges::any_of(segments_, [](const auto& held) { return held.second.expired(); })) {
    return true;
  }
  drops_checked_ = drops;
  return false;
}

void DirectConnection::QueueDetaches() {
  if (!HoldsDropped()) return;
  std::erase_if(segments_, [this](const auto& held) {
    if (!held.second.expired()) return false;
    attached_.Remove(held.first);
    Begin(Kind::kDetach, held.first, 0);
    return true;
  });
}

void DirectConnection::DetachDropped() {
  QueueDetaches();
  // Its reply comes after those of the others.
  std::string ready;
  Ask(Kind::kCheckHealth, "", ready, absl::Now() + kDetachTime);
}

}  // namespace tensormill::client::internal
