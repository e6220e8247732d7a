#include "server/engine/binding.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"

namespace tensormill {
namespace {

using Location = ResidentDestination::Location;

// Protobuf's 2 GiB, less room for all but the tensors.
constexpr int64_t kMaxReplyBytes = int64_t{2000} << 20;

absl::Status CheckResidentName(const std::string& name) {
  if (!name.empty() && name.size() <= kMaxNameBytes) return absl::OkStatus();
  return Invalid("the resident tensor's name has ", name.size(), " bytes, expected 1 to ",
                 kMaxNameBytes);
}

absl::Status CheckNotLost(const Resident& resident) {
  if (!resident.memory->lost()) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("resident tensor ", Quoted(resident.info.name),
                                          " was lost in a fault of ", resident.info.device,
                                          "; write it anew or delete it"));
}

absl::StatusOr<TensorType> Appended(const Resident& resident, const TensorType& rows) {
  TM_RETURN_IF_ERROR(CheckNotLost(resident));
  TensorType type = resident.info.type;
  TensorType wanted = type;
  if (wanted.rank() > 0) wanted.shape[0] = -1;
  if (!Fits(rows, wanted)) {
    return Invalid("the result is ", ToString(rows), ", expected ", ToString(wanted),
                   " to append to resident tensor ", Quoted(resident.info.name));
  }
  type.shape[0] += rows.shape[0];
  TM_RETURN_IF_ERROR(CheckType(type));
  return type;
}

class Binder {
 public:
  Binder(const Request& request, const Stores& stores, PlanCache& plans)
      : request_(request), stores_(stores), plans_(plans) {}

  absl::StatusOr<Binding> Bind() && {
    binding_.sources.resize(request_.inputs.size());
    binding_.signature.inputs.resize(request_.inputs.size());
    for (size_t i = 0; i < request_.inputs.size(); ++i) {
      const Input& input = request_.inputs[i];
      absl::Status status = BindInput(input, binding_.sources[i], binding_.signature.inputs[i]);
      if (status.ok() && input.rule && !binding_.signature.inputs[i].derivation) {
        status = input.rule->Check(binding_.signature.inputs[i].type);
      }
      if (!status.ok()) return AtInput(status, i);
    }
    TM_RETURN_IF_ERROR(ReadFileHeaders());
    for (const Output& output : request_.outputs) {
      binding_.signature.outputs.push_back(
          {.name = output.name,
           .unreliable = std::holds_alternative<SharedView>(output.destination),
           .replaces_input = ReplacedInput(output),
           .dtype = output.expected ? std::optional(output.expected->dtype) : std::nullopt});
    }
    if (request_.plan_only) binding_.signature.at_network = AtNetwork::kAssumeTypes;
    TM_RETURN_IF_ERROR(FindPlan());
    binding_.sinks.resize(program().outputs.size());
    // The request's outputs are bound once its last network has run.
    if (program().network_inputs || (request_.plan_only && request_.steps.has_networks()))
      return std::move(binding_);
    for (size_t i = 0; i < request_.outputs.size(); ++i) {
      if (const absl::Status status = BindOutput(i); !status.ok()) return At(status, "output ", i);
    }
    // A view's strides can be checked only against the result's type, which took a plan to learn.
    if (!binding_.signature.strided_outputs.empty()) TM_RETURN_IF_ERROR(FindPlan());
    if (!request_.plan_only) TM_RETURN_IF_ERROR(MeasureReply());
    return std::move(binding_);
  }

 private:
  absl::Status AtInput(const absl::Status& status, size_t index) const {
    const std::string& name = request_.inputs[index].name;
    return name.empty() ? At(status, "input ", index)
                        : At(status, "input ", index, " (", Quoted(name), ")");
  }

  const Program& program() const { return binding_.plan->program; }

  absl::Status FindPlan() {
    TM_ASSIGN_OR_RETURN(binding_.plan, plans_.Get(request_.steps, binding_.signature));
    for (const auto& [index, type] : program().derived_inputs) {
      const auto& rule = request_.inputs[index].rule;
      if (!rule) continue;
      if (const absl::Status status = rule->Check(type); !status.ok())
        return AtInput(status, index);
    }
    return absl::OkStatus();
  }

