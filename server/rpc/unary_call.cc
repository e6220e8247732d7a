#include <atomic>
#include <utility>

#include "server/rpc/call.h"

namespace tensormill::rpc {
namespace {

class UnaryCall final : public Call, public Gate::Entrant {
 public:
  using Call::Call;

  void Admit() override {
    admission_ = Clock::now();
    Read(/*expects_large=*/true);
  }

  void Expel(const absl::Status& status) override { Shed(status); }

  void Accept(Ticket /*ticket*/, int64_t /*reply_bytes*/) override { LeaveGate(); }

  void Reply(Ticket /*ticket*/, grpc::ByteBuffer& reply) override {
    stream().WriteAndFinish(reply, {}, grpc::Status::OK, Tag(kFinished));
    LeaveGate();
  }

  void Fail(const absl::Status& status) override {
    Call::Fail(status);
    LeaveGate();
  }

 private:
  void OnStarted() override {
    arrival_ = Clock::now();
    const absl::Status status = gate().Enter({shared_from_this(), this}, connection().name());
    if (!status.ok()) Refuse(status);
  }

  void OnRead(bool ok) override {
    if (ok) {
      Exchange exchange = MakeExchange(arrival_, admission_);
      gate().Observe(connection().name(), static_cast<int64_t>(exchange.message.Length()));
      return Handle(exchange);
    }
    // gRPC has answered already if the message was too large or the call was cancelled.
    absl::Status status = patience().Check();
    status.Update(absl::CancelledError("the call ended before its request had arrived"));
    Refuse(status);
  }

  void OnShed(const absl::Status& status) override { Refuse(status); }

  void OnCancelled() override {
    if (gate().Leave(*this)) Refuse(absl::CancelledError("the caller has left"));
  }

  void Refuse(const absl::Status& status) {
    ReportRefusal(status, arrival_);
    Fail(status);
  }

  // The end of a request frees memory, which may let the next caller in.
  void LeaveGate() {
    if (has_left_gate_.exchange(true)) return gate().Reconsider();
    gate().Leave(*this);
  }

  Clock::time_point arrival_;
  Clock::time_point admission_;
  std::atomic<bool> has_left_gate_ = false;
};

}  // namespace

std::shared_ptr<Call> MakeUnaryCall(Transport& transport, const RawMethod& method) {
  return std::make_shared<UnaryCall>(transport, method);
}

}  // namespace tensormill::rpc
