#include "client/cpp/internal/attempt.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <limits>

#include "kernels/core/status_macros.h"

namespace tensormill::client::internal {
namespace {

// The tag and length that go before the bytes of a field.
std::string FieldHeader(int number, uint64_t bytes) {
  constexpr uint32_t kLengthDelimited = 2;
  uint8_t buffer[16];
  uint8_t* end = google::protobuf::io::CodedOutputStream::WriteTagToArray(
      number << 3 | kLengthDelimited, buffer);
  end = google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(bytes, end);
  return {buffer, end};
}

Extent ExtentOf(const View& view) { return *ViewExtent(view.type(), view.strides()); }

void Describe(const Segment& segment, int64_t offset, const View& layout, v1::SharedMemory& wire) {
  wire.set_name(segment.name());
  wire.set_offset(offset);
  if (IsDense(layout.shape(), layout.strides())) return;
  for (const int64_t stride : layout.strides()) {
    wire.add_strides(stride * ElementBytes(layout.dtype()));
  }
}

// The route of a tensor whose message already says where it is.
template <typename Message>
Route GivenRoute(const Message& wire) {
  if (wire.has_resident()) return Route::kResident;
  return wire.has_shared_memory() ? Route::kShared : Route::kInline;
}

}  // namespace

bool WantsSharedMemory(const RequestState& request) {
  const auto wants = [](const auto& bound) {
    return bound && (bound->view.type().bytes() >= kMinStagedBytes ||
                     Attempt::Locate(bound->view).has_value());
  };
  return std::any_of(request.inputs.begin(), request.inputs.end(), wants) ||
         std::any_of(request.outputs.begin(), request.outputs.end(), wants);
}

absl::StatusOr<std::unique_ptr<Attempt>> Attempt::Prepare(const RequestState& request,
                                                          v1::RunRequest message,
                                                          const OpenRoutes& routes) {
  std::unique_ptr<Attempt> attempt(new Attempt);
  attempt->pool_ = routes.pool;
  attempt->plan_ = routes.plan;

  Pieces payloads(request.inputs.size());
  for (int i = 0; i < message.inputs_size(); ++i) {
    v1::Tensor& wire = *message.mutable_inputs(i);
    Route route = GivenRoute(wire);
    if (const auto& input = request.inputs[i]) {
      TM_ASSIGN_OR_RETURN(route, attempt->RouteInput(*input, routes.read, wire, payloads[i]));
    }
    attempt->input_routes_.push_back(route);
  }

  const bool fixed = routes.plan != nullptr && routes.plan->fixed;
  const std::vector<PlannedOutput>* plan =
      routes.plan != nullptr && (fixed || routes.may_guess) ? &routes.plan->outputs : nullptr;
  if (plan != nullptr && message.outputs().empty()) {
    for (const PlannedOutput& output : *plan) message.add_outputs()->set_name(output.name);
  }
  if (plan != nullptr && std::ssize(*plan) != message.outputs_size()) plan = nullptr;
  for (int i = 0; i < message.outputs_size(); ++i) {
    v1::Output& wire = *message.mutable_outputs(i);
    OutputSlot& slot = attempt->outputs_.emplace_back(OutputSlot{.route = GivenRoute(wire)});
    if (!request.outputs.empty()) slot.destination = request.outputs[i];
    if (routes.write && slot.route == Route::kInline) {
      attempt->RouteOutput(request, slot, plan != nullptr ? &(*plan)[i].type : nullptr, wire);
    }
    // An input that is a list would otherwise have the reply come as numbers, which is slower.
    if (slot.route == Route::kInline && wire.encoding() == v1::Output::DEFAULT) {
      wire.set_encoding(v1::Output::RAW);
    }
    attempt->guessed_ |= !fixed && !slot.destination && slot.route == Route::kStaged;
  }

  TM_RETURN_IF_ERROR(attempt->Serialize(message, request.steps, payloads));
  attempt->in_doubt_ = true;
  return attempt;
}

Attempt::~Attempt() {
  if (finished_) return;
  // The server may be at work on these, or have refused them, so they must not carry another
  // request.
  for (const auto& segment : staged_) segment->Unlink();
  if (!in_doubt_) return;
  for (const Reference& reference : referenced_) {
    if (reference.written) {
      reference.segment->Detach();
    } else if (reference.segment->holds_result()) {
      reference.segment->Unlink();
    }
  }
}

void Attempt::Note(const absl::Status& status, const v1::RunResponse& reply) {
  // After a fault, a GPU may still carry out a transfer. The other codes may be gRPC's own.
  in_doubt_ =
      absl::IsUnavailable(status) ||
      (!reply.has_error() &&
       (absl::IsDeadlineExceeded(status) || absl::IsCancelled(status) || absl::IsInternal(status) ||
        absl::IsUnknown(status) || absl::IsResourceExhausted(status)));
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

void Attempt::Refer(const View& view, Reference reference, v1::SharedMemory& wire) {
  const Segment& segment = *reference.segment;
  Describe(segment, static_cast<const std::byte*>(view.data()) - segment.data(), view, wire);
  referenced_.push_back(std::move(reference));
}

std::shared_ptr<Segment> Attempt::Stage(int64_t bytes) {
  std::shared_ptr<Segment> segment = pool_->Borrow(bytes);
  if (segment != nullptr) staged_.push_back(segment);
  return segment;
}

absl::StatusOr<Route> Attempt::RouteInput(const Binding<View>& input, bool shared, v1::Tensor& wire,
                                          std::string_view& payload) {
  const View& view = input.view;
  const int64_t bytes = view.type().bytes();
  if (auto reference = shared ? Locate(view) : std::nullopt) {
    Refer(view, *std::move(reference), *wire.mutable_shared_memory());
    owners_.push_back(input.owner);
    return Route::kShared;
  }

  const Extent extent = ExtentOf(view);
  const bool large = shared && bytes >= kMinStagedBytes;
  if (const auto segment = large ? Stage(std::min(bytes, extent.bytes())) : nullptr) {
    if (extent.bytes() <= bytes) {
      // A transposed, flipped or broadcast view is copied as it lies, and the server follows it.
      std::memcpy(segment->data(), static_cast<const std::byte*>(view.data()) + extent.begin,
                  extent.bytes());
      Describe(*segment, -extent.begin, view, *wire.mutable_shared_memory());
    } else {
      TM_RETURN_IF_ERROR(Copy(view, {view.dtype(), segment->data(), view.shape()}));
      wire.mutable_shared_memory()->set_name(segment->name());
    }
    return Route::kStaged;
  }

  const void* data = view.data();
  if (!IsDense(view.shape(), view.strides())) {
    TM_ASSIGN_OR_RETURN(Array packed, Array::CopyOf(view));
    data = packed_.emplace_back(std::move(packed)).data();
  }
  payload = {static_cast<const char*>(data), static_cast<size_t>(bytes)};
  return Route::kInline;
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

void Attempt::RouteOutput(const RequestState& request, OutputSlot& slot, const TensorType* type,
                          v1::Output& wire) {
  if (slot.destination) {
    const MutableView& view = slot.destination->view;
    type = &view.type();
    // An output over memory that the request also uses takes a detour, and is copied there once the
    // request has succeeded. So writing in place means the same on every route and every attempt.
    // So does one that could not be put out of the server's reach if the call were abandoned.
    std::optional<Reference> reference = Locate(view);
    if (reference && !reference->segment->shared_by_fork() && !IsInUse(*reference, request)) {
      reference->written = true;
      Refer(view, *std::move(reference), *wire.mutable_shared_memory());
      slot.route = Route::kShared;
      return;
    }
  }
  if (type == nullptr || type->bytes() < kMinStagedBytes) return;
  slot.staging = Stage(type->bytes());
  if (slot.staging == nullptr) return;
  slot.route = Route::kStaged;
  wire.clear_encoding();
  wire.mutable_shared_memory()->set_name(slot.staging->name());
}

// Fields may come in any order, so each input goes last, as a header followed by the caller's own
// bytes, which then reach the socket without a copy.
absl::Status Attempt::Serialize(v1::RunRequest& message, const std::string& steps,
                                const Pieces& payloads) {
  google::protobuf::RepeatedPtrField<v1::Tensor> inputs;
  inputs.Swap(message.mutable_inputs());
  headers_.reserve(inputs.size() + 1);  // pieces point into the strings, which must not move
  std::string header;
  header.reserve(256);
  message.AppendToString(&header);
  header += steps;
  for (int i = 0; i < inputs.size(); ++i) {
    const std::string_view payload = payloads[i];
    const std::string raw =
        payload.empty() ? "" : FieldHeader(v1::Tensor::kRawFieldNumber, payload.size());
    header += FieldHeader(v1::RunRequest::kInputsFieldNumber,
                          inputs[i].ByteSizeLong() + raw.size() + payload.size());
    inputs[i].AppendToString(&header);
    header += raw;
    if (payload.size() < kMinBorrowedBytes) {
      header += payload;
    } else {
      pieces_.push_back(headers_.emplace_back(std::exchange(header, "")));
      pieces_.push_back(payload);
    }
  }
  if (!header.empty()) pieces_.push_back(headers_.emplace_back(std::move(header)));

  for (const std::string_view piece : pieces_) bytes_ += std::ssize(piece);
  if (bytes_ <= std::numeric_limits<int32_t>::max()) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "the request has ", bytes_, " bytes inline, expected under 2 GiB; more needs shared memory"));
}

absl::StatusOr<Response> Attempt::Finish(v1::RunResponse& reply) {
  finished_ = true;
  if (plan_ != nullptr && reply.residents().empty()) plan_->fixed = true;
  for (const Reference& reference : referenced_) {
    if (!reference.written || !reference.segment->detached()) continue;
    return absl::UnavailableError(
        "the request ran, but its output was lost: another call that wrote to the same shared "
        "array was abandoned meanwhile");
  }
  if (outputs_.empty()) {
    for (const v1::Tensor& output : reply.outputs()) outputs_.push_back({GivenRoute(output)});
  }
  if (reply.outputs_size() != std::ssize(outputs_)) {
    return absl::InternalError(absl::StrCat("the reply has ", reply.outputs_size(),
                                            " outputs, expected ", outputs_.size()));
  }
  Response response{.execution = FromWire(reply.execution()),
                    .input_routes = std::move(input_routes_)};
  TM_ASSIGN_OR_RETURN(response.residents, FromWire(reply.residents()));
  for (int i = 0; i < reply.outputs_size(); ++i) {
    TM_RETURN_IF_ERROR(Deliver(outputs_[i], *reply.mutable_outputs(i), response));
    response.output_routes.push_back(outputs_[i].route);
  }
  return response;
}

absl::Status Attempt::Deliver(const OutputSlot& slot, v1::Tensor& wire, Response& response) const {
  if (slot.route == Route::kShared || GivenRoute(wire) == Route::kResident) return absl::OkStatus();
  Array array;
  if (slot.route == Route::kStaged) {
    TM_ASSIGN_OR_RETURN(TensorType type, TypeOf(wire));
    if (type.bytes() > slot.staging->bytes()) {
      return absl::InternalError(absl::StrCat("the reply has ", ToString(type), " in a segment of ",
                                              slot.staging->bytes(), " bytes"));
    }
    array = Array(std::move(type), std::shared_ptr<void>(slot.staging, slot.staging->data()));
  } else {
    TM_ASSIGN_OR_RETURN(array, TakeArray(wire));
  }
  if (slot.destination) return Copy(array.view(), slot.destination->view);
  if (slot.route == Route::kStaged && pool_->Crowded()) {
    TM_ASSIGN_OR_RETURN(array, Array::CopyOf(array.view()));
  } else if (slot.route == Route::kStaged) {
    slot.staging->set_holds_result(true);
  }
  response.outputs.push_back(std::move(array));
  response.names.push_back(wire.name());
  return absl::OkStatus();
}

}  // namespace tensormill::client::internal
