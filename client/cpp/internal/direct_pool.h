// A client's direct connections. The server gives each a thread, and runs one request at a time on
// it, so a caller takes one for itself.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/cpp/internal/direct_connection.h"
#include "kernels/core/mutex.h"

namespace tensormill::client::internal {

// How many blocking calls of one client run at once. More wait their turn.
inline constexpr size_t kMaxDirectCalls = 64;

// Thread-safe.
class DirectPool final : public Segment::Watcher {
 public:
  // What the address offers.
  enum class Offer : uint8_t { kGrpc, kDirect, kDirectWithSegments };

  static std::shared_ptr<DirectPool> Create(const ClientOptions& options);

  // Connects, if that is not known yet.
  absl::StatusOr<Offer> FindOffer(absl::Time deadline) TM_EXCLUDES(mutex_);
  // Lends a connection to a blocking call.
  Outcome Lend(absl::FunctionRef<Outcome(DirectConnection&)> call, absl::Time deadline)
      TM_EXCLUDES(mutex_);

  // For a Stream. Null if the address offers only gRPC.
  absl::StatusOr<std::unique_ptr<DirectConnection>> TakeOpen(absl::Time deadline)
      TM_EXCLUDES(mutex_);
  // It has nothing pending.
  void GiveBack(std::unique_ptr<DirectConnection> connection) TM_EXCLUDES(mutex_);

  // Drops the connections, and what they have shown: the next server may be another.
  void Reset() TM_EXCLUDES(mutex_);
  // How many times it has been reset.
  uint64_t generation() const { return generation_; }

  void SegmentDropped() override TM_EXCLUDES(mutex_);

 private:
  explicit DirectPool(const ClientOptions& options);

  std::unique_ptr<DirectConnection> TakeIdle() TM_REQUIRES(mutex_);
  absl::StatusOr<std::unique_ptr<DirectConnection>> Connect(absl::Time deadline)
      TM_EXCLUDES(mutex_);

  const ClientOptions options_;
  const bool may_be_offered_;
  std::atomic<uint64_t> generation_ = 0;

  Mutex mutex_;
  CondVar call_ended_;
  size_t calls_ TM_GUARDED_BY(mutex_) = 0;
  std::optional<Offer> offer_ TM_GUARDED_BY(mutex_);
  std::vector<std::unique_ptr<DirectConnection>> idle_ TM_GUARDED_BY(mutex_);
};

}  // namespace tensormill::client::internal
