#include "server/engine/engine.h"

#include <algorithm>
#include <future>
#include <utility>

#include "kernels/core/status_macros.h"
#include "server/engine/calibration.h"
#include "server/engine/execution.h"
#include "server/engine/network_step.h"
#include "server/engine/placement.h"
#include "spdlog/spdlog.h"

namespace tensormill {
namespace {

absl::Status CheckCounts(const Request& request) {
  const auto check = [](size_t count, size_t limit, const char* what) {
    if (count <= limit) return absl::OkStatus();
    return Invalid("the request has ", count, " ", what, ", expected at most ", limit);
  };
  if (request.inputs.empty()) return Invalid("the request has no inputs, expected at least one");
  TM_RETURN_IF_ERROR(check(request.inputs.size(), kMaxTensors, "inputs"));
  TM_RETURN_IF_ERROR(check(request.outputs.size(), kMaxTensors, "outputs"));
  return check(request.steps.list().size(), kMaxSteps, "steps");
}

void ClaimResidents(const Request& request, NameLocks::Claim& claim) {
  for (const Input& input : request.inputs) {
    if (const auto* read = std::get_if<ResidentSource>(&input.source)) claim.Add(read->name, false);
  }
  for (const Output& output : request.outputs) {
    const auto* written = std::get_if<ResidentDestination>(&output.destination);
    if (written != nullptr) claim.Add(written->name, !request.plan_only);
  }
}

// As large as the largest input, if anything goes to the reply.
int64_t GuessReplyBytes(const Request& request, const ResidentTable& residents) {
  const auto goes_elsewhere = [](const Output& output) { return output.destination.index() != 0; };
  if (!request.outputs.empty() && std::ranges::all_of(request.outputs, goes_elsewhere)) return 0;
  int64_t bytes = 0;
  for (const Input& input : request.inputs) {
    if (input.type && CheckType(*input.type).ok()) {
      bytes = std::max(bytes, input.type->bytes());
    } else if (const auto* resident = std::get_if<ResidentSource>(&input.source)) {
      bytes = std::max(bytes, residents.BytesOf(resident->name));
    }
  }
  return bytes;
}

bool NamesUnmappedSegment(const Request& request, SharedMemory& memory) {
  const auto is_unmapped = [&](const auto& place) {
    const auto* view = std::get_if<SharedView>(&place);
    return view != nullptr && view->attached == 0 && !memory.IsMapped(view->name);
  };
  return !request.plan_only &&
         (std::ranges::any_of(request.inputs, is_unmapped, &Input::source) ||
          std::ranges::any_of(request.outputs, is_unmapped, &Output::destination));
}

void DescribePlan(const Request& request, const Program& program, Result& result) {
  for (const Program::Output& output : program.outputs) {
    TensorType& type = result.outputs.emplace_back(Result::Output{output.name, output.type}).type;
    if (program.guesses_sizes) std::ranges::fill(type.shape, -1);
  }
  for (int step = 0; request.steps.has_networks() && step < program.end_step; ++step) {
    const auto* op = std::get_if<ModelOp>(&request.steps.list()[step].op);
    if (op != nullptr) result.networks.push_back({.step = step, .name = op->name});
  }
}

void AcceptedAlready(int64_t /*reply_bytes*/) {}

}  // namespace

struct Engine::Task {
  Task(Request request, Done done) : request(std::move(request)), done(std::move(done)) {}

  Request request;
  Done done;
  NameLocks::Claim claim;
  std::optional<Clock::time_point> waiting_since;
  Binding binding;
  // While a network runs. A resident tensor that is held does not expire.
  std::vector<Binding::Source> earlier_sources;
  Choice choice{};
  std::optional<Attempt> attempt;
  Result result;

  void BeginWaiting(std::atomic<int>& waiting) {
    ++waiting;
    waiting_since = Clock::now();
  }

