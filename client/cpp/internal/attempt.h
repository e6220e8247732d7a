// One attempt at a request: picks each tensor's route, and holds what the server may still touch.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "client/cpp/internal/encoding.h"
#include "client/cpp/internal/forecast.h"
#include "client/cpp/internal/reply.h"
#include "client/cpp/internal/staging_pool.h"
#include "client/cpp/internal/wire.h"

namespace tensormill::client::internal {

// The routes that are open besides inline.
struct OpenRoutes {
  StagingPool* pool = nullptr;  // null if the server cannot be given segments
  // Without it, outputs that have no destination come back inline.
  std::shared_ptr<Forecast> forecast;
  // Whether to use a forecast that is not fixed. That needs a second attempt if it has gone stale.
  bool may_guess = false;
  // Whether a result may pass by reference as an input. To its holder it is an ordinary array,
  // which may change or be dropped as soon as the call that was given it returns.
  bool may_refer_to_results = true;
};

class Attempt {
 public:
  Attempt() {}  // NOLINT(modernize-use-equals-default): so that its room is never zeroed
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;
  // Unless Note has shown the server to have done with the request, none of the memory that it
  // might still touch is ever used again.
  ~Attempt();

  // Picks the routes and stages the inputs. From here on the request counts as sent.
  absl::Status Start(const RequestState& request, const Settings& settings, OpenRoutes routes);

  // It points into this object and into the caller's inputs.
  const Routing& routing() const { return routing_; }
  bool uses_segments() const { return !referenced_.empty() || !staged_.empty(); }
  // Whether some output has only the room that a forecast which is not fixed gave it.
  bool guessed() const { return guessed_; }
  // Whether some output comes inline because such a forecast has it small.
  bool guessed_small() const { return !guessed_small_.empty(); }
  // Whether one of those is large after all, by a reply or by a newer forecast.
  bool IsOutgrownBy(const v1::RunResponse& reply) const;
  bool IsOutgrownBy(const Forecast& newer) const;
  // Whether `status` says that the pipeline is no longer what this attempt took it for.
  bool IsStaleBy(const absl::Status& status) const {
    return routing_.settings.signature != 0 && IsStale(status);
  }
  // A copy of the request that needs no memory of the caller's but what this attempt uses in place.
  // It lasts as long as this object does.
  absl::StatusOr<RequestState> Keep(const RequestState& request) const;

  void Note(const Outcome& outcome);
  // Delivers the outputs of a request that succeeded.
  absl::StatusOr<Response> Finish(Reply& reply);

 private:
  // Memory that passes by reference.
  struct Reference {
    std::shared_ptr<Segment> segment;
    const std::byte* begin;
    const std::byte* end;
    bool written = false;
  };
  struct OutputSlot {
    std::optional<MutableView> destination;
    std::shared_ptr<Segment> staging;
  };

  static std::optional<Reference> Locate(const View& view);
  Location Refer(const View& view, Reference reference);
  std::shared_ptr<Segment> Stage(int64_t bytes);
  absl::StatusOr<Location> RouteInput(const Binding<View>& input);
  bool IsInUse(const Reference& reference, const RequestState& request) const;
  Location RouteOutput(const RequestState& request, OutputSlot& slot, const TensorType* type);
  absl::Status Deliver(int index, Reply& reply, Response& response) const;

  OpenRoutes routes_;
  Routing routing_;
  absl::InlinedVector<OutputSlot, 2> outputs_;
  absl::InlinedVector<Reference, 4> referenced_;
  absl::InlinedVector<std::shared_ptr<Segment>, 4> staged_;
  absl::InlinedVector<std::shared_ptr<void>, 4> owners_;
  std::vector<Array> packed_;                  // row-major copies of strided inputs
  absl::InlinedVector<int, 4> guessed_small_;  // indices of outputs
  bool guessed_ = false;
  bool in_doubt_ = false;
};

}  // namespace tensormill::client::internal
