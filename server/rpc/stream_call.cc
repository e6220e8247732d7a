// A request counts against its stream from the moment it is read until its reply has been written.
// At the bounds the stream stops reading, and HTTP/2's flow control then holds the client back.
#include <algorithm>
#include <deque>
#include <mutex>
#include <optional>
#include <utility>

#include "server/rpc/call.h"

namespace tensormill::rpc {
namespace {

// Of requests and replies. One request of any size is always let through.
constexpr int64_t kMaxHeldBytes = 64 << 20;

class StreamCall final : public Call {
 public:
  using Call::Call;

  void Accept(Ticket ticket, int64_t reply_bytes) override {
    const std::lock_guard lock(mutex_);
    const auto slot = Find(ticket);
    if (slot == slots_.end() || slot->reply) return;
    slot->accepted = true;
    slot->bytes += reply_bytes;
    Advance();
  }

  void Reply(Ticket ticket, grpc::ByteBuffer& reply) override {
    const std::lock_guard lock(mutex_);
    Slot& slot = *Find(ticket);
    slot.ticket = ticket;
    slot.accepted = true;
    slot.bytes = static_cast<int64_t>(reply.Length());
    slot.reply.emplace().Swap(&reply);
    Advance();
  }

  void Drain() override { End(absl::UnavailableError("the server is stopping")); }

 private:
  struct Slot {
    Ticket ticket;
    int64_t bytes;
    bool accepted = false;
    std::optional<grpc::ByteBuffer> reply;
  };

  void OnStarted() override {
    const std::lock_guard lock(mutex_);
    Advance();
  }

  void OnRead(bool ok) override {
    const Clock::time_point now = Clock::now();
    std::unique_lock lock(mutex_);
    reading_ = false;
    if (!ok && !ending_) ending_ = absl::OkStatus();
    if (ending_) return Advance();
    Exchange exchange = MakeExchange(now, now);
    may_be_large_ = exchange.message.Length() >= kLargeMessageBytes;
    exchange.ticket.sequence = requests_read_++;
    slots_.push_back({exchange.ticket, static_cast<int64_t>(exchange.message.Length())});
    lock.unlock();
    Handle(exchange);
  }

  void OnShed(const absl::Status& status) override {
    ReportRefusal(status, Clock::now());
    End(status);
  }

  void OnWritten(bool ok) override {
    const std::lock_guard lock(mutex_);
    writing_bytes_.reset();
    if (!ok) {
      broken_ = true;
      ending_ = absl::CancelledError("the caller has left");
    }
    Advance();
  }

  // What has been read is answered first.
  void End(const absl::Status& status) {
    const std::lock_guard lock(mutex_);
    if (!ending_) ending_ = status;
    Advance();
  }

  std::deque<Slot>::iterator Find(Ticket ticket) {
    return std::ranges::find(slots_, ticket.sequence,
                             [](const Slot& slot) { return slot.ticket.sequence; });
  }

  // Starts whatever can start now. A reply goes first, since a caller is waiting for it.
  void Advance() {
    if (broken_) std::erase_if(slots_, [](const Slot& slot) { return slot.reply.has_value(); });
    if (!writing_bytes_) WriteNext();
    if (!ending_) {
      if (reading_ || !HasRoom()) return;
      reading_ = true;
      Read(may_be_large_);
    } else if (slots_.empty() && !writing_bytes_ && !std::exchange(finished_, true)) {
      Call::Fail(*ending_);
    }
  }

  void WriteNext() {
    const auto next = std::ranges::find_if(slots_, [this](const Slot& slot) {
      return slot.reply && (slot.ticket.out_of_order || &slot == &slots_.front());
    });
    if (next == slots_.end()) return;
    writing_bytes_ = next->bytes;
    stream().Write(*next->reply, Tag(kWritten));
    slots_.erase(next);
  }

  bool HasRoom() const {
    if (!slots_.empty() && !slots_.back().accepted) return false;
    int64_t bytes = writing_bytes_.value_or(0);
    for (const Slot& slot : slots_) bytes += slot.bytes;
    return bytes < kMaxHeldBytes && slots_.size() + (writing_bytes_ ? 1 : 0) < kMaxStreamRequests;
  }

  std::mutex mutex_;        // guards all below
  std::deque<Slot> slots_;  // in the order read
  uint64_t requests_read_ = 0;
  bool reading_ = false;
  bool may_be_large_ = true;  // of the next message, going by the last
  std::optional<int64_t> writing_bytes_;
  std::optional<absl::Status> ending_;  // set once no more requests are taken
  bool broken_ = false;                 // whether replies can no longer be sent
  bool finished_ = false;
};

}  // namespace

std::shared_ptr<Call> MakeStreamCall(Transport& transport, const RawMethod& method) {
  return std::make_shared<StreamCall>(transport, method);
}

}  // namespace tensormill::rpc
