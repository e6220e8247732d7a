#include "client/cpp/internal/attempt.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <utility>

#include "access/direct_protocol.h"
#include "kernels/core/status_macros.h"

namespace tensormill::client::internal {
namespace {

// Half of what a connection can hold, so that attaching one never displaces another of the request.
constexpr size_t kMaxReferences = direct::kMaxAttached / 2;

Extent ExtentOf(const View& view) { return *ViewExtent(view.type(), view.strides()); }

// The route of a tensor whose message already says where it is.
template <typename Wire>
Route GivenRoute(const Wire& wire) {
  if (wire.has_resident()) return Route::kResident;
  return wire.has_shared_memory() ? Route::kShared : Route::kInline;
}

// The next output that came inline. It is not copied.
absl::StatusOr<Array> TakeInline(v1::Tensor& wire, Reply& reply) {
  if (reply.body == nullptr) return TakeArray(wire);
  TM_ASSIGN_OR_RETURN(TensorType type, TypeOf(wire));
  constexpr size_t kUnit = direct::kOutputAlignment;
  const size_t begin = (reply.taken_bytes + kUnit - 1) / kUnit * kUnit;
  reply.taken_bytes = begin + type.bytes();
  if (type.bytes() > 0 && reply.taken_bytes > reply.body_bytes) {
    return absl::InternalError(absl::StrCat("the reply is too short for ", ToString(type)));
  }
  char* data = reply.body.get() + std::min(begin, reply.body_bytes);
  return Array(std::move(type), std::shared_ptr<void>(reply.body, data));
}

}  // namespace

absl::Status Attempt::Start(const RequestState& request, const Settings& settings,
                            OpenRoutes routes) {
  const v1::RunRequest& message = request.message;
  routes_ = std::move(routes);
  routing_.settings = settings;
  for (int i = 0; i < message.inputs_size(); ++i) {
    Location& location = routing_.inputs.emplace_back(Location{GivenRoute(message.inputs(i))});
    if (const auto& input = request.inputs[i]) {
      TM_ASSIGN_OR_RETURN(location, RouteInput(*input));
    }
  }

  const bool fixed = routes_.forecast != nullptr && routes_.forecast->fixed;
  const Forecast* forecast = fixed || routes_.may_guess ? routes_.forecast.get() : nullptr;
  // The caller's own condition takes the place of this one, so that a refusal has one meaning.
  if (!message.if_signatures().empty()) {
    routing_.settings.signature = 0;
  } else if (forecast != nullptr && settings.signature == 0) {
    routing_.settings.signature = forecast->signature;
  }
  if (forecast != nullptr && !forecast->has_sizes()) forecast = nullptr;
  const bool listed = !message.outputs().empty();
  if (forecast != nullptr && !listed) routing_.listed_by = routes_.forecast;
  const int count =
      forecast != nullptr && !listed ? std::ssize(forecast->outputs) : message.outputs_size();
  if (forecast != nullptr && std::ssize(forecast->outputs) != count) forecast = nullptr;
  for (int i = 0; i < count; ++i) {
    OutputSlot& slot = outputs_.emplace_back();
    Location& location = routing_.outputs.emplace_back();
    if (listed) location.route = GivenRoute(message.outputs(i));
    if (listed && request.outputs[i]) {
      slot.destination = request.outputs[i]->view;
      owners_.push_back(request.outputs[i]->owner);
    }
    if (routes_.pool == nullptr || location.route != Route::kInline) continue;
    location =
        RouteOutput(request, slot, forecast != nullptr ? &forecast->outputs[i].type : nullptr);
    if (fixed || forecast == nullptr || slot.destination) continue;
    guessed_ |= location.route == Route::kStaged;
    if (forecast->outputs[i].type.bytes() < kMinStagedBytes) guessed_small_.push_back(i);
  }
  in_doubt_ = true;
  return absl::OkStatus();
}

Attempt::~Attempt() {
  if (!in_doubt_) return;
  for (const auto& segment : staged_) segment->Retire();
  for (const Reference& reference : referenced_) {
    if (reference.written) {
      reference.segment->MakePrivate();
    } else if (reference.segment->holds_result()) {
      reference.segment->Retire();
    }
  }
}

bool Attempt::IsOutgrownBy(const v1::RunResponse& reply) const {
  return std::ranges::any_of(guessed_small_, [&](int i) {
    if (i >= reply.outputs_size()) return false;
    const absl::StatusOr<TensorType> type = TypeOf(reply.outputs(i));
    return type.ok() && type->bytes() >= kMinStagedBytes;
  });
}

bool Attempt::IsOutgrownBy(const Forecast& newer) const {
  return std::ranges::any_of(guessed_small_, [&](int i) {
    return i < std::ssize(newer.outputs) && newer.outputs[i].type.bytes() >= kMinStagedBytes;
  });
}

absl::StatusOr<RequestState> Attempt::Keep(const RequestState& request) const {
  RequestState kept = request;
  for (size_t i = 0; i < kept.inputs.size(); ++i) {
    const Location& location = routing_.inputs[i];
    if (!kept.inputs[i] || location.route == Route::kShared) continue;
    auto& [view, owner] = *kept.inputs[i];
    if (location.route == Route::kStaged) {
      view = View(view.dtype(), location.segment->data() + location.offset_bytes, view.shape(),
                  location.strided ? view.strides() : Dims());
      owner = nullptr;
    } else {
      TM_ASSIGN_OR_RETURN(Array copy, Array::CopyOf(view));
      const auto held = std::make_shared<const Array>(std::move(copy));
      view = held->view();
      owner = std::const_pointer_cast<Array>(held);
    }
  }
  return kept;
}

void Attempt::Note(const Outcome& outcome) {
  // After a fault, a GPU may still carry out a transfer.
  in_doubt_ = outcome.fate == Outcome::Fate::kUnknown ||
              (outcome.fate == Outcome::Fate::kAnswered && absl::IsUnavailable(outcome.status));
}

std::optional<Attempt::Reference> Attempt::Locate(const View& view) {
  const bool aligned = reinterpret_cast<uintptr_t>(view.data()) % ElementBytes(view.dtype()) == 0;
  if (!aligned || view.type().count() == 0) return std::nullopt;
  const Extent extent = ExtentOf(view);
  const std::byte* begin = static_cast<const std::byte*>(view.data()) + extent.begin;
  std::shared_ptr<Segment> segment = Segment::Holding(begin, extent.bytes());
  if (segment == nullptr) return std::nullopt;
  return Reference{std::move(segment), begin, begin + extent.bytes()};
}

Location Attempt::Refer(const View& view, Reference reference) {
  Segment* segment = referenced_.emplace_back(std::move(reference)).segment.get();
  return {.route = Route::kShared,
          .segment = segment,
          .offset_bytes = static_cast<const std::byte*>(view.data()) - segment->data(),
          .strided = true};
}

std::shared_ptr<Segment> Attempt::Stage(int64_t bytes) {
  std::shared_ptr<Segment> segment = routes_.pool->Borrow(bytes);
  if (segment != nullptr) staged_.push_back(segment);
  return segment;
}

absl::StatusOr<Location> Attempt::RouteInput(const Binding<View>& input) {
  const View& view = input.view;
  const int64_t bytes = view.type().bytes();
  const bool shared = routes_.pool != nullptr && referenced_.size() < kMaxReferences;
  std::optional<Reference> reference = shared ? Locate(view) : std::nullopt;
  if (reference && (routes_.may_refer_to_results || !reference->segment->holds_result())) {
    owners_.push_back(input.owner);
    return Refer(view, *std::move(reference));
  }

  if (shared && bytes >= kMinStagedBytes) {
    const Extent extent = ExtentOf(view);
    if (const auto segment = Stage(std::min(bytes, extent.bytes()))) {
      if (extent.bytes() > bytes) {
        TM_RETURN_IF_ERROR(Copy(view, {view.dtype(), segment->data(), view.shape()}));
        return Location{Route::kStaged, segment.get()};
      }
      // A transposed, flipped or broadcast view is copied as it lies, and the server follows it.
      std::memcpy(segment->data(), static_cast<const std::byte*>(view.data()) + extent.begin,
                  extent.bytes());
      return Location{Route::kStaged, segment.get(), -extent.begin, /*strided=*/true};
    }
  }

  const void* data = view.data();
  if (!IsDense(view.shape(), view.strides())) {
    TM_ASSIGN_OR_RETURN(Array packed, Array::CopyOf(view));
    data = packed_.emplace_back(std::move(packed)).data();
  }
  return Location{.elements = {static_cast<const char*>(data), static_cast<size_t>(bytes)}};
}

// Inputs count on every route: a second attempt reads them again.
bool Attempt::IsInUse(const Reference& reference, const RequestState& request) const {
  const auto overlaps = [&](const std::byte* begin, const std::byte* end) {
    return std::less()(begin, reference.end) && std::less()(reference.begin, end);
  };
  const auto is_read = [&](const std::optional<Binding<View>>& input) {
    if (!input || input->view.type().count() == 0) return false;
    const auto* data = static_cast<const std::byte*>(input->view.data());
    const Extent extent = ExtentOf(input->view);
    return overlaps(data + extent.begin, data + extent.end);
  };
  return std::ranges::any_of(request.inputs, is_read) ||
         std::ranges::any_of(
             referenced_, [&](const Reference& other) { return overlaps(other.begin, other.end); });
}

Location Attempt::RouteOutput(const RequestState& request, OutputSlot& slot,
                              const TensorType* type) {
  if (slot.destination) {
    const View view = *slot.destination;
    type = &slot.destination->type();
    // An output over memory that the request also uses takes a detour, and is copied there once the
    // request has succeeded. So writing in place means the same on every route and every attempt.
    // So does one that could not be put out of the server's reach if the call were abandoned.
    std::optional<Reference> reference = Locate(view);
    if (reference && referenced_.size() < kMaxReferences && !reference->segment->shared_by_fork() &&
        !IsInUse(*reference, request)) {
      reference->written = true;
      return Refer(view, *std::move(reference));
    }
  }
  if (type == nullptr || type->bytes() < kMinStagedBytes) return {};
  slot.staging = Stage(type->bytes());
  return slot.staging == nullptr ? Location{} : Location{Route::kStaged, slot.staging.get()};
}

absl::StatusOr<Response> Attempt::Finish(Reply& reply) {
  v1::RunResponse& message = reply.message;
  if (routes_.forecast != nullptr && !routes_.forecast->reads_file && message.residents().empty()) {
    routes_.forecast->fixed = true;
  }
  if (routes_.forecast != nullptr && !message.execution().networks().empty()) {
    // One whose plan has failed has no signature yet.
    uint64_t none = 0;
    if (message.signatures_size() == 1) {
      routes_.forecast->signature.compare_exchange_strong(none, message.signatures(0));
    }
    routes_.forecast->has_network = true;
  }
  for (const Reference& reference : referenced_) {
    if (!reference.written || !reference.segment->is_private()) continue;
    return absl::UnavailableError(
        "the request ran, but its output was lost: another call that wrote to the same shared "
        "array was abandoned meanwhile");
  }
  if (outputs_.empty()) {
    outputs_.resize(message.outputs_size());
    for (const v1::Tensor& wire : message.outputs()) routing_.outputs.push_back({GivenRoute(wire)});
  }
  if (message.outputs_size() != std::ssize(outputs_)) {
    return absl::InternalError(absl::StrCat("the reply has ", message.outputs_size(),
                                            " outputs, expected ", outputs_.size()));
  }
  Response response{.execution = TakeExecution(*message.mutable_execution())};
  TM_ASSIGN_OR_RETURN(response.residents, FromWire(message.residents()));
  response.input_routes.reserve(routing_.inputs.size());
  for (const Location& input : routing_.inputs) response.input_routes.push_back(input.route);
  response.output_routes.reserve(outputs_.size());
  for (int i = 0; i < message.outputs_size(); ++i) {
    TM_RETURN_IF_ERROR(Deliver(i, reply, response));
    response.output_routes.push_back(routing_.outputs[i].route);
  }
  return response;
}

absl::Status Attempt::Deliver(int index, Reply& reply, Response& response) const {
  const OutputSlot& slot = outputs_[index];
  const Route route = routing_.outputs[index].route;
  v1::Tensor& wire = *reply.message.mutable_outputs(index);
  if (route == Route::kShared || wire.has_resident()) return absl::OkStatus();
  Array array;
  if (route == Route::kStaged) {
    TM_ASSIGN_OR_RETURN(TensorType type, TypeOf(wire));
    if (type.bytes() > slot.staging->bytes()) {
      return absl::InternalError(absl::StrCat("the reply has ", ToString(type), " in a segment of ",
                                              slot.staging->bytes(), " bytes"));
    }
    array = Array(std::move(type), std::shared_ptr<void>(slot.staging, slot.staging->data()));
  } else {
    TM_ASSIGN_OR_RETURN(array, TakeInline(wire, reply));
  }
  if (slot.destination) return Copy(array.view(), *slot.destination);
  if (route == Route::kStaged && routes_.pool->Crowded()) {
    TM_ASSIGN_OR_RETURN(array, Array::CopyOf(array.view()));
  } else if (route == Route::kStaged) {
    slot.staging->set_holds_result(true);
  }
  response.outputs.push_back(std::move(array));
  response.names.push_back(std::move(*wire.mutable_name()));
  return absl::OkStatus();
}

}  // namespace tensormill::client::internal
