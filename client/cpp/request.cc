#include "client/cpp/request.h"

#include <algorithm>

#include "client/cpp/internal/wire.h"

namespace tensormill::client {

using internal::RequestState;
using internal::SetType;
using internal::ToWire;

namespace {

RequestState& Edit(RequestState& state) {
  state.last_template.Set(nullptr);
  state.plan_question.Set(nullptr);
  return state;
}

// The index of the input of this name, emptied, or else of a new one.
int ResetInput(const std::string& name, RequestState& state) {
  auto& tensors = *Edit(state).message.mutable_inputs();
  int index = name.empty() ? tensors.size() : 0;
  while (index < tensors.size() && tensors[index].name() != name) ++index;
  if (index == tensors.size()) {
    tensors.Add();
    state.inputs.emplace_back();
  }
  tensors[index].Clear();
  tensors[index].set_name(name);
  state.inputs[index].reset();
  return index;
}

}  // namespace

Request::Request() : state_(std::make_unique<RequestState>()) {}

Request::Request(v1::RunRequest message) : Request() {
  message.clear_plan_only();
  message.clear_reply_out_of_order();
  state_->inputs.resize(message.inputs_size());
  state_->outputs.resize(message.outputs_size());
  state_->decodes = std::ranges::any_of(message.steps(), &v1::Step::has_decode);
  state_->has_network = std::ranges::any_of(message.steps(), &v1::Step::has_model);
  state_->message = std::move(message);
}

Request::Request(const Request& other) : state_(std::make_unique<RequestState>(*other.state_)) {}
Request::Request(Request&& other) noexcept = default;
Request::~Request() = default;

Request& Request::operator=(Request other) noexcept {
  state_ = std::move(other.state_);
  return *this;
}

Request& Request::Input(const Operand& operand) { return Input("", operand); }

Request& Request::Input(const std::string& name, const Operand& operand) {
  const int index = ResetInput(name, *state_);
  v1::Tensor& tensor = *state_->message.mutable_inputs(index);
  if (const auto* view = std::get_if<View>(&operand.source_)) {
    SetType(view->type(), tensor);
    state_->inputs[index] = {*view, operand.owner_};
  } else if (const auto* fill = std::get_if<Fill>(&operand.source_)) {
    SetType({fill->dtype, fill->shape}, tensor);
    ToWire(fill->value, *tensor.mutable_fill());
  } else {
    const auto& resident = std::get<Resident>(operand.source_);
    tensor.mutable_resident()->set_name(resident.name);
    tensor.mutable_resident()->set_initial_from(resident.initial_from);
    if (resident.initial) {
      SetType({resident.initial->dtype, resident.initial->shape}, tensor);
      ToWire(resident.initial->value, *tensor.mutable_resident()->mutable_initial());
    }
    if (resident.dtype) tensor.set_dtype(ToWire(*resident.dtype));
  }
  return *this;
}

Request& Request::Input(const std::string& name, const Numbers& numbers) {
  ToWire(numbers, *state_->message.mutable_inputs(ResetInput(name, *state_)));
  return *this;
}

Request& Request::Step(const Op& op, const std::vector<std::string>& inputs,
                       const std::vector<std::string>& outputs) {
  internal::AppendStep(op, inputs, outputs, Edit(*state_).steps);
  state_->decodes |= std::holds_alternative<DecodeOp>(op);
  state_->has_network |= std::holds_alternative<ModelOp>(op);
  return *this;
}

Request& Request::Pipeline(const std::string& name) {
  Edit(*state_).message.set_pipeline(name);
  return *this;
}

Request& Request::StateKey(const std::string& key) {
  Edit(*state_).message.set_state_key(key);
  return *this;
}

Request& Request::Output(const std::string& name) {
  Edit(*state_).message.add_outputs()->set_name(name);
  state_->outputs.emplace_back();
  return *this;
}

Request& Request::Output(const std::string& name, const MutableView& destination) {
  Output(name);
  SetType(destination.type(), *state_->message.mutable_outputs()->rbegin());
  state_->outputs.back() = {destination, nullptr};
  return *this;
}

Request& Request::Output(const std::string& name, Array& destination) {
  Output(name, destination.view());
  state_->outputs.back()->owner = destination.data_;
  return *this;
}

Request& Request::Output(const std::string& name, const ToResident& destination) {
  Output(name);
  ToWire(destination, *state_->message.mutable_outputs()->rbegin()->mutable_resident());
  return *this;
}

Request& Request::Place(Placement placement, const std::string& device) {
  state_->placement = placement;
  Edit(*state_).message.set_device(device);
  return *this;
}

Request& Request::Timeout(absl::Duration timeout) {
  state_->timeout = timeout;
  return *this;
}

Request& Request::Priority(int32_t priority) {
  Edit(*state_).message.set_priority(priority);
  return *this;
}

const Array* Response::Find(std::string_view name) const {
  const auto found = std::find(names.begin(), names.end(), name);
  return found == names.end() ? nullptr : &outputs[found - names.begin()];
}

Array* Response::Find(std::string_view name) {
  return const_cast<Array*>(std::as_const(*this).Find(name));
}

}  // namespace tensormill::client