  // What is no file at all is left for the planner to refuse.
  absl::Status ReadFileHeaders() {
    const std::span<const Step> steps = request_.steps.list();
    for (int step = 0; step < std::ssize(steps); ++step) {
      if (!std::holds_alternative<DecodeOp>(steps[step].op)) continue;
      const int input = FirstInputOf(binding_.signature.inputs, steps, step);
      if (input < 0) continue;
      const ProgramInput& planned = binding_.signature.inputs[input];
      if (planned.picture || planned.type.dtype != DType::kUInt8 || planned.type.rank() != 1)
        continue;
      if (const absl::Status status = ReadFileHeader(input); !status.ok()) {
        return At(status, "step ", step, " (", DecodeOp::kName, ")");
      }
    }
    return absl::OkStatus();
  }

  absl::Status ReadFileHeader(int index) {
    const Input& input = request_.inputs[index];
    Binding::Source& source = binding_.sources[index];
    ProgramInput& planned = binding_.signature.inputs[index];
    const auto* view = std::get_if<SharedView>(&input.source);
    if (view != nullptr && request_.plan_only) TM_RETURN_IF_ERROR(BindView(*view, source, planned));
    if (!planned.strides.empty() && !IsDense(planned.type.shape, planned.strides)) {
      return absl::OkStatus();
    }
    const void* data = &source.element;
    if (source.view) {
      data = source.view->data();
    } else if (source.block != nullptr) {
      data = source.block->data();
    } else if (source.resident && source.resident->memory->device() == nullptr) {
      data = source.resident->memory->data();
    } else if (source.resident) {
      return Invalid("the file is on ", source.resident->info.device, ", expected it on the host");
    } else if (planned.type.count() > 1) {
      return Invalid("the file has no data, expected it even with plan_only: it sets the shapes");
    }
    const absl::StatusOr<PictureHeader> header =
        ReadPictureHeader(std::span(static_cast<const std::byte*>(data), planned.type.count()));
    if (source.view && !source.view->segment->IsIntact()) {
      return absl::AbortedError("the file's segment was truncated while it was read");
    }
    TM_ASSIGN_OR_RETURN(planned.picture, header);
    return absl::OkStatus();
  }

  bool Writes(const std::string& name) const {
    return std::ranges::any_of(request_.outputs, [&](const Output& output) {
      const auto* destination = std::get_if<ResidentDestination>(&output.destination);
      return destination != nullptr && destination->name == name;
    });
  }

  std::optional<Resident> Find(const std::string& name) const {
    if (request_.starts_state && Writes(name)) return {};
    return stores_.residents.Find(name, Clock::now());
  }

  // A tensor that is only read, such as a mask, may be meant for all keys or be another caller's.
  absl::Status CheckNotHidden(const ResidentSource& source) const {
    if (source.unkeyed_name.empty() || request_.plan_only || Writes(source.name) ||
        stores_.residents.BytesOf(source.unkeyed_name) == 0) {
      return absl::OkStatus();
    }
    return absl::FailedPreconditionError(
        absl::StrCat("resident tensor ", Quoted(source.name), " does not exist, and ",
                     Quoted(source.unkeyed_name),
                     " does; write the key's own, or bind the input to that one by name"));
  }

  absl::Status BindInput(const Input& input, Binding::Source& source, ProgramInput& planned) {
    planned.name = input.name;
    planned.step = input.step;
    const auto* resident = std::get_if<ResidentSource>(&input.source);
    if (resident != nullptr) {
      TM_RETURN_IF_ERROR(CheckResidentName(resident->name));
      source.resident = Find(resident->name);
      if (source.resident) return BindResident(input, *source.resident, planned);
      if (!resident->has_initial()) return MissingResident(resident->name);
      TM_RETURN_IF_ERROR(CheckNotHidden(*resident));
      if (!resident->initial_from.empty()) {
        planned.derivation = {resident->initial_from, resident->dtype, resident->initial};
        return absl::OkStatus();
      }
    }
    if (!input.type) return Invalid("dtype is missing, expected one such as FLOAT32");
    TM_RETURN_IF_ERROR(CheckType(*input.type));
    const TensorType& type = planned.type = *input.type;

    const auto* fill = std::get_if<Fill>(&input.source);
    if (fill != nullptr || resident != nullptr) {
      planned.strides.assign(type.shape.size(), 0);
      return StoreScalar(type.dtype, fill != nullptr ? fill->value : *resident->initial,
                         &source.element);
    }
    if (const auto* data = std::get_if<InlineData>(&input.source)) {
      source.block = data->get();
      if (source.block->bytes() == type.bytes()) return absl::OkStatus();
      return Invalid("the data has ", source.block->bytes(), " bytes, expected ", type.bytes(),
                     " for ", ToString(type));
    }
    if (request_.plan_only) return absl::OkStatus();
    if (const auto* view = std::get_if<SharedView>(&input.source)) {
      return BindView(*view, source, planned);
    }
    if (type.count() == 0) return absl::OkStatus();
    return Invalid(ToString(type),
                   " has no data, expected raw, values, fill, shared_memory or resident");
  }

