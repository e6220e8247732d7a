#include "client/cpp/internal/encoding.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <utility>

#include "access/direct_protocol.h"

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

void SetStrides(const View& view, v1::SharedMemory& wire) {
  if (IsDense(view.shape(), view.strides())) return;
  for (const int64_t stride : view.strides()) wire.add_strides(stride * ElementBytes(view.dtype()));
}

// All of the request but its steps, the caller's elements and the places of segments.
v1::RunRequest Outline(const RequestState& request, const Routing& routing) {
  v1::RunRequest message = request.message;
  message.set_placement(routing.settings.placement);
  const absl::Duration timeout = routing.settings.timeout;
  message.set_timeout_seconds(timeout == absl::InfiniteDuration() ? 0
                                                                  : absl::ToDoubleSeconds(timeout));
  if (routing.settings.signature != 0) message.add_if_signatures(routing.settings.signature);
  for (int i = 0; i < message.inputs_size(); ++i) {
    if (routing.inputs[i].segment == nullptr) continue;
    v1::SharedMemory& wire = *message.mutable_inputs(i)->mutable_shared_memory();
    if (routing.inputs[i].strided) SetStrides(request.inputs[i]->view, wire);
  }
  if (routing.listed_by != nullptr) {
    for (const PlannedOutput& output : routing.listed_by->outputs) {
      message.add_outputs()->set_name(output.name);
    }
  }
  for (int i = 0; i < message.outputs_size(); ++i) {
    const Location& location = routing.outputs[i];
    v1::Output& wire = *message.mutable_outputs(i);
    if (location.segment != nullptr) {
      wire.clear_encoding();
      wire.mutable_shared_memory();
      if (location.strided) SetStrides(request.outputs[i]->view, *wire.mutable_shared_memory());
    } else if (location.route == Route::kInline && v1::Output::Encoding_IsValid(wire.encoding())) {
      // The caller gets an array in any case, and numbers are slower.
      wire.set_encoding(v1::Output::RAW);
    }
  }
  return message;
}

// Whether the caller's own message has what the server would take for a blank.
bool LooksBlank(const v1::RunRequest& message) {
  const auto no_place = [](const auto& wire) {
    return wire.has_shared_memory() && wire.shared_memory().name().empty();
  };
  const auto no_bytes = [](const v1::Tensor& wire) { return wire.has_raw() && wire.raw().empty(); };
  return std::ranges::any_of(message.inputs(), no_bytes) ||
         std::ranges::any_of(message.inputs(), no_place) ||
         std::ranges::any_of(message.outputs(), no_place);
}

std::string TemplateBytes(const RequestState& request, const Routing& routing) {
  constexpr size_t kMaxBytes = direct::kMaxPreparedBytes;
  if (request.message.ByteSizeLong() > kMaxBytes || LooksBlank(request.message)) return "";
  v1::RunRequest message = Outline(request, routing);
  for (int i = 0; i < message.inputs_size(); ++i) {
    if (request.inputs[i] && routing.inputs[i].segment == nullptr) {
      message.mutable_inputs(i)->set_raw("");
    }
  }
  std::string bytes = message.SerializeAsString() + request.steps;
  return bytes.size() > kMaxBytes ? "" : std::move(bytes);
}

bool Fits(const Template& known, const Routing& routing) {
  const auto same = [](Route route, const Location& location) { return route == location.route; };
  if (known.settings != routing.settings || known.listed_by != routing.listed_by) return false;
  const auto outputs = known.routes.begin() + std::ssize(routing.inputs);
  return std::equal(known.routes.begin(), outputs, routing.inputs.begin(), same) &&
         std::equal(outputs, known.routes.end(), routing.outputs.begin(), same);
}

}  // namespace

Message::Message(const RequestState& request, const Routing& routing)
    : Message(request, routing, [](const Segment&) { return 0; }) {}

// Fields may come in any order, so each input goes last, as a header followed by the caller's own
// bytes, which then reach the socket without a copy.
Message::Message(const RequestState& request, const Routing& routing, NumberOf number_of) {
  v1::RunRequest message = Outline(request, routing);
  const auto place = [&](const Location& location, auto& wire) {
    if (location.segment == nullptr) return;
    wire.mutable_shared_memory()->set_attached(number_of(*location.segment));
    wire.mutable_shared_memory()->set_offset(location.offset_bytes);
  };
  for (int i = 0; i < message.outputs_size(); ++i) {
    place(routing.outputs[i], *message.mutable_outputs(i));
  }
  google::protobuf::RepeatedPtrField<v1::Tensor> inputs;
  inputs.Swap(message.mutable_inputs());
  headers_.reserve(inputs.size() + 1);  // pieces point into the strings, which must not move
  std::string header = message.SerializeAsString() + request.steps;
  for (int i = 0; i < inputs.size(); ++i) {
    place(routing.inputs[i], inputs[i]);
    const std::string_view elements = routing.inputs[i].elements;
    const std::string raw =
        elements.empty() ? "" : FieldHeader(v1::Tensor::kRawFieldNumber, elements.size());
    header += FieldHeader(v1::RunRequest::kInputsFieldNumber,
                          inputs[i].ByteSizeLong() + raw.size() + elements.size());
    inputs[i].AppendToString(&header);
    header += raw;
    if (elements.size() < kMinBorrowedBytes) {
      header += elements;
    } else {
      pieces_.push_back(headers_.emplace_back(std::exchange(header, "")));
      pieces_.push_back(elements);
    }
  }
  if (!header.empty()) pieces_.push_back(headers_.emplace_back(std::move(header)));
  for (const std::string_view piece : pieces_) bytes_ += std::ssize(piece);
}

std::shared_ptr<const Template> TemplateOf(const RequestState& request, const Routing& routing) {
  if (auto known = request.last_template.Get(); known != nullptr && Fits(*known, routing)) {
    return known;
  }
  auto made = std::make_shared<Template>();
  made->bytes = TemplateBytes(request, routing);
  made->settings = routing.settings;
  made->listed_by = routing.listed_by;
  made->routes.reserve(routing.inputs.size() + routing.outputs.size());
  for (const Location& input : routing.inputs) made->routes.push_back(input.route);
  for (const Location& output : routing.outputs) made->routes.push_back(output.route);
  request.last_template.Set(made);
  return made;
}

}  // namespace tensormill::client::internal
