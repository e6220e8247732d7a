// One HTTP connection: it reads a request, hands it over, writes the reply, and starts again.
// Beast parses. Bodies of known size bypass it, and go straight to the pool.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "boost/beast/core/flat_buffer.hpp"
#include "boost/beast/http/buffer_body.hpp"
#include "boost/beast/http/parser.hpp"
#include "server/doors/http/exchange.h"
#include "server/doors/http/stream.h"

namespace tensormill::http {

// Unless it says otherwise, a method is for the connection's own thread.
class Connection final : public Exchange,
                         public Caller,
                         public std::enable_shared_from_this<Connection> {
 public:
  static constexpr Clock::time_point kNever = Clock::time_point::max();

  // `tls` may be null.
  Connection(Stream::Socket socket, asio::ssl::context* tls, service::Service& service,
             Handler& handler);

  void Start();
  void Tick();
  void Abort();

  // All of these are for any thread.
  void Post(void (Connection::*method)());
  // Since when it has waited for a request's head, or to end. Otherwise kNever.
  Clock::time_point waiting_since() const { return waiting_since_; }
  // Ends it, unless it has a request by then.
  void Evict();
  bool needs_ticks() const { return phase_ != Phase::kIdle; }
  void Respond(Response response) override;
  void Accepted() override { share_.reset(); }
  bool CancelIfWritingSince(Clock::time_point then) override;

 private:
  enum class Phase : uint8_t { kIdle, kHead, kAdmission, kBody, kRunning, kWriting, kLingering };
  using Parser = boost::beast::http::request_parser<boost::beast::http::buffer_body>;
  using Continuation = void (Connection::*)();

  void Enter(Phase phase);
  void OnHandshake(const ErrorCode& error);
  void AwaitRequest();
  void Read(asio::mutable_buffer into, bool buffered, Continuation next);
  void ReadIntoBuffer(size_t bytes, Continuation next);
  void ParseHead();
  absl::Status TakeHead();
  void Admit(Acceptance acceptance);
  void AwaitBudget(int64_t bytes);
  void AskForBudget();
  void BeginBody();
  void ReadBody();
  void ReadChunks();
  void Dispatch();
  // Counts the failure, and answers with it.
  void Refuse(const absl::Status& status, int code = 0);
  void BeginReply();
  void WriteReply();
  void Write(Continuation next);
  void EndReply();
  void Linger();
  void NoticeHangup();
  void AbortUnlessCalled();

  service::Service& service_;
  Admission& admission_;
  Handler& handler_;
  Stream stream_;
  const int descriptor_;
  boost::beast::flat_buffer buffer_;
  std::atomic<Phase> phase_ = Phase::kIdle;
  Clock::time_point phase_start_;
  std::atomic<Clock::time_point> waiting_since_ = Clock::now();
  std::atomic<Clock::time_point> last_progress_ = kNever;  // of a body's or a reply's bytes
  std::atomic<bool> cancelled_ = false;
  const std::function<void()> notice_hangup_ = [this] { NoticeHangup(); };
  bool reading_ = false;
  bool aborted_ = false;
  absl::Status timed_out_;  // why the pending read has been cancelled

  // Of one request.
  std::optional<Parser> parser_;
  bool keep_alive_ = false;
  bool knows_chunks_ = false;  // whether the caller speaks HTTP/1.1
  bool body_is_unread_ = false;
  Acceptance acceptance_;
  std::unique_ptr<Admission::Registration> registration_;
  std::unique_ptr<ReadBudget::Ticket> ticket_;
  std::shared_ptr<Connection> held_;  // by itself while it has a ticket, and so no operation
  ReadBudget::Share share_;
  int64_t received_bytes_ = 0;

  Response response_;
  bool chunked_reply_ = false;
  std::string prefix_;  // the reply's head, and a chunk's
  std::vector<std::string_view> pieces_;
  std::vector<asio::const_buffer> unsent_;
};

}  // namespace tensormill::http
