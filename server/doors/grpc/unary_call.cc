#include <atomic>
#include <utility>

#include "server/doors/grpc/byte_buffer.h"
#include "server/doors/grpc/call.h"

namespace tensormill::grpc_door {
namespace {

class UnaryCall final : public Call, public ReadGate::Reader {
 public:
  using Call::Call;

  void Admit() override {
    read_start_ = Clock::now();
    StartRead(/*expects_large=*/true);
  }

  void TimeOut(const absl::Status& status) override { Shed(status); }

 private:
  ReadGate& gate() const { return admission().read_gate(); }

  void OnStarted() override {
    arrival_ = Clock::now();
    const absl::Status status = gate().Enter({shared_from_this(), this}, connection().name());
    if (!status.ok()) Refuse(status);
  }

  void OnRead(bool ok) override {
    if (ok) {
      gate().Observe(connection().name(), message_bytes());
      return Submit(
          Decode(), arrival_, read_start_, [this](int64_t /*reply_bytes*/) { LeaveGate(); },
          [this](const absl::Status& status, service::WireWriter reply) {
            Respond(status, std::move(reply));
          });
    }
    // gRPC has answered already if the message was too large or the call was cancelled.
    absl::Status status = deadline().Check();
    status.Update(absl::CancelledError("the call ended before its request had arrived"));
    Refuse(status);
  }

  void OnShed(const absl::Status& status) override { Refuse(status); }

  void OnCancelled() override {
    if (gate().Leave(*this)) Refuse(absl::CancelledError("the caller has left"));
  }

  void Refuse(const absl::Status& status) {
    RecordRefusal(status, arrival_);
    Respond(status, {});
  }

  void Respond(const absl::Status& status, service::WireWriter reply) {
    if (status.ok()) {
      stream().WriteAndFinish(ToByteBuffer(std::move(reply)), {}, grpc::Status::OK, Tag(kFinished));
    } else {
      Finish(status);
    }
    LeaveGate();
  }

  // The end of a request frees memory, which may let the next caller in.
  void LeaveGate() {
    if (has_left_gate_.exchange(true)) return gate().Reconsider();
    gate().Leave(*this);
  }

  Clock::time_point arrival_;
  Clock::time_point read_start_;
  std::atomic<bool> has_left_gate_ = false;
};

}  // namespace

std::shared_ptr<Call> MakeUnaryCall(Transport& transport, const RawMethod& method) {
  return std::make_shared<UnaryCall>(transport, method);
}

}  // namespace tensormill::grpc_door
