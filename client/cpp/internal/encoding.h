// Turns a request, and the routes that its tensors take, into bytes.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "client/cpp/internal/forecast.h"
#include "client/cpp/internal/segment.h"
#include "client/cpp/internal/wire.h"

namespace tensormill::client::internal {

// A serialized message, as parts to be sent one after another.
using Pieces = absl::InlinedVector<std::string_view, 6>;
inline constexpr size_t kMinBorrowedBytes = 4096;  // a smaller part is cheaper to copy

// What a request leaves to the client's options, filled in.
struct Settings {
  v1::RunRequest::Placement placement = v1::RunRequest::AUTO;
  absl::Duration timeout = absl::InfiniteDuration();
  uint64_t signature = 0;  // that its pipeline is taken to have; 0 if nothing rests on that

  bool operator==(const Settings&) const = default;
};

// Where a tensor is for one attempt.
struct Location {
  Route route = Route::kInline;
  Segment* segment = nullptr;  // if it is in memory of the client's own
  int64_t offset_bytes = 0;
  bool strided = false;       // whether it has its view's strides there, or is row-major
  std::string_view elements;  // of an input that the caller's memory gives inline
};

struct Routing {
  Settings settings;
  absl::InlinedVector<Location, 4> inputs;
  absl::InlinedVector<Location, 4> outputs;
  // Names the outputs of a request that does not list them, if they are to have routes.
  std::shared_ptr<Forecast> listed_by;
};

// A whole RunRequest. Its pieces point into itself and into the caller's inputs.
class Message {
 public:
  // Gives the number by which the connection knows a segment.
  using NumberOf = absl::FunctionRef<uint32_t(const Segment&)>;

  Message(const RequestState& request, const Routing& routing, NumberOf number_of);
  // For a routing with no segments.
  Message(const RequestState& request, const Routing& routing);
  Message(const Message&) = delete;
  Message& operator=(const Message&) = delete;

  const Pieces& pieces() const { return pieces_; }
  int64_t bytes() const { return bytes_; }

 private:
  std::vector<std::string> headers_;
  Pieces pieces_;
  int64_t bytes_ = 0;
};

// A RunRequest with blanks for the caller's elements and the places of segments, for PREPARE.
struct Template {
  std::string bytes;  // empty if the request cannot be prepared

  // What it was made for.
  Settings settings;
  std::vector<Route> routes;
  std::shared_ptr<Forecast> listed_by;
};

// The request keeps its last template, so one that runs again in the same way encodes nothing.
std::shared_ptr<const Template> TemplateOf(const RequestState& request, const Routing& routing);

}  // namespace tensormill::client::internal
