// Bounds what one stream holds, and orders its replies. A request counts from the moment it is read
// until its reply has been written. At the bounds the stream stops reading, and the transport's
// flow control then holds the client back. One request of any size is always let through.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <optional>
#include <utility>

#include "server/engine/admission/options.h"

namespace tensormill {

// Not thread-safe.
template <typename Reply>
class StreamWindow {
 public:
  explicit StreamWindow(const AdmissionOptions& options) : options_(options) {}

  bool MayRead() const {
    if (!slots_.empty() && !slots_.back().accepted) return false;
    int64_t bytes = writing_bytes_.value_or(0);
    for (const Slot& slot : slots_) bytes += slot.request_bytes + slot.reply_bytes;
    return bytes < options_.max_stream_bytes &&
           slots_.size() + (writing_bytes_ ? 1 : 0) < options_.max_stream_requests;
  }
  bool empty() const { return slots_.empty() && !writing_bytes_; }

  // Gives the request's sequence number.
  uint64_t Add(int64_t request_bytes) {
    slots_.push_back({requests_, request_bytes});
    return requests_++;
  }

  // The request has its place among others, so the next may be read. This may come late, or never.
  // If it comes again, the new size replaces the old.
  void Accept(uint64_t sequence, int64_t reply_bytes) {
    const auto slot = Find(sequence);
    if (slot == slots_.end() || slot->reply) return;
    slot->accepted = true;
    slot->reply_bytes = reply_bytes;
  }

  // Once for each request. With `out_of_order`, the reply may pass earlier ones.
  void Complete(uint64_t sequence, Reply reply, int64_t reply_bytes, bool out_of_order) {
    *Find(sequence) = {sequence, 0, reply_bytes, true, out_of_order, std::move(reply)};
  }

  // The reply to write now, if there is one and the last write has ended.
  std::optional<Reply> BeginWrite() {
    const auto next = std::ranges::find_if(slots_, [this](const Slot& slot) {
      return slot.reply && (slot.out_of_order || &slot == &slots_.front());
    });
    if (writing_bytes_ || next == slots_.end()) return std::nullopt;
    writing_bytes_ = next->reply_bytes;
    std::optional<Reply> reply = std::move(next->reply);
    slots_.erase(next);
    return reply;
  }
  void EndWrite() { writing_bytes_.reset(); }

  // For a stream whose caller has left.
  void DropReplies() {
    std::erase_if(slots_, [](const Slot& slot) { return slot.reply.has_value(); });
  }

 private:
  struct Slot {
    uint64_t sequence;
    int64_t request_bytes;
    int64_t reply_bytes = 0;
    bool accepted = false;
    bool out_of_order = false;
    std::optional<Reply> reply;
  };

  auto Find(uint64_t sequence) { return std::ranges::find(slots_, sequence, &Slot::sequence); }

  const AdmissionOptions& options_;
  std::deque<Slot> slots_;  // in the order read
  uint64_t requests_ = 0;
  std::optional<int64_t> writing_bytes_;
};

}  // namespace tensormill
