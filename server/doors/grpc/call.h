// One gRPC call on a raw method. It lives while an operation is pending or a request holds it.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>

#include "server/doors/grpc/connection.h"
#include "server/doors/grpc/transport.h"

namespace tensormill::grpc_door {

class Call : public Caller, public std::enable_shared_from_this<Call> {
 public:
  Call(Transport& transport, const RawMethod& method) : transport_(transport), method_(method) {}

  // Waits for a caller.
  void Await();
  // Takes what the completion queue gave.
  static void Complete(void* tag, bool ok);

  bool CancelIfWritingSince(Clock::time_point then) override;
  std::optional<Read> PendingRead() override;
  void Shed(const absl::Status& status) override;

 protected:
  enum Event { kStarted, kRead, kWritten, kFinished, kDone, kEventCount };

  virtual void OnStarted() = 0;
  // Each StartRead ends in one of these two.
  virtual void OnRead(bool ok) = 0;
  virtual void OnShed(const absl::Status& status) = 0;
  virtual void OnWritten(bool /*ok*/) {}
  // The caller has left, or its deadline has passed.
  virtual void OnCancelled() {}

  // For one operation of each kind at a time.
  void* Tag(Event event);
  void StartRead(bool expects_large);
  void Finish(const absl::Status& status);

  // Of the message that was read, once inflated.
  int64_t message_bytes() const { return static_cast<int64_t>(message_.Length()); }
  // Decodes that message, and frees it.
  std::unique_ptr<service::Codec> Decode();
  // Lets another thread poll if the request takes a while, after `accepted`.
  void Submit(std::unique_ptr<service::Codec> codec, Clock::time_point arrival,
              Clock::time_point read_start, Engine::Accepted accepted,
              service::Service::Respond respond);

  service::Origin OriginAt(Clock::time_point arrival, Clock::time_point read_start) const;
  void RecordRefusal(const absl::Status& status, Clock::time_point arrival) const {
    service().RecordRefusal(status, OriginAt(arrival, arrival));
  }

  service::Service& service() const { return transport_.service(); }
  Admission& admission() const { return service().engine().admission(); }
  const Connection& connection() const { return connection_; }
  RawStream& stream() { return stream_; }
  const Deadline& deadline() const { return deadline_; }

 private:
  static constexpr Clock::time_point kNever = Clock::time_point::max();
  static constexpr Clock::time_point kShed = Clock::time_point::min();

  struct Pending {
    std::shared_ptr<Call> call;
    Event event;
  };

  void Start();
  void InflateMessage();

  Transport& transport_;
  const RawMethod& method_;
  std::unique_ptr<Admission::Registration> registration_;
  grpc::ServerContext context_;
  RawStream stream_{&context_};
  grpc::ByteBuffer message_;
  absl::Status unreadable_;  // why it could not be inflated
  std::array<Pending, kEventCount> pending_;
  std::atomic<Clock::time_point> reading_since_ = kNever;  // or kShed
  std::atomic<bool> expects_large_ = false;
  std::atomic<bool> flooded_ = false;
  std::atomic<Clock::time_point> writing_since_ = kNever;
  std::atomic<bool> cancelled_ = false;
  Deadline deadline_{.cancelled = &cancelled_};
  Connection connection_;
  Peer peer_;
  std::string_view traceparent_;  // in the context
};

// Admitted by the read gate before its message is read.
std::shared_ptr<Call> MakeUnaryCall(Transport& transport, const RawMethod& method);
// Reads ahead within bounds, and orders its replies.
std::shared_ptr<Call> MakeStreamCall(Transport& transport, const RawMethod& method);

}  // namespace tensormill::grpc_door
