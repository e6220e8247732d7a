#include "server/engine/execution.h"

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "kernels/core/status_macros.h"
#include "kernels/plan/strided_copy.h"

namespace tensormill {
namespace {

class Execution {
 public:
  Execution(const Request& request, Binding& binding, Device& device, const Stores& stores)
      : request_(request),
        binding_(binding),
        program_(binding.program),
        backend_(device.backend()),
        gpu_(device.gpu()),
        stores_(stores),
        homes_(binding.sinks.size()),
        kernel_names_(binding.program.kernels.size()) {}

  Attempt Run(Backend& cpu, Result& result) {
    if (absl::Status status = AttachBuffers(); !status.ok()) return {std::move(status)};
    if (!program_.kernels.empty()) {
      if (Attempt attempt = RunJob(result.times); !attempt.status.ok()) return attempt;
    }
    // Past a commit the segments no longer matter: the planner lets no later kernel touch one.
    if (!committed_) {
      absl::Status status = FillGappedViews(cpu, result.times);
      status.Update(CheckSegments());
      if (!status.ok()) return {std::move(status)};
    }
    Commit(result);
    NameKernels(result);
    return {};
  }

 private:
  // Where an output is computed, unless that is its own segment.
  struct Home {
    Block block;
    Block room;  // see Result::Output
    std::shared_ptr<ResidentMemory> resident;
  };

  absl::Status AttachBuffers() {
    for (size_t i = 0; i < binding_.sources.size(); ++i) {
      AttachSource(binding_.sources[i], program_.buffers[i]);
    }
    program_.buffers[program_.constants_buffer].data = program_.constants.data();
    Buffer& scratch = program_.buffers[program_.scratch_buffer];
    if (gpu_ == nullptr && scratch.bytes > 0) {
      TM_ASSIGN_OR_RETURN(scratch_, stores_.pool.Take(scratch.bytes));
      scratch.data = scratch_.data();
    }
    if (const int64_t bytes = backend_.WorkspaceBytes(program_.kernels); bytes > 0) {
      TM_ASSIGN_OR_RETURN(workspace_, stores_.pool.Take(bytes));
    }
    for (size_t i = 0; i < homes_.size(); ++i) {
      if (const absl::Status status = AttachSink(i); !status.ok()) return At(status, "output ", i);
    }
    return absl::OkStatus();
  }

  void AttachSource(Binding::Source& source, Buffer& buffer) {
    if (source.view) return AttachView(*source.view, buffer);
    if (source.resident) return AttachResident(*source.resident->memory, buffer);
    buffer.data =
        source.block != nullptr ? source.block->data() : static_cast<void*>(&source.element);
  }

  void AttachView(const MappedView& view, Buffer& buffer) {
    buffer.data = view.data();
    buffer.memory = Memory::kHost;
    if (gpu_ == nullptr || buffer.use == BufferUse::kUnused) return;
    if (Segment::Pin pin = view.segment->PinFor(*gpu_)) {
      pins_.push_back(std::move(pin));
      buffer.memory = Memory::kRegisteredHost;
    }
  }

  static void AttachResident(const ResidentMemory& memory, Buffer& buffer) {
    buffer.data = memory.data();
    buffer.memory = memory.device() != nullptr ? Memory::kDevice : Memory::kHost;
  }

  absl::Status AttachSink(size_t index) {
    const Binding::Sink& sink = binding_.sinks[index];
    Home& home = homes_[index];
    Buffer& buffer = program_.buffers[program_.outputs[index].buffer];
    if (buffer.use == BufferUse::kInPlace) {
      home.resident = sink.replaced->memory;
    } else if (sink.view && sink.view->strides.empty()) {
      AttachView(*sink.view, buffer);
    } else if (sink.on_gpu) {
      TM_ASSIGN_OR_RETURN(void* data, gpu_->Allocate(std::max<int64_t>(buffer.bytes, 1)));
      home.resident = std::make_shared<ResidentMemory>(*gpu_, data);
      AttachResident(*home.resident, buffer);
    } else {
      TM_ASSIGN_OR_RETURN(home.block, stores_.pool.Take(buffer.bytes));
      buffer.data = home.block.data();
    }
    if (request_.replies_with_values && !sink.view && sink.destination == nullptr) {
      const TensorType& type = program_.outputs[index].type;
      TM_ASSIGN_OR_RETURN(home.room, stores_.pool.Take(type.count() * MaxValueBytes(type.dtype)));
    }
    return absl::OkStatus();
  }

  Attempt RunJob(StageTimes& times) {
    Job job = program_.MakeJob(kernel_names_.data());
    job.workspace = workspace_.data();
    job.context = this;
    job.should_stop = [](void* self) {
      return !static_cast<Execution*>(self)->request_.patience.Check().ok();
    };
    job.may_commit = [](void* self) { return static_cast<Execution*>(self)->MayCommit(); };
    const JobReport report = backend_.Run(job);
    times.copy_in_seconds += report.copy_in_seconds;
    times.compute_seconds += report.compute_seconds;
    times.copy_out_seconds += report.copy_out_seconds;
    if (report.outcome == Outcome::kDone) return {};

    // A vanished segment explains whatever else went wrong.
    absl::Status cause = CheckSegments();
    if (report.outcome == Outcome::kBadIndex) cause.Update(program_.Explain(report.fault));
    if (report.outcome == Outcome::kStopped) {
      cause.Update(refusal_);
      cause.Update(request_.patience.Check());
    }
    if (committed_ && report.outcome != Outcome::kOutOfMemory) MarkUpdatesLost();
    return cause.ok() ? DeviceFailure(report) : Attempt{std::move(cause)};
  }

