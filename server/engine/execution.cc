#include "server/engine/execution.h"

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "kernels/core/status_macros.h"

namespace tensormill {
namespace {

// Tells when a job that was predicted to be quick has worked for far longer, as one whose time
// depends on its data can. It counts the polling thread's own time, which a busy host does not add
// to.
class Overrun {
 public:
  explicit Overrun(const AdmissionOptions& options) : options_(options) {}

  bool Check() {
    if (SecondsSince(start_) < options_.quick_seconds) return false;
    thread_local Clock::time_point job;
    thread_local double seconds_at_first_look = 0;
    const double seconds = ThreadCpuSeconds();
    if (std::exchange(job, start_) != start_) seconds_at_first_look = seconds;
    if (seconds - seconds_at_first_look > options_.max_quick_cpu_seconds) happened_ = true;
    return happened_;
  }
  bool happened() const { return happened_; }

 private:
  const AdmissionOptions& options_;
  const Clock::time_point start_ = Clock::now();
  std::atomic<bool> happened_ = false;
};

class Execution {
 public:
  Execution(const Request& request, Binding& binding, Device& device, const Stores& stores,
            const AdmissionOptions* quick)
      : request_(request),
        binding_(binding),
        plan_(*binding.plan),
        program_(plan_.program),
        backend_(device.backend()),
        gpu_(device.gpu()),
        stores_(stores),
        buffers_(program_.buffers.begin(), program_.buffers.end()),
        outputs_(binding.sinks.size()),
        kernel_names_(program_.kernels.size()) {
    if (quick != nullptr && gpu_ == nullptr) overrun_.emplace(*quick);
  }

  Attempt Run(Backend& cpu, Result& result) {
    if (absl::Status status = AttachBuffers(); !status.ok()) return {std::move(status)};
    // A GPU makes its copy on a stream, so that cannot wait until the job holds one.
    if (gpu_ != nullptr && plan_.updates_in_place()) {
      if (absl::Status status = BeginUpdate(); !status.ok()) return {std::move(status)};
    }
    if (gpu_ != nullptr && plan_.split) {
      if (Attempt attempt = CarryBuffers(); !attempt.status.ok()) return attempt;
    }
    for (const auto& stage : plan_.StagesFor(gpu_ != nullptr)) {
      Attempt attempt = RunStage(*stage, stage->host_only() ? cpu : backend_, result.times);
      if (!attempt.status.ok()) return attempt;
    }
    // Past a commit the segments no longer matter: the planner lets no later kernel touch one.
    if (!committed_) {
      if (absl::Status status = CheckSegments(); !status.ok()) return {std::move(status)};
    }
    Commit(result);
    update_.reset();
    NameKernels(result);
    return {};
  }

 private:
  // Where an output is computed, unless that is its own segment.
  struct OutputMemory {
    Block block;
    Block values_buffer;  // see Result::Output
    std::shared_ptr<ResidentMemory> resident;
  };

  absl::Status AttachBuffers() {
    for (size_t i = 0; i < binding_.sources.size(); ++i) {
      AttachSource(binding_.sources[i], buffers_[i]);
    }
    buffers_[program_.constants_buffer].data = const_cast<std::byte*>(program_.constants.data());
    Buffer& scratch = buffers_[program_.scratch_buffer];
    if (gpu_ == nullptr && scratch.bytes > 0) {
      TM_ASSIGN_OR_RETURN(scratch_, stores_.pool.Take(scratch.bytes));
      scratch.data = scratch_.data();
    }
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (const absl::Status status = AttachSink(i); !status.ok()) return At(status, "output ", i);
    }
    for (const Signature::StridedOutput& strided : binding_.signature.strided_outputs) {
      const MappedView& view = *binding_.sinks[strided.output].view;
      buffers_.push_back({view.data(), view.end - view.begin, Memory::kHost, BufferUse::kOutput});
    }
    return absl::OkStatus();
  }

  // See Split::carried.
  Attempt CarryBuffers() {
    for (const int index : plan_.split->carried) {
      Buffer home = buffers_[index];
      if (home.memory == Memory::kDevice) {
        home.use = BufferUse::kUnused;
      } else if (auto memory = ResidentMemory::Allocate(home.bytes, gpu_, stores_.pool);
                 memory.ok()) {
        AttachResident(*carried_.emplace_back(*std::move(memory)), buffers_[index]);
      } else {
        const bool lost = !gpu_->health().ok();
        JobReport report{.outcome = lost ? Outcome::kDeviceLost : Outcome::kOutOfMemory};
        memory.status().message().copy(report.message, sizeof(report.message) - 1);
        return DeviceFailure(report);
      }
      buffers_[index].use = BufferUse::kInPlace;
      buffers_.push_back(home);
    }
    return {};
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
    OutputMemory& memory = outputs_[index];
    Buffer& buffer = buffers_[program_.outputs[index].buffer];
    if (buffer.use == BufferUse::kInPlace) {
      memory.resident = sink.replaced->memory;
    } else if (sink.view && sink.view->strides.empty()) {
      AttachView(*sink.view, buffer);
    } else if (sink.appends()) {
      // Nothing reads past the tensor's end, so a failure from here on changes nothing.
      TM_ASSIGN_OR_RETURN(memory.resident, GrownForRows(sink));
      AttachResident(*memory.resident, buffer);
      buffer.data = memory.resident->data() + sink.replaced->info.type.bytes();
    } else if (sink.destination != nullptr) {
      TM_ASSIGN_OR_RETURN(
          memory.resident,
          ResidentMemory::Allocate(buffer.bytes, sink.on_gpu ? gpu_ : nullptr, stores_.pool));
      AttachResident(*memory.resident, buffer);
    } else {
      TM_ASSIGN_OR_RETURN(memory.block, stores_.pool.Take(buffer.bytes));
      buffer.data = memory.block.data();
    }
    if (request_.replies_with_values && !program_.network_inputs && !sink.view &&
        sink.destination == nullptr) {
      const TensorType& type = program_.outputs[index].type;
      TM_ASSIGN_OR_RETURN(memory.values_buffer,
                          stores_.pool.Take(type.count() * MaxValueBytes(type.dtype)));
    }
    return absl::OkStatus();
  }

