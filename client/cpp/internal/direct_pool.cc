#include "client/cpp/internal/direct_pool.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "client/cpp/internal/deadline.h"
#include "kernels/core/status_macros.h"

namespace tensormill::client::internal {
namespace {

constexpr size_t kMaxIdleConnections = 16;

// An address with the escapes of a URI is left to gRPC, which reads those.
bool MayBeOffered(const ClientOptions& options) {
  return options.use_direct && !options.balance && !options.tls &&
         options.address.starts_with("unix:") &&
         options.address.find_first_of("%?#") == std::string::npos;
}

DirectPool::Offer OfferOf(const DirectConnection* connection) {
  if (connection == nullptr) return DirectPool::Offer::kGrpc;
  return connection->passes_descriptors() ? DirectPool::Offer::kDirectWithSegments
                                          : DirectPool::Offer::kDirect;
}

}  // namespace

std::shared_ptr<DirectPool> DirectPool::Create(const ClientOptions& options) {
  std::shared_ptr<DirectPool> pool(new DirectPool(options));
  if (pool->may_be_offered_) Segment::Watch(pool);
  return pool;
}

DirectPool::DirectPool(const ClientOptions& options)
    : options_(options), may_be_offered_(MayBeOffered(options)) {}

absl::StatusOr<DirectPool::Offer> DirectPool::FindOffer(absl::Time deadline) {
  if (!may_be_offered_) return Offer::kGrpc;
  if (const MutexLock lock(mutex_); offer_) return *offer_;
  TM_ASSIGN_OR_RETURN(std::unique_ptr<DirectConnection> connection, Connect(deadline));
  if (connection == nullptr) return Offer::kGrpc;
  const Offer offer = OfferOf(connection.get());
  GiveBack(std::move(connection));
  return offer;
}

Outcome DirectPool::Lend(absl::FunctionRef<Outcome(DirectConnection&)> call, absl::Time deadline) {
  std::unique_ptr<DirectConnection> connection;
  {
    const MutexLock lock(mutex_);
    while (calls_ >= kMaxDirectCalls) {
      const absl::Duration left = std::min(deadline - absl::Now(), absl::Hours(1));
      if (left <= absl::ZeroDuration()) return {TooLate(options_.address), Outcome::Fate::kUnsent};
      call_ended_.WaitUntil(mutex_,
                            std::chrono::steady_clock::now() + absl::ToChronoNanoseconds(left));
    }
    ++calls_;
    connection = TakeIdle();
  }
  const absl::Cleanup end_call = [this] {
    const MutexLock lock(mutex_);
    --calls_;
    call_ended_.NotifyOne();
  };
  if (connection == nullptr) {
    absl::StatusOr<std::unique_ptr<DirectConnection>> opened = Connect(deadline);
    if (!opened.ok()) return {opened.status(), Outcome::Fate::kUnsent};
    if (*opened == nullptr) {
      return {NoServer(options_.address, "it has changed its protocol"), Outcome::Fate::kNotRun};
    }
    connection = *std::move(opened);
  }
  Outcome outcome = call(*connection);
  // The others have most likely gone with it.
  if (connection->socket().ended() && absl::IsUnavailable(outcome.status)) Reset();
  GiveBack(std::move(connection));
  return outcome;
}

absl::StatusOr<std::unique_ptr<DirectConnection>> DirectPool::TakeOpen(absl::Time deadline) {
  if (!may_be_offered_) return nullptr;
  std::unique_ptr<DirectConnection> connection;
  {
    const MutexLock lock(mutex_);
    if (offer_ == Offer::kGrpc) return nullptr;
    connection = TakeIdle();
  }
  if (connection != nullptr) {
    if (connection->socket().IsQuiet()) return connection;
    Reset();
  }
  return Connect(deadline);
}

void DirectPool::GiveBack(std::unique_ptr<DirectConnection> connection) {
  while (!connection->socket().ended()) {
    {
      const MutexLock lock(mutex_);
      if (connection->generation() != generation_ || idle_.size() >= kMaxIdleConnections) return;
      // Under the lock, so that a segment is either seen here or finds the connection idle.
      if (!connection->HoldsDropped()) return idle_.push_back(std::move(connection));
    }
    connection->DetachDropped();
  }
}

void DirectPool::Reset() {
  const MutexLock lock(mutex_);
  ++generation_;
  offer_.reset();
  idle_.clear();
}

void DirectPool::SegmentDropped() {
  std::vector<std::unique_ptr<DirectConnection>> holders;
  {
    const MutexLock lock(mutex_);
    for (auto& connection : idle_) {
      if (connection->HoldsDropped()) holders.push_back(std::move(connection));
    }
    std::erase(idle_, nullptr);
  }
  for (auto& connection : holders) GiveBack(std::move(connection));
}

std::unique_ptr<DirectConnection> DirectPool::TakeIdle() {
  if (idle_.empty()) return nullptr;
  std::unique_ptr<DirectConnection> connection = std::move(idle_.back());
  idle_.pop_back();
  return connection;
}

absl::StatusOr<std::unique_ptr<DirectConnection>> DirectPool::Connect(absl::Time deadline) {
  const uint64_t generation = generation_;
  TM_ASSIGN_OR_RETURN(auto connection, DirectConnection::Open(options_, generation, deadline));
  const MutexLock lock(mutex_);
  if (generation == generation_) offer_ = OfferOf(connection.get());
  return connection;
}

}  // namespace tensormill::client::internal
