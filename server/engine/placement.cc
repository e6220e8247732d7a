#include "server/engine/placement.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_join.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"

namespace tensormill {
namespace {

Traffic::Route RouteOf(const std::optional<MappedView>& view, const GpuDevice& gpu) {
  return view && view->segment->IsPinnableFor(gpu) ? Traffic::kPinned : Traffic::kStaged;
}

Traffic GpuTraffic(const Binding& binding, const GpuDevice& gpu) {
  const Program& program = binding.plan->program;
  Traffic traffic = binding.plan->split ? binding.plan->split->handovers : Traffic();
  for (size_t i = 0; i < binding.sources.size(); ++i) {
    const Binding::Source& source = binding.sources[i];
    const bool on_gpu = source.resident && source.resident->memory->device() != nullptr;
    if (on_gpu || program.buffers[i].use == BufferUse::kUnused) continue;
    traffic.in[RouteOf(source.view, gpu)] += static_cast<double>(program.buffers[i].bytes);
  }
  for (size_t i = 0; i < binding.sinks.size(); ++i) {
    const Binding::Sink& sink = binding.sinks[i];
    if (sink.on_gpu) continue;
    const bool gapped = sink.view && !sink.view->strides.empty();
    traffic.out[gapped ? Traffic::kStaged : RouteOf(sink.view, gpu)] +=
        static_cast<double>(program.outputs[i].type.bytes());
  }
  return traffic;
}

// A write can have to copy the tensor first: to grow it for new rows, or while it is being saved.
double ResidentCopySeconds(const Binding& binding) {
  int64_t bytes = 0;
  for (size_t i = 0; i < binding.sinks.size(); ++i) {
    const Binding::Sink& sink = binding.sinks[i];
    if (!sink.replaced) continue;
    const ResidentMemory& memory = *sink.replaced->memory;
    const Buffer& buffer = binding.plan->program.buffers[binding.plan->program.outputs[i].buffer];
    if (sink.appends() ? sink.type.bytes() > memory.capacity_bytes()
                       : buffer.use == BufferUse::kInPlace && memory.in_snapshot()) {
      bytes += sink.replaced->info.type.bytes();
    }
  }
  return Curve().Seconds(static_cast<double>(bytes));
}

// What the request's resident tensors ask for.
struct Anchor {
  const std::string* tensor = nullptr;  // one that is, or will be, on a GPU
  const GpuDevice* device = nullptr;    // if one is there already
};

absl::StatusOr<Anchor> FindAnchor(const Binding& binding) {
  Anchor anchor;
  const auto add = [&](const std::optional<Resident>& resident) -> absl::Status {
    if (!resident || resident->memory->device() == nullptr || resident->memory->lost()) {
      return absl::OkStatus();
    }
    if (anchor.device != nullptr && anchor.device != resident->memory->device()) {
      return absl::FailedPreconditionError(absl::StrCat(
          "resident tensor ", Quoted(*anchor.tensor), " is on ", anchor.device->name(), " and ",
          Quoted(resident->info.name), " on ", resident->info.device, ", expected one GPU"));
    }
    anchor = {&resident->info.name, resident->memory->device()};
    return absl::OkStatus();
  };
  for (const Binding::Source& source : binding.sources) TM_RETURN_IF_ERROR(add(source.resident));
  for (const Binding::Sink& sink : binding.sinks) {
    TM_RETURN_IF_ERROR(add(sink.replaced));
    if (sink.on_gpu && anchor.tensor == nullptr) anchor.tensor = &sink.destination->name;
  }
  return anchor;
}

absl::Status CheckDeviceName(const Request& request, const Devices& devices) {
  if (request.device.empty()) return absl::OkStatus();
  if (request.placement == Placement::kCpu) {
    return Invalid("device is ", Quoted(request.device), ", expected none with placement CPU");
  }
  std::vector<std::string> names;
  for (size_t i = 1; i < devices.size(); ++i) {
    if (names.emplace_back(devices[i]->name()) == request.device) return absl::OkStatus();
  }
  if (names.empty()) return absl::UnavailableError("a device is named, and the server has no GPU");
  return Invalid("device is ", Quoted(request.device), ", expected one of ",
                 absl::StrJoin(names, ", "));
}

double StageSeconds(const Plan& plan, const Device& device, const Devices& devices) {
  double seconds = 0;
  for (const auto& stage : plan.StagesFor(device.gpu() != nullptr)) {
    seconds += stage->PredictSeconds((stage->host_only() ? *devices.front() : device).rates());
  }
  return seconds;
}

struct Estimate {
  Device* device;
  double run_seconds;
  double finish_seconds;
};

// Of the GPUs that the request allows, the one that would finish first.
absl::StatusOr<Estimate> BestGpu(const Request& request, const Binding& binding,
                                 const Devices& devices, const Anchor& anchor, bool measured_only) {
  for (const auto& stage : binding.plan->stages) TM_RETURN_IF_ERROR(stage->CheckFitsGpu());
  absl::StatusOr<Estimate> best = absl::UnavailableError("the server has no GPU");
  for (const std::unique_ptr<Device>& device : devices) {
    const GpuDevice* gpu = device->gpu();
    if (gpu == nullptr || (anchor.device != nullptr && anchor.device != gpu) ||
        (!request.device.empty() && request.device != device->name())) {
      continue;
    }
    absl::Status usable = gpu->health();
    if (usable.ok() && measured_only && !device->measured()) {
      usable = absl::UnavailableError("the GPU has not been measured yet");
    }
    if (!usable.ok()) {
      if (!best.ok()) best = usable;
      continue;
    }
    const Rates& rates = device->rates();
    const double run = StageSeconds(*binding.plan, *device, devices) +
                       rates.CopySeconds(GpuTraffic(binding, *gpu));
    const double finish = run + device->WaitSeconds(run);
    if (!best.ok() || finish < best->finish_seconds) best = Estimate{device.get(), run, finish};
  }
  return best;
}

Choice PlaceAutomatically(const Request& request, const Binding& binding, const Devices& devices) {
  if (devices.size() == 1) return PlaceOnCpu(binding, devices, "the server has no GPU");
  const Plan& plan = *binding.plan;
  if (plan.split && std::ranges::all_of(plan.program.kernels, IsHostOnly, &Kernel::kind)) {
    return PlaceOnCpu(binding, devices, "only the host runs these steps");
  }
  const absl::StatusOr<Estimate> gpu = BestGpu(request, binding, devices, {}, true);
  if (!gpu.ok()) return PlaceOnCpu(binding, devices, std::string(gpu.status().message()));

  Choice choice = PlaceOnCpu(binding, devices, {});
  const double cpu_seconds =
      choice.predicted_seconds + choice.device->WaitSeconds(choice.predicted_seconds);
  if (gpu->finish_seconds < cpu_seconds) choice = {gpu->device, gpu->run_seconds, true, {}};
  choice.reason =
      absl::StrCat("predicted ", static_cast<int64_t>(cpu_seconds * 1e6), " us on cpu and ",
                   static_cast<int64_t>(gpu->finish_seconds * 1e6), " us on ", gpu->device->name());
  return choice;
}

}  // namespace

Choice PlaceOnCpu(const Binding& binding, const Devices& devices, std::string reason) {
  Device* cpu = devices.front().get();
  return {cpu, StageSeconds(*binding.plan, *cpu, devices) + ResidentCopySeconds(binding), false,
          std::move(reason)};
}

absl::StatusOr<Choice> Place(const Request& request, const Binding& binding,
                             const Devices& devices) {
  TM_RETURN_IF_ERROR(CheckDeviceName(request, devices));
  TM_ASSIGN_OR_RETURN(const Anchor anchor, FindAnchor(binding));
  std::string reason = "the request asked for it";
  if (anchor.tensor != nullptr) {
    reason = absl::StrCat("resident tensor ", Quoted(*anchor.tensor), " lives on ",
                          anchor.device != nullptr ? anchor.device->name() : "a GPU");
    const bool other_gpu = anchor.device != nullptr && !request.device.empty() &&
                           request.device != anchor.device->name();
    if (request.placement == Placement::kCpu || other_gpu) {
      return absl::FailedPreconditionError(absl::StrCat(reason, ", so the request must run there"));
    }
  } else if (const Program& program = binding.plan->program;
             request.placement == Placement::kCpu ||
             (request.steps.has_networks() && program.first_step == program.end_step)) {
    return PlaceOnCpu(binding, devices, std::move(reason));
  } else if (request.placement == Placement::kAuto) {
    return PlaceAutomatically(request, binding, devices);
  }
  TM_ASSIGN_OR_RETURN(const Estimate gpu, BestGpu(request, binding, devices, anchor, false));
  return Choice{gpu.device, gpu.run_seconds, false, std::move(reason)};
}

}  // namespace tensormill