  // Grows by a half, or by less if memory is short, so that a row costs a constant on average.
  absl::StatusOr<std::shared_ptr<ResidentMemory>> GrownForRows(const Binding::Sink& sink) const {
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

  Attempt RunStage(const Stage& stage, Backend& backend, PhaseTimes& times) {
    const absl::StatusOr<JobReport> ran = stage.Run({
        .backend = backend,
        .placed = backend_,
        .pool = stores_.pool,
        .buffers = buffers_,
        .kernel_names = kernel_names_.data(),
        .may_commit = [](void* self) { return static_cast<Execution*>(self)->MayCommit(); },
        .should_stop = [](void* self) { return static_cast<Execution*>(self)->ShouldStop(); },
        .run = this,
    });
    if (ran.ok()) {
      times.copy_in_seconds += ran->copy_in_seconds;
      times.compute_seconds += ran->compute_seconds;
      times.copy_out_seconds += ran->copy_out_seconds;
      if (ran->outcome == Outcome::kDone) return {};
    }

    // A vanished segment explains whatever else went wrong.
    absl::Status cause = CheckSegments();
    cause.Update(ran.status());
    if (!ran.ok()) return {std::move(cause)};
    const JobReport& report = *ran;
    if (report.outcome == Outcome::kStopped) {
      cause.Update(refusal_);
      cause.Update(request_.deadline.Check());
    }
    if (cause.ok() && overrun_ && overrun_->happened()) return {absl::AbortedError(""), {}, true};
    if (committed_ && report.outcome != Outcome::kOutOfMemory) MarkUpdatesLost();
    return cause.ok() ? DeviceFailure(report) : Attempt{std::move(cause)};
  }

  bool ShouldStop() { return !request_.deadline.Check().ok() || (overrun_ && overrun_->Check()); }

  // An update in place must not show in a snapshot that was taken before it.
  absl::Status BeginUpdate() {
    update_.emplace(stores_.residents.BeginUpdate());
    for (size_t i = 0; i < binding_.sources.size(); ++i) {
      if (buffers_[i].use != BufferUse::kInPlace) continue;
      TM_RETURN_IF_ERROR(binding_.sources[i].resident->memory->PreserveSnapshot(
          stores_.pool, [this] { return request_.deadline.Check(); }));
    }
    return absl::OkStatus();
  }

  bool MayCommit() {
    refusal_ = CheckSegments();
    if (refusal_.ok() && plan_.updates_in_place() && !update_) refusal_ = BeginUpdate();
    refusal_.Update(request_.deadline.Check());
    committed_ = refusal_.ok() && plan_.updates_in_place();
    return refusal_.ok();
  }

  void MarkUpdatesLost() {
    for (size_t i = 0; i < binding_.sources.size(); ++i) {
      if (buffers_[i].use != BufferUse::kInPlace) continue;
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
    result.outputs.reserve(outputs_.size());
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const Program::Output& output = program_.outputs[i];
      result.outputs.push_back({output.name, output.type,
                                binding_.sinks[i].view ? Block() : std::move(outputs_[i].block),
                                std::move(outputs_[i].values_buffer)});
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
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const Binding::Sink& sink = binding_.sinks[i];
      if (sink.destination == nullptr) continue;
      if (request_.ends_state) {
        ended.push_back(sink.destination->name);
      } else {
        written.push_back(Written(sink, std::move(outputs_[i].resident)));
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
    result.kernels.resize(request_.steps.list().size());
    auto fusion = program_.fusions.begin();
    for (int k = 0; k < std::ssize(kernel_names_); ++k) {
      std::span<const int> steps(&program_.kernel_steps[k], 1);
      if (fusion != program_.fusions.end() && fusion->kernel == k) {
        steps = result.fused.emplace_back((fusion++)->steps);
      }
      for (const int step : steps) {
        if (step < 0) continue;  // an input's copy
        absl::StrAppend(&result.kernels[step], result.kernels[step].empty() ? "" : "+",
                        kernel_names_[k]);
      }
    }
    std::replace(result.kernels.begin() + program_.first_step,
                 result.kernels.begin() + program_.end_step, std::string_view(),
                 std::string_view("view"));
  }

  const Request& request_;
  Binding& binding_;
  const Plan& plan_;
  const Program& program_;
  Backend& backend_;
  GpuDevice* const gpu_;
  const Stores& stores_;

  absl::InlinedVector<Buffer, 8> buffers_;
  Block scratch_;
  std::vector<std::shared_ptr<ResidentMemory>> carried_;
  absl::InlinedVector<OutputMemory, 2> outputs_;  // for each output
  std::vector<Segment::Pin> pins_;
  absl::InlinedVector<const char*, 8> kernel_names_;
  absl::Status refusal_;    // why MayCommit said no
  bool committed_ = false;  // whether an update in place has begun
  std::optional<ResidentTable::Update> update_;
  std::optional<Overrun> overrun_;
};

}  // namespace

Attempt Execute(const Request& request, Binding& binding, Device& device, Backend& cpu,
                const Stores& stores, const AdmissionOptions* quick, Result& result) {
  return Execution(request, binding, device, stores, quick).Run(cpu, result);
}

}  // namespace tensormill
