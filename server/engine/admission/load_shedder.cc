#include "server/engine/admission/load_shedder.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <utility>

#include "absl/strings/str_cat.h"
#include "spdlog/spdlog.h"

namespace tensormill {

Clock::duration LoadShedder::Look(int64_t heap_bytes, absl::FunctionRef<Callers()> callers) {
  const Clock::time_point now = options_.now();
  least_in_window_ = std::min(least_in_window_, heap_bytes);
  if (now - window_start_ > options_.stall) {
    const auto may_hold_large_message = [this](const std::shared_ptr<Caller>& caller) {
      const std::optional<Caller::Read> read = caller->PendingRead();
      return read && read->since < window_start_ && (read->expects_large || read->flooded);
    };
    if (std::ranges::none_of(callers(), may_hold_large_message)) baseline_bytes_ = least_in_window_;
    window_start_ = now;
    least_in_window_ = heap_bytes;
  }
  baseline_bytes_ = std::min(baseline_bytes_, heap_bytes);
  const int64_t arriving_bytes = heap_bytes - baseline_bytes_;

  const double seconds_to_quota =
      static_cast<double>(options_.transport_quota_bytes - arriving_bytes) /
      options_.max_arrival_bytes_per_second;
  const auto pause = std::chrono::duration_cast<Clock::duration>(
      std::chrono::duration<double>(std::clamp(seconds_to_quota, 0.01, 1.0)));
  if (arriving_bytes <= options_.arrival_budget_bytes / 8) return pause;
  if (std::abs(heap_bytes - bytes_at_last_move_) >= options_.large_message_bytes) {
    bytes_at_last_move_ = heap_bytes;
    congested_until_ = now + pause + options_.turn;
  }
  Shed(arriving_bytes, callers());
  return pause;
}

void LoadShedder::Shed(int64_t arriving_bytes, const Callers& callers) const {
  struct Suspect {
    Caller* caller;
    int rank;  // the lowest goes first
    Clock::duration order;
  };
  const Clock::time_point now = options_.now();
  std::vector<Suspect> suspects;
  std::vector<Suspect> quiet;
  // Also under the budget, since a connection is known to be flooded only if it is seen so.
  for (const std::shared_ptr<Caller>& caller : callers) {
    const std::optional<Caller::Read> read = caller->PendingRead();
    if (!read) continue;
    const Clock::duration age = now - read->since;
    if (read->expects_large) {
      // Those that may have stalled go first, and then the latest, so that the others finish.
      suspects.push_back({caller.get(), age > options_.stall ? 0 : 2, age});
    } else {
      // A stream that still sends small messages has not waited long.
      (read->flooded ? suspects : quiet).push_back({caller.get(), 1, -age});
    }
  }
  const int64_t budget_bytes = options_.arrival_budget_bytes;
  if (arriving_bytes <= budget_bytes) return;
  if (suspects.size() < 2 && arriving_bytes > (budget_bytes + options_.transport_quota_bytes) / 2) {
    suspects = std::move(quiet);
  }
  if (suspects.size() < 2) return;
  std::ranges::sort(suspects, {},
                    [](const Suspect& one) { return std::pair(one.rank, one.order); });
  const absl::Status status = absl::ResourceExhaustedError(
      absl::StrCat("the server is overloaded: messages that are still arriving take over ",
                   budget_bytes >> 20, " MiB, their share of the memory limit"));
  suspects.resize(suspects.size() / 2);
  for (const Suspect& suspect : suspects) suspect.caller->Shed(status);
  spdlog::debug("{} calls are refused, since {} MiB are arriving", suspects.size(),
                arriving_bytes >> 20);
}

}  // namespace tensormill
