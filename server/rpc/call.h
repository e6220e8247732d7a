// One gRPC call on a raw method. It lives while an operation is pending or a request holds it.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>

#include "server/rpc/exchange.h"
#include "server/rpc/transport.h"

namespace tensormill::rpc {

class Call : public Replier, public std::enable_shared_from_this<Call> {
 public:
  Call(Transport& transport, const RawMethod& method) : transport_(transport), method_(method) {}
  ~Call() override;

  // Waits for a caller.
  void Await();
  // Takes what the completion queue gave.
  static void Complete(void* tag, bool ok);

  // The server is stopping.
  virtual void Drain() {}
  void Fail(const absl::Status& status) override;
  // If a write that began before then has not ended. True once at most.
  bool CancelIfWritingSince(Clock::time_point then);

  // When it began to wait for a message, if it is doing so.
  std::optional<Clock::time_point> reading_since() const;
  // Whether that message is expected to be large.
  bool expects_large() const { return expects_large_; }
  // Whether its connection has been seen busy with a large message during that wait.
  bool WasFlooded();
  // Ends the call with `status`, unless that message has come meanwhile.
  void Shed(const absl::Status& status);

 protected:
  enum Event { kStarted, kRead, kWritten, kFinished, kDone, kEventCount };

  virtual void OnStarted() = 0;
  // Each Read ends in one of these two.
  virtual void OnRead(bool ok) = 0;
  virtual void OnShed(const absl::Status& status) = 0;
  virtual void OnWritten(bool /*ok*/) {}
  // The caller has left, or its deadline has passed.
  virtual void OnCancelled() {}

  // For one operation of each kind at a time.
  void* Tag(Event event);
  void Read(bool expects_large);
  // Takes the message that was read.
  Exchange MakeExchange(Clock::time_point arrival, Clock::time_point admission);
  void Handle(Exchange& exchange) const;

  Gate& gate() const { return transport_.gate_; }
  void ReportRefusal(const absl::Status& status, Clock::time_point arrival) const {
    transport_.on_refusal_(status, arrival);
  }
  const Connection& connection() const { return connection_; }
  RawStream& stream() { return stream_; }
  const Patience& patience() const { return patience_; }

 private:
  static constexpr Clock::time_point kNever = Clock::time_point::max();
  static constexpr Clock::time_point kShed = Clock::time_point::min();

  struct Pending {
    std::shared_ptr<Call> call;
    Event event;
  };

  void Start();

  Transport& transport_;
  const RawMethod& method_;
  std::optional<Transport::Calls::iterator> enrolment_;
  grpc::ServerContext context_;
  RawStream stream_{&context_};
  grpc::ByteBuffer message_;
  std::array<Pending, kEventCount> pending_;
  std::atomic<Clock::time_point> reading_since_ = kNever;  // or kShed
  std::atomic<bool> expects_large_ = false;
  std::atomic<bool> flooded_ = false;
  std::atomic<Clock::time_point> writing_since_ = kNever;
  std::atomic<bool> cancelled_ = false;
  Patience patience_{.cancelled = &cancelled_};
  Connection connection_;
  Peer peer_;
};

// Admitted by the gate before its message is read.
std::shared_ptr<Call> MakeUnaryCall(Transport& transport, const RawMethod& method);
// Reads ahead within bounds, and orders its replies.
std::shared_ptr<Call> MakeStreamCall(Transport& transport, const RawMethod& method);

}  // namespace tensormill::rpc
