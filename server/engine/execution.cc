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

// Tells when a job that was predicted to be quick has worked for far longer, as one whose time
// depends on its data can. It counts the polling thread's own time, which a busy host does not add
// to.
class Overrun {
 public:
  bool Check() {
    constexpr double kMaxWorkSeconds = 0.02;
    if (SecondsSince(start_) < Device::kQuickSeconds) return false;
    thread_local Clock::time_point job;
    thread_local double seconds_at_first_look = 0;
    const double seconds = ThreadCpuSeconds();
    if (std::exchange(job, start_) != start_) seconds_at_first_look = seconds;
    if (seconds - seconds_at_first_look > kMaxWorkSeconds) happened_ = true;
    return happened_;
  }
  bool happened() const { return happened_; }

 private:
  const Clock::time_point start_ = Clock::now();
  std::atomic<bool> happened_ = false;
};

class Execution {
 public:
  Execution(const Request& request, Binding& binding, Device& device, const Stores& stores,
            bool quick)
      : request_(request),
        binding_(binding),
        program_(binding.program),
        backend_(device.backend()),
        gpu_(device.gpu()),
        stores_(stores),
        homes_(binding.sinks.size()),
        kernel_names_(binding.program.kernels.size()) {
    if (quick && gpu_ == nullptr) overrun_.emplace();
  }

  Attempt Run(Backend& cpu, Result& result) {
    if (absl::Status status = AttachBuffers(); !status.ok()) return {std::move(status)};
    // A GPU makes its copy on a stream, so that cannot wait until the job holds one.
    if (gpu_ != nullptr && UpdatesInPlace()) {
      if (absl::Status status = BeginUpdate(); !status.ok()) return {std::move(status)};
    }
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
    update_.reset();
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

  bool UpdatesInPlace() const { return program_.commit_kernel < std::ssize(program_.kernels); }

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
    } else if (sink.appends()) {
      // Nothing reads past the tensor's end, so a failure from here on changes nothing.
      TM_ASSIGN_OR_RETURN(home.resident, WithRoomForRows(sink));
      AttachResident(*home.resident, buffer);
      buffer.data = home.resident->data() + sink.replaced->info.type.bytes();
    } else if (sink.destination != nullptr) {
      TM_ASSIGN_OR_RETURN(
          home.resident,
          ResidentMemory::Allocate(buffer.bytes, sink.on_gpu ? gpu_ : nullptr, stores_.pool));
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

  // Grows by a half, or by less if memory is short, so that a row costs a constant on average.
  absl::StatusOr<std::shared_ptr<ResidentMemory>> WithRoomForRows(const Binding::Sink& sink) const {
    const Resident& old = *sink.replaced;
    const int64_t bytes = sink.type.bytes();
    if (bytes <= old.memory->capacity_bytes()) return old.memory;
    absl::StatusOr<std::shared_ptr<ResidentMemory>> grown;
    for (const int64_t spare_bytes : {bytes / 2, bytes / 16, int64_t{0}}) {
      grown =
          ResidentMemory::Allocate(std::min(bytes + spare_bytes, stores_.residents.limit_bytes()),
                                   old.memory->device(), stores_.pool);
      if (grown.ok()) break;
    }
    if (grown.ok()) TM_RETURN_IF_ERROR((*grown)->CopyFrom(*old.memory, old.info.type.bytes()));
    return grown;
  }

  Attempt RunJob(StageTimes& times) {
    Job job = program_.MakeJob(kernel_names_.data());
    job.workspace = workspace_.data();
    job.context = this;
    job.should_stop = [](void* self) { return static_cast<Execution*>(self)->ShouldStop(); };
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
    if (cause.ok() && overrun_ && overrun_->happened()) return {absl::AbortedError(""), {}, true};
    if (committed_ && report.outcome != Outcome::kOutOfMemory) MarkUpdatesLost();
    return cause.ok() ? DeviceFailure(report) : Attempt{std::move(cause)};
  }

  bool ShouldStop() { return !request_.patience.Check().ok() || (overrun_ && overrun_->Check()); }

  // An update in place must not show in a snapshot that was taken before it.
  absl::Status BeginUpdate() {
    update_.emplace(stores_.residents.BeginUpdate());
    for (size_t i = 0; i < binding_.sources.size(); ++i) {
      if (program_.buffers[i].use != BufferUse::kInPlace) continue;
      TM_RETURN_IF_ERROR(binding_.sources[i].resident->memory->PreserveSnapshot(
          stores_.pool, [this] { return request_.patience.Check(); }));
    }
    return absl::OkStatus();
  }

  bool MayCommit() {
    refusal_ = CheckSegments();
    if (refusal_.ok() && UpdatesInPlace() && !update_) refusal_ = BeginUpdate();
    refusal_.Update(request_.patience.Check());
    committed_ = refusal_.ok() && UpdatesInPlace();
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
    CommitResidents(result);
    result.outputs.reserve(homes_.size());
    for (size_t i = 0; i < homes_.size(); ++i) {
      Program::Output& output = program_.outputs[i];
      result.outputs.push_back({std::move(output.name), std::move(output.type),
                                binding_.sinks[i].view ? Block() : std::move(homes_[i].block),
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

  void CommitResidents(Result& result) {
    std::vector<Resident> written;
    std::vector<std::string> ended;
    for (size_t i = 0; i < homes_.size(); ++i) {
      const Binding::Sink& sink = binding_.sinks[i];
      if (sink.destination == nullptr) continue;
      if (request_.ends_state) {
        ended.push_back(sink.destination->name);
      } else {
        written.push_back(Written(sink, std::move(homes_[i].resident)));
      }
    }
    if (!ended.empty()) stores_.residents.Erase(ended, Clock::now());
    if (!written.empty()) stores_.residents.Put(written, Clock::now());
    for (Resident& resident : written) result.residents.push_back(std::move(resident.info));
  }

  Resident Written(const Binding::Sink& sink, std::shared_ptr<ResidentMemory> memory) const {
    const Resident old = sink.replaced.value_or(Resident());
    return {{.name = sink.destination->name,
             .type = sink.type,
             .device = sink.on_gpu ? backend_.name() : "cpu",
             .ttl_seconds = sink.destination->ttl_seconds.value_or(old.info.ttl_seconds),
             .transient = sink.destination->transient.value_or(old.info.transient)},
            std::move(memory),
            old.missing_device};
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
  std::optional<ResidentTable::Update> update_;
  std::optional<Overrun> overrun_;
};

}  // namespace

Attempt Execute(const Request& request, Binding& binding, Device& device, Backend& cpu,
                const Stores& stores, bool quick, Result& result) {
  return Execution(request, binding, device, stores, quick).Run(cpu, result);
}

}  // namespace tensormill