  void EndWaiting(std::atomic<int>& waiting) {
    if (!waiting_since) return;
    --waiting;
    result.times.queue_seconds += SecondsSince(*waiting_since);
    waiting_since.reset();
  }
};

Engine::Engine(const Options& options, std::unique_ptr<Backend> cpu,
               std::vector<std::unique_ptr<GpuDevice>> gpus)
    : options_(options),
      pool_(options.memory_limit_bytes),
      shared_memory_(options.shared_memory),
      residents_(options.resident_limit_bytes, versions_, !options.state_directory.empty()),
      calibrated_(gpus.empty()) {
  devices_.push_back(std::make_unique<Device>(std::move(cpu), options_.admission));
  for (auto& gpu : gpus)
    devices_.push_back(std::make_unique<Device>(std::move(gpu), options_.admission));
  if (!calibrated_) {
    calibration_ = std::jthread([this](const std::stop_token& stop) { CalibrateDevices(stop); });
  }
}

Engine::~Engine() { WaitUntilIdle(); }

absl::Status Engine::RestoreState() {
  if (!residents_.saved()) return absl::OkStatus();
  std::vector<GpuDevice*> gpus;
  for (const std::unique_ptr<Device>& device : devices_) {
    if (device->gpu() != nullptr) gpus.push_back(device->gpu());
  }
  saver_ = std::make_unique<Saver>(state_directory_, versions_, residents_, options_.save_seconds);
  return saver_->Start(pool_, gpus);
}

bool Engine::SaveState() { return !saver_ || saver_->Stop(); }

void Engine::Submit(Request request, Accepted accepted, Done done) {
  ++requests_;
  if (absl::Status status = CheckCounts(request); !status.ok())
    return done({.status = std::move(status)});
  {
    const MutexLock lock(mutex_);
    ++tasks_;
  }
  const auto task = std::make_shared<Task>(std::move(request), std::move(done));
  ClaimResidents(task->request, task->claim);
  if (task->claim.empty()) return Start(task, accepted, true);

  const int64_t reply_bytes = GuessReplyBytes(task->request, residents_);
  task->BeginWaiting(waiting_);
  switch (locks_.Acquire(
      task->claim,
      {.wake = [this, task] { Resume(task); },
       .abandoned = [deadline = task->request.deadline] { return !deadline.Check().ok(); }})) {
    case NameLocks::State::kHeld:
      return Start(task, accepted, true);
    case NameLocks::State::kWaiting:
      return accepted(reply_bytes);
    case NameLocks::State::kRefused:
      task->claim = {};
      task->EndWaiting(waiting_);
      return Finish(*task, admission_.QueueIsFull());
  }
}

// Not on the waking thread, where a chain of requests would nest without bound.
void Engine::Resume(const TaskPtr& task) {
  const auto start = [this, task] { Start(task, AcceptedAlready, false); };
  resumed_.Submit({.run = [] {}, .then = start}, false);
}

void Engine::Start(const TaskPtr& task, Accepted accepted, bool may_borrow) {
  task->EndWaiting(waiting_);
  const Request& request = task->request;
  if (NamesUnmappedSegment(request, shared_memory_)) accepted(GuessReplyBytes(request, residents_));
  const absl::Status status = [&]() -> absl::Status {
    // A listing waits only for the writes that hold their names. A caller that has given up may
    // already have listed, so its write must not begin now.
    TM_RETURN_IF_ERROR(task->claim.writes() ? request.deadline.CheckAfresh()
                                            : request.deadline.Check());
    TM_ASSIGN_OR_RETURN(task->binding, Bind(request, stores_, plans_));
    task->earlier_sources.clear();
    if (request.plan_only) return absl::OkStatus();
    TM_ASSIGN_OR_RETURN(task->choice, Place(request, task->binding, devices_));
    if (task->choice.device->gpu() == nullptr) return absl::OkStatus();
    return AdaptToGpu(request, task->binding, plans_);
  }();
  if (!status.ok()) return Finish(*task, status);
  if (request.plan_only) {
    DescribePlan(request, task->binding.plan->program, task->result);
    return Finish(*task, absl::OkStatus());
  }
  const bool awaits_network = task->binding.plan->program.network_inputs.has_value();
  if (awaits_network) accepted(GuessReplyBytes(request, residents_));
  if (task->choice.device->gpu() == nullptr &&
      task->choice.predicted_seconds <= options_.admission.tiny_seconds && !task->binding.durable) {
    Run(*task);
    return Conclude(task);
  }
  if (!awaits_network) accepted(task->binding.reply_bytes);
  // After a network this is its thread, which the next call may need at any moment.
  const bool is_wanted = !task->result.networks.empty() || request.thread == CallerThread::kShared;
  Enqueue(task, may_borrow &&
                    (!is_wanted || task->choice.device->IsQuick(task->choice.predicted_seconds)));
}

void Engine::Enqueue(const TaskPtr& task, bool may_borrow) {
  const double seconds = task->choice.predicted_seconds;
  Lane& lane = task->choice.device->LaneFor(seconds);
  if (lane.full()) return Finish(*task, admission_.QueueIsFull());
  task->BeginWaiting(waiting_);
  Lane::Work work{
      .priority = task->request.priority,
      .deadline = task->request.deadline,
      .predicted_seconds = seconds,
      .run = [this, held = task.get()] { Run(*held); },
      .then = [this, task] { Conclude(task); },
  };
  if (task->request.thread != CallerThread::kReplaceable)
    return lane.Submit(std::move(work), may_borrow);
  const bool borrow = ++borrowed_ <= options_.borrowed_threads && may_borrow;
  lane.Submit(std::move(work), borrow);
  --borrowed_;
}

void Engine::Run(Task& task) {
  task.EndWaiting(waiting_);
  Device& device = *task.choice.device;
  const Program& program = task.binding.plan->program;
  if (task.result.device.empty() || program.first_step < program.end_step) {
    task.result.device = device.name();
    task.result.on_gpu = device.gpu() != nullptr;
  }
  task.attempt = Execute(
      task.request, task.binding, device, devices_.front()->backend(), stores_,
      device.IsQuick(task.choice.predicted_seconds) ? &options_.admission : nullptr, task.result);
}

void Engine::Conclude(const TaskPtr& task) {
  task->EndWaiting(waiting_);
  if (!task->attempt) {
    absl::Status cause = task->request.deadline.Check();
    cause.Update(absl::ResourceExhaustedError(
        "the server is overloaded: the request's turn came too near its deadline"));
    return Finish(*task, std::move(cause));
  }
  Attempt attempt = *std::exchange(task->attempt, std::nullopt);
  if (attempt.overran) {
    task->choice.predicted_seconds = options_.admission.overrun_seconds;
    return Enqueue(task, false);
  }
  if (attempt.status.code() == absl::StatusCode::kUnavailable) {
    spdlog::warn("{}", std::string(attempt.status.message()));
  }
  if (attempt.status.ok() && task->binding.plan->program.network_inputs) return CallNetwork(task);
  if (!attempt.retryable || !task->choice.may_fall_back) {
    return Finish(*task, std::move(attempt.status));
  }
  task->result.fallback = attempt.retryable;
  task->choice = PlaceOnCpu(task->binding, devices_, std::string(attempt.status.message()));
  Enqueue(task, false);
}

void Engine::CallNetwork(const TaskPtr& task) {
  const int step = task->binding.plan->program.end_step;
  NetworkCall call = BeginNetworkStep(task->binding.plan->program, task->request, task->result);
  task->earlier_sources = std::exchange(task->binding, {}).sources;
  ++waiting_;
  Network& network = NetworkOf(std::get<ModelOp>(task->request.steps.list()[step].op));
  network.Submit(std::move(call), [this, task, step](NetworkReply reply) {
    --waiting_;
    const bool may_borrow = reply.may_borrow_thread;
    absl::Status status =
        EndNetworkStep(step, std::move(reply), pool_, task->request, task->result);
    if (!status.ok()) return Finish(*task, At(status, "step ", step, " (", ModelOp::kName, ")"));
    Start(task, AcceptedAlready, may_borrow);
  });
}

void Engine::Finish(Task& task, absl::Status status) {
  Result result = std::move(task.result);
  result.status = std::move(status);
  result.reason = std::move(task.choice.reason);
  const bool awaits_disk = task.binding.durable && result.status.ok();
  task.binding = {};  // the next holder of a name must find its quota free
  task.earlier_sources.clear();
  locks_.Release(task.claim);
  task.request.inputs.clear();  // and the caller's next request its memory
  Done done = std::move(task.done);
  if (!awaits_disk) return Answer(std::move(done), std::move(result));
  saver_->Flush([this, done = std::move(done),
                 result = std::move(result)](const absl::Status& saved) mutable {
    if (!saved.ok()) {
      result = {.status = absl::DataLossError(
                    absl::StrCat("the write stands, but only in memory: ", saved.message()))};
    }
    Answer(std::move(done), std::move(result));
  });
}

void Engine::Answer(Done done, Result result) {
  done(std::move(result));
  done = nullptr;

  const MutexLock lock(mutex_);
  if (--tasks_ == 0) idle_.NotifyAll();
}

absl::Status Engine::DeleteResident(const std::string& name, std::optional<uint64_t> if_version,
                                    StillWanted still_wanted) {
  NameLocks::Claim claim;
  claim.Add(name, true);
  const auto woken = std::make_shared<std::promise<void>>();
  const std::future<void> turn = woken->get_future();
  std::atomic<bool> abandoned = false;
  const NameLocks::State state = locks_.Acquire(
      claim,
      {.wake = [woken] { woken->set_value(); }, .abandoned = [&] { return abandoned.load(); }});
  if (state == NameLocks::State::kRefused) return admission_.QueueIsFull();
  absl::Status status;
  while (state == NameLocks::State::kWaiting &&
         turn.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready) {
    status.Update(still_wanted());
    abandoned = !status.ok();
    if (abandoned) locks_.WakeAbandoned();
  }
  status.Update(still_wanted());
  if (status.ok()) {
    const std::optional<Resident> resident = residents_.Find(name, Clock::now());
    status = resident ? CheckVersion(name, resident, if_version) : MissingResident(name);
  }
  if (status.ok()) residents_.Erase({&name, 1}, Clock::now());
  locks_.Release(claim);
  return status;
}

absl::StatusOr<std::vector<ResidentInfo>> Engine::ListResidents(const std::string& prefix,
                                                                StillWanted still_wanted) {
  TM_RETURN_IF_ERROR(locks_.AwaitWriters(prefix, still_wanted));
  return residents_.List(prefix, Clock::now());
}

void Engine::Maintain() {
  admission_.Tick();
  for (const std::unique_ptr<Device>& device : devices_) device->DropAbandoned();
  locks_.WakeAbandoned();
  const int64_t calls = ++maintenance_calls_;
  if (calls % 10 != 0) return;
  residents_.Expire(Clock::now());
  shared_memory_.Sweep();
  if (calls % 30 == 0) pool_.Trim();
}

bool Engine::idle() const {
  const MutexLock lock(mutex_);
  return tasks_ == 0;
}

void Engine::WaitUntilIdle() {
  const MutexLock lock(mutex_);
  while (tasks_ > 0) idle_.Wait(mutex_);
}

Load Engine::ReadLoad() const {
  const BufferPool::Usage usage = pool_.usage();
  const int64_t lasting_bytes = residents_.host_bytes() + usage.charged_bytes;
  return {.waiting_requests = waiting_,
          .request_bytes = usage.used_bytes - lasting_bytes,
          .request_limit_bytes = pool_.limit_bytes() - lasting_bytes,
          .memory_refusals = usage.refusals};
}

void Engine::CalibrateDevices(const std::stop_token& stop) {
  const Clock::time_point start = Clock::now();
  for (const std::unique_ptr<Device>& device : devices_) {
    absl::StatusOr<Rates> rates = Calibrate(device->backend(), device->gpu(), pool_, stop);
    while (absl::IsResourceExhausted(rates.status()) && !stop.stop_requested()) {
      std::this_thread::sleep_for(std::chrono::seconds(1));  // requests hold the memory just now
      rates = Calibrate(device->backend(), device->gpu(), pool_, stop);
    }
    if (stop.stop_requested()) return;
    if (rates.ok()) {
      device->SetRates(*std::move(rates));
      continue;
    }
    spdlog::warn("{} could not be measured, so AUTO will not choose {}: {}", device->name(),
                 device->gpu() != nullptr ? "it" : "a GPU", std::string(rates.status().message()));
    if (device->gpu() == nullptr) break;
  }
  calibrated_ = true;
  spdlog::info("measured the devices for AUTO in {:.2f} s", SecondsSince(start));
}

}  // namespace tensormill