  absl::Status BindView(const SharedView& view, Binding::Source& source, ProgramInput& planned) {
    TM_ASSIGN_OR_RETURN(source.view, MapView(view, planned.type, SharedMemory::Access::kRead,
                                             request_.peer, stores_.shared_memory));
    planned.strides = source.view->strides;
    planned.unreliable = true;
    return absl::OkStatus();
  }

  static absl::Status BindResident(const Input& input, const Resident& resident,
                                   ProgramInput& planned) {
    const ResidentInfo& info = resident.info;
    TM_RETURN_IF_ERROR(CheckNotLost(resident));
    const std::optional<DType> dtype = std::get<ResidentSource>(input.source).dtype;
    const TensorType wanted =
        input.type.value_or(TensorType{dtype.value_or(info.type.dtype), info.type.shape});
    if (wanted != info.type) {
      return Invalid("resident tensor ", Quoted(info.name), " is ", ToString(info.type),
                     ", expected ", ToString(wanted));
    }
    planned.type = info.type;
    return absl::OkStatus();
  }

  // Two inputs with one memory would let an update in place change what the other reads.
  int ReplacedInput(const Output& output) const {
    const auto* destination = std::get_if<ResidentDestination>(&output.destination);
    if (destination == nullptr || destination->append) return -1;
    const auto reads_it = [&](const Binding::Source& source) {
      return source.resident && source.resident->info.name == destination->name;
    };
    const std::vector<Binding::Source>& sources = binding_.sources;
    if (std::count_if(sources.begin(), sources.end(), reads_it) != 1) return -1;
    return static_cast<int>(std::find_if(sources.begin(), sources.end(), reads_it) -
                            sources.begin());
  }

  absl::Status MeasureReply() {
    for (size_t i = 0; i < binding_.sinks.size(); ++i) {
      if (binding_.sinks[i].view || binding_.sinks[i].destination != nullptr) continue;
      const TensorType& type = program().outputs[i].type;
      binding_.reply_bytes +=
          request_.replies_with_values ? type.count() * MaxValueBytes(type.dtype) : type.bytes();
      if (binding_.reply_bytes > kMaxReplyBytes) {
        return absl::ResourceExhaustedError(absl::StrCat(
            "the reply could take ", binding_.reply_bytes, " bytes and a message holds ",
            kMaxReplyBytes, "; send output ", i, " to shared memory"));
      }
    }
    return absl::OkStatus();
  }

  absl::Status BindOutput(size_t index) {
    const Output& output = request_.outputs[index];
    const TensorType& type = program().outputs[index].type;
    if (output.expected && !Fits(type, *output.expected)) {
      return Invalid("the result is ", ToString(type), ", expected ", ToString(*output.expected));
    }
    if (request_.plan_only) return absl::OkStatus();
    if (const auto* view = std::get_if<SharedView>(&output.destination)) {
      TM_ASSIGN_OR_RETURN(MappedView mapped, MapView(*view, type, SharedMemory::Access::kWrite,
                                                     request_.peer, stores_.shared_memory));
      TM_RETURN_IF_ERROR(CheckApart(mapped, binding_.sources, "input", *view));
      TM_RETURN_IF_ERROR(CheckApart(mapped, binding_.sinks, "output", *view));
      if (!mapped.strides.empty()) {
        binding_.signature.strided_outputs.push_back({static_cast<int>(index), mapped.strides});
      }
      binding_.sinks[index].view = std::move(mapped);
    }
    if (const auto* destination = std::get_if<ResidentDestination>(&output.destination)) {
      return BindDestination(*destination, type, binding_.sinks[index]);
    }
    return absl::OkStatus();
  }

