// One request on its way: picks each tensor's route, and holds what the server may still touch.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/cpp/internal/grpc_channel.h"
#include "client/cpp/internal/plans.h"
#include "client/cpp/internal/segment.h"
#include "client/cpp/internal/wire.h"

namespace tensormill::client::internal {

inline constexpr int64_t kMaxStreamedBytes = int64_t{1} << 20;

// The routes that are open besides inline.
struct OpenRoutes {
  bool read = false;   // the server can read this client's segments
  bool write = false;  // and write them
  StagingPool* pool = nullptr;
  // Without it, outputs that have no destination come back inline.
  std::shared_ptr<OutputPlan> plan;
  // Whether to use a plan that is not fixed. That needs a second attempt if it has gone stale.
  bool may_guess = false;
};

// Whether some view of the request would leave the message, if it could.
bool WantsSharedMemory(const RequestState& request);

class Attempt {
 public:
  // `message` is the request's own, with its placement and timeout settled.
  static absl::StatusOr<std::unique_ptr<Attempt>> Prepare(const RequestState& request,
                                                          v1::RunRequest message,
                                                          const OpenRoutes& routes);
  ~Attempt();

  // The serialized request. It points into this object and into the caller's inputs.
  const Pieces& pieces() const { return pieces_; }
  // The server can hold back a unary call until it has memory for it, but not a stream's message.
  bool needs_unary_call() const { return bytes_ > kMaxStreamedBytes; }
  bool uses_shared_memory() const { return !referenced_.empty() || !staged_.empty(); }
  // Whether some output has only the room that a plan which is not fixed gave it.
  bool guessed() const { return guessed_; }
  // Takes note of how the attempt ended. Unless that shows the server to have done with the
  // request, none of the memory that it might still touch is ever used again.
  void Note(const absl::Status& status, const v1::RunResponse& reply);
  // Delivers the outputs of a request that succeeded.
  absl::StatusOr<Response> Finish(v1::RunResponse& reply);

 private:
  // Memory that passes by reference.
  struct Reference {
    std::shared_ptr<Segment> segment;
    const std::byte* begin;
    const std::byte* end;
    bool written = false;
  };
  struct OutputSlot {
    Route route = Route::kInline;
    std::optional<Binding<MutableView>> destination;
    std::shared_ptr<Segment> staging;
  };

  Attempt() = default;

  static std::optional<Reference> Locate(const View& view);
  friend bool WantsSharedMemory(const RequestState& request);

  void Refer(const View& view, Reference reference, v1::SharedMemory& wire);
  std::shared_ptr<Segment> Stage(int64_t bytes);
  absl::StatusOr<Route> RouteInput(const Binding<View>& input, bool shared, v1::Tensor& wire,
                                   std::string_view& payload);
  bool IsInUse(const Reference& reference, const RequestState& request) const;
  void RouteOutput(const RequestState& request, OutputSlot& slot, const TensorType* type,
                   v1::Output& wire);
  absl::Status Serialize(v1::RunRequest& message, const std::string& steps, const Pieces& payloads);
  absl::Status Deliver(const OutputSlot& slot, v1::Tensor& wire, Response& response) const;

  StagingPool* pool_ = nullptr;
  std::shared_ptr<OutputPlan> plan_;
  std::vector<Route> input_routes_;
  std::vector<OutputSlot> outputs_;
  std::vector<Reference> referenced_;
  std::vector<std::shared_ptr<Segment>> staged_;
  std::vector<std::shared_ptr<void>> owners_;
  std::vector<Array> packed_;  // row-major copies of strided inputs
  std::vector<std::string> headers_;
  Pieces pieces_;
  int64_t bytes_ = 0;
  bool guessed_ = false;
  bool in_doubt_ = false;
  bool finished_ = false;
};

}  // namespace tensormill::client::internal