  bool MayCommit() {
    refusal_ = CheckSegments();
    refusal_.Update(request_.patience.Check());
    committed_ =
        refusal_.ok() && program_.commit_kernel < static_cast<int>(program_.kernels.size());
    return refusal_.ok();
  }

  void MarkUpdatesLost() {
    for (size_t i = 0; i < binding_.sources.size(); ++i) {
      if (program_.buffers[i].use != BufferUse::kInPlace) continue;
      binding_.sources[i].resident->memory->MarkLost();
    }
  }

  Attempt DeviceFailure(const JobReport& report) const {
    const char* what = report.outcome == Outcome::kOutOfMemory    ? " is out of memory: "
                       : report.outcome == Outcome::kLaunchFailed ? " failed to launch a kernel: "
                                                                  : " has left service: ";
    Attempt attempt{absl::UnavailableError(absl::StrCat(
        backend_.name(), what, report.message,
        report.host_writes_pending ? "; it may still write to the outputs in shared memory" : ""))};
    if (!report.host_writes_pending && !committed_) attempt.retryable = report.outcome;
    return attempt;
  }

  absl::Status FillGappedViews(Backend& cpu, StageTimes& times) const {
    for (size_t i = 0; i < homes_.size(); ++i) {
      const std::optional<MappedView>& view = binding_.sinks[i].view;
      if (!view || view->strides.empty()) continue;
      const Kernel copy = PlanStridedCopy(program_.outputs[i].type, view->strides);
      const Buffer buffers[] = {
          {homes_[i].block.data(), homes_[i].block.bytes(), Memory::kHost, BufferUse::kInput},
          {view->data(), view->end - view->begin, Memory::kHost, BufferUse::kOutput}};
      TM_ASSIGN_OR_RETURN(const Block workspace, stores_.pool.Take(cpu.WorkspaceBytes({&copy, 1})));
      const char* name = nullptr;
      times.copy_out_seconds += cpu.Run({.kernels = &copy,
                                         .kernel_count = 1,
                                         .buffers = buffers,
                                         .buffer_count = 2,
                                         .workspace = workspace.data(),
                                         .kernel_names = &name,
                                         .commit_kernel = 1})
                                    .compute_seconds;
    }
    return absl::OkStatus();
  }

  absl::Status CheckSegments() const {
    const auto check = [](const auto& ends, const char* kind) -> absl::Status {
      for (size_t i = 0; i < ends.size(); ++i) {
        if (!ends[i].view || ends[i].view->segment->IsIntact()) continue;
        return absl::AbortedError(absl::StrCat(
            kind, i, ": its segment was truncated while the request ran, or /dev/shm is full"));
      }
      return absl::OkStatus();
    };
    TM_RETURN_IF_ERROR(check(binding_.sources, "input "));
    return check(binding_.sinks, "output ");
  }

  void Commit(Result& result) {
    result.outputs.reserve(homes_.size());
    for (size_t i = 0; i < homes_.size(); ++i) {
      Program::Output& output = program_.outputs[i];
      Binding::Sink& sink = binding_.sinks[i];
      if (sink.destination != nullptr)
        result.residents.push_back(Store(sink, output.type, homes_[i]));
      result.outputs.push_back({std::move(output.name), std::move(output.type),
                                sink.view ? Block() : std::move(homes_[i].block),
                                std::move(homes_[i].room)});
    }
    for (const Binding::Source& source : binding_.sources) {
      if (!source.resident) continue;
      const auto is_it = [&](const ResidentInfo& info) {
        return info.name == source.resident->info.name;
      };
      if (std::none_of(result.residents.begin(), result.residents.end(), is_it)) {
        result.residents.push_back(source.resident->info);
      }
    }
  }

  ResidentInfo Store(Binding::Sink& sink, const TensorType& type, Home& home) const {
    const ResidentInfo old = sink.replaced ? sink.replaced->info : ResidentInfo();
    ResidentInfo info{
        .name = sink.destination->name,
        .type = type,
        .version = old.version + 1,
        .device = sink.on_gpu ? backend_.name() : "cpu",
        .ttl_seconds = sink.destination->ttl_seconds.value_or(old.ttl_seconds),
    };
    if (!home.resident) home.resident = std::make_shared<ResidentMemory>(std::move(home.block));
    stores_.residents.Put({info, std::move(home.resident)}, Clock::now());
    sink.reservation.reset();
    return info;
  }

  void NameKernels(Result& result) const {
    result.kernels.resize(request_.steps.size());
    for (size_t k = 0; k < kernel_names_.size(); ++k) {
      const int step = program_.kernel_steps[k];
      if (step < 0) continue;  // an input's copy
      absl::StrAppend(&result.kernels[step], result.kernels[step].empty() ? "" : "+",
                      kernel_names_[k]);
    }
    std::replace(result.kernels.begin(), result.kernels.end(), std::string_view(),
                 std::string_view("view"));
  }

  const Request& request_;
  Binding& binding_;
  Program& program_;
  Backend& backend_;
  GpuDevice* const gpu_;
  const Stores& stores_;

  Block scratch_;
  Block workspace_;
  absl::InlinedVector<Home, 2> homes_;  // for each output
  std::vector<Segment::Pin> pins_;
  absl::InlinedVector<const char*, 8> kernel_names_;
  absl::Status refusal_;    // why MayCommit said no
  bool committed_ = false;  // whether an update in place has begun
};

}  // namespace

Attempt Execute(const Request& request, Binding& binding, Device& device, Backend& cpu,
                const Stores& stores, Result& result) {
  return Execution(request, binding, device, stores).Run(cpu, result);
}

}  // namespace tensormill