  template <typename Ends>
  static absl::Status CheckApart(const MappedView& view, const Ends& others, const char* kind,
                                 const SharedView& named) {
    for (size_t i = 0; i < others.size(); ++i) {
      if (!others[i].view || !view.Overlaps(*others[i].view)) continue;
      return Invalid("bytes [", view.begin, ", ", view.end, ") of ", DescribeSegment(named),
                     " overlap ", kind, " ", i, " at [", others[i].view->begin, ", ",
                     others[i].view->end, "), expected separate memory");
    }
    return absl::OkStatus();
  }

  absl::Status BindDestination(const ResidentDestination& destination, const TensorType& type,
                               Binding::Sink& sink) {
    const std::string& name = destination.name;
    TM_RETURN_IF_ERROR(CheckResidentName(name));
    for (const Binding::Sink& other : binding_.sinks) {
      if (other.destination != nullptr && other.destination->name == name) {
        return Invalid("resident tensor ", Quoted(name), " is written twice, expected once");
      }
    }
    if (const double ttl = destination.ttl_seconds.value_or(0); !(ttl >= 0) || std::isinf(ttl)) {
      return Invalid("ttl_seconds is ", ttl, ", expected a finite number, 0 or more");
    }
    sink.destination = &destination;
    sink.replaced = Find(name);
    TM_RETURN_IF_ERROR(CheckVersion(name, sink.replaced, destination.if_version));
    if (destination.durable) TM_RETURN_IF_ERROR(CheckSaved(sink));
    binding_.durable |= destination.durable;
    if (destination.append && type.rank() == 0) {
      return Invalid("the result is ", ToString(type), ", expected an axis of rows to append");
    }
    TM_ASSIGN_OR_RETURN(sink.type, sink.appends() ? Appended(*sink.replaced, type) : type);
    sink.on_gpu = destination.location == Location::kGpu;
    if (sink.replaced && !sink.replaced->memory->lost()) {
      const bool is_on_gpu = sink.replaced->memory->device() != nullptr;
      if (destination.location != Location::kDefault && sink.on_gpu != is_on_gpu) {
        return absl::FailedPreconditionError(absl::StrCat("resident tensor ", Quoted(name),
                                                          " is on ", sink.replaced->info.device,
                                                          " and never moves; delete it first"));
      }
      sink.on_gpu = is_on_gpu;
    }
    TM_ASSIGN_OR_RETURN(sink.reservation,
                        stores_.residents.Reserve(name, sink.type.bytes(), Clock::now()));
    return absl::OkStatus();
  }

  absl::Status CheckSaved(const Binding::Sink& sink) const {
    if (!stores_.residents.saved()) {
      return absl::FailedPreconditionError("durable is set, and the server has --state-dir off");
    }
    if (!sink.destination->transient.value_or(sink.replaced && sink.replaced->info.transient)) {
      return absl::OkStatus();
    }
    return Invalid("durable is set, expected a resident tensor that is not transient");
  }

  const Request& request_;
  const Stores& stores_;
  PlanCache& plans_;
  Binding binding_;
};

}  // namespace

absl::StatusOr<Binding> Bind(const Request& request, const Stores& stores, PlanCache& plans) {
  return Binder(request, stores, plans).Bind();
}

absl::Status AdaptToGpu(const Request& request, Binding& binding, PlanCache& plans) {
  bool changed = false;
  for (ProgramOutput& output : binding.signature.outputs) {
    const int input = output.replaces_input;
    if (input < 0) continue;
    const bool on_gpu = binding.sources[input].resident->memory->device() != nullptr;
    if (on_gpu && !binding.plan->split) continue;
    output.replaces_input = -1;
    changed = true;
  }
  if (changed) {
    TM_ASSIGN_OR_RETURN(binding.plan, plans.Get(request.steps, binding.signature));
  }
  return absl::OkStatus();
}

absl::Status MissingResident(const std::string& name) {
  return absl::NotFoundError(absl::StrCat("resident tensor ", Quoted(name), " does not exist"));
}

absl::Status CheckVersion(const std::string& name, const std::optional<Resident>& resident,
                          std::optional<uint64_t> wanted) {
  const uint64_t version = resident ? resident->info.version : 0;
  if (wanted.value_or(version) == version) return absl::OkStatus();
  return absl::AbortedError(absl::StrCat("resident tensor ", Quoted(name), " has version ", version,
                                         resident ? "" : " (it does not exist)", ", expected ",
                                         *wanted));
}

}  // namespace tensormill
