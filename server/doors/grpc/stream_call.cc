#include <optional>
#include <utility>

#include "kernels/core/mutex.h"
#include "server/doors/grpc/byte_buffer.h"
#include "server/doors/grpc/call.h"
#include "server/engine/admission/stream_window.h"

namespace tensormill::grpc_door {
namespace {

class StreamCall final : public Call {
 public:
  using Call::Call;

  void Drain() override { End(absl::UnavailableError("the server is stopping")); }

 private:
  void OnStarted() override {
    const MutexLock lock(mutex_);
    Advance();
  }

  void OnRead(bool ok) override {
    const Clock::time_point now = Clock::now();
    uint64_t sequence = 0;
    {
      const MutexLock lock(mutex_);
      reading_ = false;
      if (!ok && !ending_) ending_ = absl::OkStatus();
      if (ending_) return Advance();
      may_be_large_ = message_bytes() >= admission().options().large_message_bytes;
      sequence = window_.Add(message_bytes());  // no read starts until it has been accepted
    }
    std::unique_ptr<service::Codec> codec = Decode();
    const bool out_of_order = codec->reply_out_of_order;
    const auto accepted = [&](int64_t reply_bytes) {
      const MutexLock lock(mutex_);
      window_.Accept(sequence, reply_bytes);
      Advance();
    };
    Submit(
        std::move(codec), now, now, accepted,
        [this, sequence, out_of_order](const absl::Status& /*status*/, service::WireWriter reply) {
          const int64_t bytes = reply.size();
          const MutexLock lock(mutex_);
          window_.Complete(sequence, std::move(reply), bytes, out_of_order);
          Advance();
        });
  }

  void OnShed(const absl::Status& status) override {
    RecordRefusal(status, Clock::now());
    End(status);
  }

  void OnWritten(bool ok) override {
    const MutexLock lock(mutex_);
    window_.EndWrite();
    if (!ok) {
      broken_ = true;
      ending_ = absl::CancelledError("the caller has left");
    }
    Advance();
  }

  // What has been read is answered first.
  void End(const absl::Status& status) {
    const MutexLock lock(mutex_);
    if (!ending_) ending_ = status;
    Advance();
  }

  // Starts whatever can start now. A reply goes first, since a caller is waiting for it.
  void Advance() TM_REQUIRES(mutex_) {
    if (broken_) window_.DropReplies();
    if (std::optional<service::WireWriter> reply = window_.BeginWrite()) {
      stream().Write(ToByteBuffer(*std::move(reply)), Tag(kWritten));
    }
    if (!ending_) {
      if (reading_ || !window_.MayRead()) return;
      reading_ = true;
      StartRead(may_be_large_);
    } else if (window_.empty() && !std::exchange(finished_, true)) {
      Finish(*ending_);
    }
  }

  Mutex mutex_;
  StreamWindow<service::WireWriter> window_ TM_GUARDED_BY(mutex_){admission().options()};
  bool reading_ TM_GUARDED_BY(mutex_) = false;
  bool may_be_large_ TM_GUARDED_BY(mutex_) = true;  // of the next message, going by the last
  std::optional<absl::Status> ending_ TM_GUARDED_BY(mutex_);  // set once no more are taken
  bool broken_ TM_GUARDED_BY(mutex_) = false;  // whether replies can no longer be sent
  bool finished_ TM_GUARDED_BY(mutex_) = false;
};

}  // namespace

std::shared_ptr<Call> MakeStreamCall(Transport& transport, const RawMethod& method) {
  return std::make_shared<StreamCall>(transport, method);
}

}  // namespace tensormill::grpc_door
