#include "server/doors/http/connection.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "boost/asio/post.hpp"
#include "boost/beast/http/status.hpp"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"

namespace tensormill::http {
namespace {

namespace beast = boost::beast;

constexpr size_t kHeadReadBytes = 4 << 10;
constexpr size_t kMaxHeadBytes = 32 << 10;
constexpr size_t kBulkReadBytes = 64 << 10;

std::string Text(beast::string_view text) { return {text.data(), text.size()}; }

// Formatting it costs as much as a tiny request does.
const std::string& DateHeader() {
  thread_local std::time_t made = 0;
  thread_local std::string line;
  if (const std::time_t now = std::time(nullptr); std::exchange(made, now) != now) {
    line = absl::FormatTime("Date: %a, %d %b %Y %H:%M:%S GMT\r\n", absl::FromTimeT(now),
                            absl::UTCTimeZone());
  }
  return line;
}

}  // namespace

Connection::Connection(Stream::Socket socket, asio::ssl::context* tls, service::Service& service,
                       Handler& handler)
    : service_(service),
      admission_(service.engine().admission()),
      handler_(handler),
      stream_{std::move(socket)},
      descriptor_(stream_.socket.native_handle()) {
  if (tls != nullptr)
    stream_.tls = std::make_unique<asio::ssl::stream<Stream::Socket&>>(stream_.socket, *tls);
  origin.deadline = {.cancelled = &cancelled_, .refresh = &notice_hangup_};
  origin.thread = CallerThread::kShared;
  origin.door = "http";
}

void Connection::Post(void (Connection::*method)()) {
  asio::post(stream_.get_executor(), [self = shared_from_this(), method] { (*self.*method)(); });
}

void Connection::Start() {
  ErrorCode error;
  const asio::ip::address local = stream_.socket.local_endpoint(error).address();
  head.on_loopback = local.is_loopback() || (local.is_v6() && local.to_v6().is_v4_mapped() &&
                                             local.to_v6().to_bytes()[12] == IN_LOOPBACKNET);
  if (!stream_.tls) return AwaitRequest();
  stream_.tls->async_handshake(
      asio::ssl::stream_base::server,
      [self = shared_from_this()](const ErrorCode& failed) { self->OnHandshake(failed); });
}

void Connection::OnHandshake(const ErrorCode& error) {
  if (!error) return AwaitRequest();
  if (error.category() != asio::error::get_ssl_category() ||
      ERR_GET_REASON(error.value()) != SSL_R_HTTP_REQUEST) {
    return;
  }
  stream_.tls.reset();
  origin.arrival = Clock::now();
  Refuse(Invalid("the request is plain HTTP, expected https:// on this port"));
}

void Connection::Enter(Phase phase) {
  phase_ = phase;
  phase_start_ = Clock::now();
  last_progress_ = phase == Phase::kBody || phase == Phase::kWriting || phase == Phase::kLingering
                       ? phase_start_
                       : kNever;
  if (phase == Phase::kHead) return;
  waiting_since_ = phase == Phase::kIdle || phase == Phase::kLingering ? phase_start_ : kNever;
}

void Connection::AwaitRequest() {
  Enter(Phase::kIdle);
  head = {.on_loopback = head.on_loopback};
  origin.traceparent = {};
  keep_alive_ = knows_chunks_ = false;
  parser_.emplace();
  parser_->header_limit(kMaxHeadBytes);
  parser_->body_limit(INT64_MAX);
  if (buffer_.size() > 0) return ParseHead();
  if (buffer_.capacity() > 2 * kHeadReadBytes) buffer_.shrink_to_fit();
  ReadIntoBuffer(kHeadReadBytes, &Connection::ParseHead);
}

void Connection::Read(asio::mutable_buffer into, bool buffered, Continuation next) {
  reading_ = true;
  stream_.async_read_some(into, [this, self = shared_from_this(), buffered, next](
                                    const ErrorCode& error, size_t bytes) {
    reading_ = false;
    if (buffered) buffer_.commit(bytes);
    if (!buffered) received_bytes_ += static_cast<int64_t>(bytes);
    if (!timed_out_.ok()) {
      const absl::Status cause = std::exchange(timed_out_, absl::OkStatus());
      return Refuse(cause, absl::IsDeadlineExceeded(cause) ? 408 : 0);
    }
    if (last_progress_.load() != kNever) last_progress_ = Clock::now();
    if (!error && !aborted_) return (this->*next)();
    if (phase_ != Phase::kBody) return;
    service_.RecordRefusal(absl::CancelledError("the call ended before its request had arrived"),
                           origin);
  });
}

void Connection::ReadIntoBuffer(size_t bytes, Continuation next) {
  Read(buffer_.prepare(bytes), /*buffered=*/true, next);
}

void Connection::ParseHead() {
  const auto first = [this] { return *static_cast<const char*>(buffer_.data().data()); };
  if (phase_ == Phase::kIdle) {
    // Some clients end a body with a line break that they do not count.
    while (buffer_.size() > 0 && (first() == '\r' || first() == '\n')) buffer_.consume(1);
    if (buffer_.size() == 0) return ReadIntoBuffer(kHeadReadBytes, &Connection::ParseHead);
    Enter(Phase::kHead);
    origin.arrival = origin.read_start = phase_start_;
    if (first() == SSL3_RT_HANDSHAKE)
      return Refuse(Invalid("the request is TLS, expected http:// on this port"));
  }
  ErrorCode error;
  buffer_.consume(parser_->put(buffer_.data(), error));
  if (error == beast::http::error::need_more)
    return ReadIntoBuffer(kHeadReadBytes, &Connection::ParseHead);
  if (error == beast::http::error::header_limit)
    return Refuse(Invalid("the request's head has over ", kMaxHeadBytes, " bytes, the limit"), 431);
  if (error) return Refuse(Invalid("the request is not HTTP/1.1: ", error.message()));
  if (const absl::Status status = TakeHead(); !status.ok()) return Refuse(status);

  std::variant<Response, Acceptance> verdict = handler_.OnHead(head);
  if (auto* acceptance = std::get_if<Acceptance>(&verdict)) return Admit(std::move(*acceptance));
  response_ = std::get<Response>(std::move(verdict));
  BeginReply();
}

absl::Status Connection::TakeHead() {
  const auto& message = parser_->get();
  head.method = Text(message.method_string());
  head.target = Text(message.target());
  for (const auto& field : message)
    head.headers.emplace_back(absl::AsciiStrToLower(Text(field.name_string())),
                              Text(field.value()));
  origin.traceparent = head.Find("traceparent").value_or("");
  // A proxy in front might go by the other one.
  for (const char* name : {"content-encoding", "content-length", "host",
                           "inference-header-content-length", "origin", "transfer-encoding"}) {
    if (std::ranges::count(head.headers, name, &decltype(head.headers)::value_type::first) > 1)
      return Invalid("the header ", name, " is given twice, expected once");
  }
  if (const auto coding = head.Find("transfer-encoding")) {
    if (!absl::EqualsIgnoreCase(std::string(*coding), "chunked") || head.Find("content-length")) {
      return Invalid("Transfer-Encoding is ", Quoted(*coding),
                     ", expected chunked, and no Content-Length beside it");
    }
    head.body_bytes.reset();
  } else {
    head.body_bytes = static_cast<int64_t>(parser_->content_length().value_or(0));
  }
  body_is_unread_ = head.body_bytes != 0;
  keep_alive_ = parser_->keep_alive();
  knows_chunks_ = message.version() >= 11;
  return absl::OkStatus();
}

void Connection::Admit(Acceptance acceptance) {
  acceptance_ = std::move(acceptance);
  auto registration = admission_.Register(shared_from_this(), /*streaming=*/true);
  if (!registration.ok()) return Refuse(registration.status());
  registration_ = *std::move(registration);
  const int64_t bytes = head.body_bytes.value_or(0);
  bytes < admission_.options().large_message_bytes ? BeginBody() : AwaitBudget(bytes);
}

void Connection::AwaitBudget(int64_t bytes) {
  Enter(Phase::kAdmission);
  // The budget calls this under its lock, where the connection must not end.
  const auto wake = [executor = stream_.get_executor(), weak = weak_from_this()] {
    asio::post(executor, [weak] {
      if (const auto self = weak.lock()) self->AskForBudget();
    });
  };
  auto ticket = admission_.read_budget().Join(bytes, wake);
  if (!ticket.ok()) return Refuse(ticket.status());
  ticket_ = *std::move(ticket);
  held_ = shared_from_this();
  AskForBudget();
}

void Connection::AskForBudget() {
  if (ticket_ == nullptr) return;
  if (!cancelled_) share_ = ticket_->TryAcquire();
  if (share_ == nullptr && !cancelled_) return;
  const std::shared_ptr<Connection> self = std::move(held_);
  ticket_.reset();
  if (share_ == nullptr) return Refuse(absl::CancelledError("the caller has left"));
  origin.read_start += Clock::now() - phase_start_;
  if (!chunks) return BeginBody();
  Enter(Phase::kBody);
  ReadChunks();
}

void Connection::BeginBody() {
  Enter(Phase::kBody);
  BufferPool& pool = service_.engine().stores().pool;
  received_bytes_ = 0;
  const absl::Status status = [&]() -> absl::Status {
    if (!head.body_bytes) return chunks.emplace(pool, acceptance_.max_body_bytes), absl::OkStatus();
    const int64_t split = acceptance_.binary_offset.value_or(*head.body_bytes);
    TM_ASSIGN_OR_RETURN(body, pool.Take(split));
    TM_ASSIGN_OR_RETURN(binary, pool.Take(*head.body_bytes - split));
    if (share_)
      share_ = admission_.read_budget().MarkAllocated(std::move(share_), *head.body_bytes);
    return absl::OkStatus();
  }();
  if (!status.ok()) return Refuse(status);
  const Continuation read = chunks ? &Connection::ReadChunks : &Connection::ReadBody;
  const auto expect = head.Find("expect");
  if (!expect || !knows_chunks_ || !body_is_unread_ ||
      !absl::EqualsIgnoreCase(std::string(*expect), "100-continue")) {
    return (this->*read)();
  }
  unsent_ = {asio::buffer(std::string_view("HTTP/1.1 100 Continue\r\n\r\n"))};
  Write(read);
}

void Connection::ReadBody() {
  while (received_bytes_ < body.bytes() + binary.bytes()) {
    const asio::mutable_buffer rest =
        received_bytes_ < body.bytes()
            ? asio::buffer(body.data(), body.bytes()) + received_bytes_
            : asio::buffer(binary.data(), binary.bytes()) + (received_bytes_ - body.bytes());
    if (buffer_.size() == 0) return Read(rest, /*buffered=*/false, &Connection::ReadBody);
    const size_t copied = asio::buffer_copy(rest, buffer_.data());
    buffer_.consume(copied);
    received_bytes_ += static_cast<int64_t>(copied);
  }
  Dispatch();
}

void Connection::ReadChunks() {
  std::array<char, 16 << 10> piece;
  auto& sink = parser_->get().body();
  for (ErrorCode error; !parser_->is_done();) {
    const AdmissionOptions& limits = admission_.options();
    if (received_bytes_ >= limits.large_message_bytes && share_ == nullptr)
      return AwaitBudget(std::min(limits.unknown_message_bytes, acceptance_.max_body_bytes));
    if (buffer_.size() == 0) return ReadIntoBuffer(kBulkReadBytes, &Connection::ReadChunks);
    sink.data = piece.data();
    sink.size = piece.size();
    // Beast has no limit for a chunk's own line or for trailers, and throws on a very long one.
    buffer_.consume(parser_->put(asio::buffer(buffer_.data(), kMaxHeadBytes), error));
    const size_t bytes = piece.size() - sink.size;
    received_bytes_ += static_cast<int64_t>(bytes);
    if (const absl::Status status = chunks->Append({piece.data(), bytes}); !status.ok())
      return Refuse(status, received_bytes_ > acceptance_.max_body_bytes ? 413 : 0);
    if (error == beast::http::error::need_more && buffer_.size() < kMaxHeadBytes)
      return ReadIntoBuffer(kBulkReadBytes, &Connection::ReadChunks);
    if (error && error != beast::http::error::need_buffer)
      return Refuse(Invalid("the body's chunks are malformed: ", error.message()));
  }
  Dispatch();
}

void Connection::Dispatch() {
  body_is_unread_ = false;
  Enter(Phase::kRunning);
  std::exchange(acceptance_, {}).handle(shared_from_this());
}

void Connection::Refuse(const absl::Status& status, int code) {
  service_.RecordRefusal(status, origin);
  keep_alive_ = false;
  response_ = Failure(status, code);
  BeginReply();
}

// Even its own thread waits for its next turn, since the handler may not have returned yet.
void Connection::Respond(Response response) {
  response_ = std::move(response);
  Post(&Connection::BeginReply);
}

void Connection::BeginReply() {
  Enter(Phase::kWriting);
  body = {};
  binary = {};
  chunks.reset();
  share_.reset();
  const std::optional<int64_t> bytes = response_.body.size();
  chunked_reply_ = !bytes && knows_chunks_;
  keep_alive_ = keep_alive_ && !body_is_unread_ && (bytes || chunked_reply_) && service_.running;
  const auto code = static_cast<beast::http::status>(response_.code);
  prefix_ = absl::StrCat("HTTP/1.1 ", response_.code, " ", Text(obsolete_reason(code)),
                         "\r\nContent-Type: ", response_.content_type,
                         "\r\nX-Content-Type-Options: nosniff\r\nCache-Control: no-store\r\n",
                         DateHeader(), response_.headers);
  if (bytes) absl::StrAppend(&prefix_, "Content-Length: ", *bytes, "\r\n");
  if (chunked_reply_) prefix_ += "Transfer-Encoding: chunked\r\n";
  if (!keep_alive_) prefix_ += "Connection: close\r\n";
  if (keep_alive_ && !knows_chunks_) prefix_ += "Connection: keep-alive\r\n";
  prefix_ += "\r\n";
  if (head.method == "HEAD") {
    response_.body = {};
    chunked_reply_ = false;
  }
  WriteReply();
}

void Connection::WriteReply() {
  pieces_.clear();
  response_.body.Next(pieces_);
  const bool ended = response_.body.ended();
  if (chunked_reply_) {
    size_t bytes = 0;
    for (const std::string_view piece : pieces_) bytes += piece.size();
    absl::StrAppend(&prefix_, absl::Hex(bytes), "\r\n");
    pieces_.emplace_back(ended && bytes > 0 ? "\r\n0\r\n\r\n" : "\r\n");
  }
  unsent_ = {asio::buffer(prefix_)};
  for (const std::string_view piece : pieces_) unsent_.push_back(asio::buffer(piece));
  Write(ended ? &Connection::EndReply : &Connection::WriteReply);
}

void Connection::Write(Continuation next) {
  const auto done = [this, self = shared_from_this(), next](const ErrorCode& error, size_t bytes) {
    if (error) return;
    last_progress_ = Clock::now();
    auto first = unsent_.begin();
    for (; first != unsent_.end() && first->size() <= bytes; ++first) bytes -= first->size();
    if (first != unsent_.end()) *first += bytes;
    unsent_.erase(unsent_.begin(), first);
    if (!unsent_.empty()) return Write(next);
    prefix_.clear();
    (this->*next)();
  };
  stream_.async_write_some(unsent_, done);
}

void Connection::EndReply() {
  response_ = {};
  registration_.reset();
  if (head.body_bytes >= admission_.options().large_message_bytes)
    admission_.read_budget().Reconsider();
  if (keep_alive_ && !cancelled_) return AwaitRequest();
  // Closing with bytes unread would reset the connection, and the caller could lose the reply.
  Enter(Phase::kLingering);
  if (!stream_.tls) return Linger();
  stream_.tls->async_shutdown([this, self = shared_from_this()](const ErrorCode& /*error*/) {
    stream_.tls.reset();
    Linger();
  });
}

void Connection::Linger() {
  shutdown(descriptor_, SHUT_WR);
  buffer_.clear();
  ReadIntoBuffer(body_is_unread_ ? kBulkReadBytes : kHeadReadBytes, &Connection::Linger);
}

void Connection::NoticeHangup() {
  pollfd watched{.fd = descriptor_, .events = POLLRDHUP};
  if (poll(&watched, 1, 0) > 0) cancelled_ = true;
}

void Connection::Tick() {
  const AdmissionOptions& limits = admission_.options();
  const Clock::time_point now = Clock::now();
  const bool is_late = now - phase_start_ > limits.read_timeout;
  const bool has_stalled = last_progress_.load() < now - limits.stall;
  const Phase phase = phase_;
  if (phase == Phase::kAdmission || phase == Phase::kRunning) {
    NoticeHangup();
    return AskForBudget();
  }
  if (phase == Phase::kLingering && (is_late || has_stalled)) return Abort();
  // A reply that admission does not know of is small, and nothing else would end it.
  if (phase == Phase::kWriting && registration_ == nullptr && is_late) return Abort();
  if (!reading_ || (phase != Phase::kHead && phase != Phase::kBody)) return;
  if (is_late) {
    timed_out_ = absl::DeadlineExceededError(absl::StrCat(
        "the request has not arrived within ", limits.read_timeout.count(), " s, the limit"));
  } else if (has_stalled && share_ != nullptr && admission_.read_budget().waiting() > 0) {
    timed_out_ = absl::ResourceExhaustedError(
        "the server is overloaded: the request has stalled while others wait to be read");
  }
  if (!timed_out_.ok()) stream_.socket.cancel();
}

// A body that has stalled holds memory just as an unread reply does.
bool Connection::CancelIfWritingSince(Clock::time_point then) {
  if (last_progress_.load() > then || cancelled_.exchange(true)) return false;
  Post(&Connection::Abort);
  return true;
}

// The descriptor stays open, since other threads may still look at it.
void Connection::Abort() {
  cancelled_ = aborted_ = true;
  shutdown(descriptor_, SHUT_RDWR);
  AskForBudget();
}

void Connection::Evict() {
  if (waiting_since_.exchange(kNever) != kNever) Post(&Connection::AbortUnlessCalled);
}

void Connection::AbortUnlessCalled() {
  if (phase_ == Phase::kIdle || phase_ == Phase::kHead || phase_ == Phase::kLingering) Abort();
}

}  // namespace tensormill::http
