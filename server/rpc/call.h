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

 protected:
  enum Event { kStarted, kRead, kWritten, kFinished, kDone, kEventCount };

  virtual void OnStarted() = 0;
  virtual void OnRead(bool ok) = 0;
  virtual void OnWritten(bool /*ok*/) {}
  // The caller has left, or its deadline has passed.
  virtual void OnCancelled() {}

  // For one operation of each kind at a time.
  void* Tag(Event event);
  void Read() { stream_.Read(&message_, Tag(kRead)); }
  // Takes the message that was read.
  Exchange MakeExchange(Clock::time_point arrival, Clock::time_point admission);
  void Handle(Exchange& exchange) const;

  Gate& gate() const { return transport_.gate_; }
  void ReportRefusal(const absl::Status& status, Clock::time_point arrival) const {
    transport_.on_refusal_(status, arrival);
  }
  grpc::ServerContext& context() { return context_; }
  RawStream& stream() { return stream_; }
  const Patience& patience() const { return patience_; }

 private:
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
  std::atomic<Clock::time_point> writing_since_ = Clock::time_point::max();
  std::atomic<bool> cancelled_ = false;
  Patience patience_{.cancelled = &cancelled_};
  Peer peer_ = Peer::kTcp;
};

// Admitted by the gate before its message is read.
std::shared_ptr<Call> MakeUnaryCall(Transport& transport, const RawMethod& method);
// Reads ahead within bounds, and orders its replies.
std::shared_ptr<Call> MakeStreamCall(Transport& transport, const RawMethod& method);

}  // namespace tensormill::rpc
