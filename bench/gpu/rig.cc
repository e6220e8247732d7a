#include "bench/gpu/rig.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace tensormill::bench {
namespace {

namespace vendor = gpu::vendor;
using vendor::Direction;

void Require(const vendor::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.text);
}

void Require(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <typename T>
T Require(absl::StatusOr<T> result) {
  Require(result.status());
  return *std::move(result);
}

Program Plan(const Op& op, const HostTensors& inputs) {
  std::vector<ProgramInput> types;
  for (const HostTensor& input : inputs) types.emplace_back().type = input.type;
  const Step step{.op = op};
  const ProgramOutput first_output;
  return Require(Compile(types, {&step, 1}, {&first_output, 1}));
}

}  // namespace

std::vector<Timing> Race(int rounds, const std::vector<std::function<double()>>& contestants) {
  std::vector<std::vector<double>> times(contestants.size());
  for (int round = -1; round < rounds; ++round) {
    for (size_t i = 0; i < contestants.size(); ++i) {
      const double seconds = contestants[i]();
      if (round >= 0) times[i].push_back(seconds);
    }
  }
  std::vector<Timing> timings;
  for (std::vector<double>& own : times) {
    std::ranges::sort(own);
    timings.push_back({own[rounds / 2], (own[rounds * 3 / 4] - own[rounds / 4]) / own[rounds / 2]});
  }
  return timings;
}

Rig::Rig(GpuDevice& device) : device_(device) {
  Require(vendor::UseDevice(0));
  Require(vendor::CreateStream(stream_));
  Require(vendor::CreateEvent(true, start_));
  Require(vendor::CreateEvent(true, end_));
}

Rig::Block Rig::Allocate(Memory memory, int64_t bytes) {
  if (memory == Memory::kDevice) {
    return {Require(device_.Allocate(bytes)), [this](void* data) { device_.Free(data); }};
  }
  constexpr int64_t kPage = 4096;
  bytes = (bytes / kPage + 1) * kPage;
  void* data = std::memset(std::aligned_alloc(kPage, bytes), 0, bytes);
  if (memory == Memory::kHost) return {data, std::free};
  Require(device_.Register(data, bytes, false));
  return {data, [this](void* registered) {
            device_.Unregister(registered);
            std::free(registered);
          }};
}

Rig::Block Rig::AllocatePinned(int64_t bytes) {
  void* data = nullptr;
  void* on_device = nullptr;
  Require(vendor::AllocatePinned(bytes, data, on_device));
  return {data, vendor::FreePinned};
}

void Rig::Copy(Direction direction, void* to, const void* from, int64_t bytes) {
  if (bytes == 0) return;
  const Block pinned = AllocatePinned(bytes);
  const bool up = direction == Direction::kToDevice;
  if (up) std::memcpy(pinned.get(), from, bytes);
  Require(
      vendor::Copy(stream_, direction, up ? to : pinned.get(), up ? pinned.get() : from, bytes));
  Finish();
  if (!up) std::memcpy(to, pinned.get(), bytes);
}

void Rig::Transfer(void* device, void* pinned, int64_t bytes, int64_t bytes_back) {
  Require(vendor::Copy(stream_, Direction::kToDevice, device, pinned, bytes));
  if (bytes_back > 0)
    Require(vendor::Copy(stream_, Direction::kToHost, pinned, device, bytes_back));
  Finish();
}

double Rig::TimeDeviceCopy(void* to, const void* from, int64_t bytes) {
  Require(vendor::Record(stream_, start_));
  Require(vendor::Copy(stream_, Direction::kWithinDevice, to, from, bytes));
  Finish();
  double seconds = 0;
  Require(vendor::SecondsBetween(start_, end_, seconds));
  return seconds;
}

void Rig::Finish() {
  Require(vendor::Record(stream_, end_));
  vendor::Status status{vendor::Status::kNotReady};
  while (status.code == vendor::Status::kNotReady) status = vendor::Query(end_);
  Require(status);
}

Trial::Trial(Rig& rig, const Op& op, const HostTensors& inputs, Memory memory)
    : rig_(rig), memory_(memory), program_(Plan(op, inputs)), names_(program_.kernels.size()) {
  for (int i = 0; i < std::ssize(program_.buffers); ++i) {
    Buffer& buffer = program_.buffers[i];
    if (buffer.use == BufferUse::kUnused || buffer.use == BufferUse::kScratch) continue;
    buffer.memory = memory;
    buffer.data = blocks_.emplace_back(rig.Allocate(memory, buffer.bytes)).get();
    if (buffer.use != BufferUse::kInput) continue;
    const void* source = program_.constants.data();
    if (i != program_.constants_buffer) source = inputs[i].bytes.data();
    if (memory == Memory::kDevice) {
      rig.Copy(Direction::kToDevice, buffer.data, source, buffer.bytes);
    } else {
      std::memcpy(buffer.data, source, buffer.bytes);
    }
  }
}

JobReport Trial::Run() {
  const JobReport report = rig_.device().Run(program_.MakeJob(names_.data()));
  if (report.outcome == Outcome::kDone) return report;
  throw std::runtime_error(absl::StrCat("a job failed: ", report.message));
}

void Trial::Check(const Workload::Answer& answer) {
  Run();
  const TensorType& type = program_.outputs[0].type;
  const void* data = program_.buffers[program_.outputs[0].buffer].data;
  HostTensor output{type, std::vector<char>(type.bytes())};
  if (memory_ == Memory::kDevice) {
    rig_.Copy(Direction::kToHost, output.bytes.data(), data, type.bytes());
  } else {
    std::memcpy(output.bytes.data(), data, type.bytes());
  }
  // An odd step falls on every lane and channel.
  constexpr int64_t kSamples = 10'000;
  for (int64_t i = type.count() - 1; i >= 0; i -= type.count() / kSamples / 6 * 6 + 1) {
    const double expected = answer(i);
    if (std::abs(output[i] - expected) <= std::abs(expected) * 1e-6) continue;
    throw std::runtime_error(
        absl::StrCat("element ", i, " is ", output[i], ", expected ", expected));
  }
}

int64_t Trial::bytes() const {
  int64_t total = 0;
  for (const Buffer& buffer : program_.buffers) {
    if (buffer.use == BufferUse::kInput || buffer.use == BufferUse::kOutput) total += buffer.bytes;
  }
  return total;
}

std::string Trial::kernel_names() const { return absl::StrJoin(names_, ", "); }

FloorRace::FloorRace(Rig& rig)
    : rig_(rig),
      flush_(rig, ReduceOp{}, {RandomTensor({DType::kFloat32, {int64_t{64} << 20}}, {2000})},
             Memory::kDevice) {}

std::vector<Timing> FloorRace::Run(Trial& trial, int rounds) {
  const int64_t half = trial.bytes() / 2;
  const Rig::Block from = rig_.Allocate(Memory::kDevice, half);
  const Rig::Block to = rig_.Allocate(Memory::kDevice, half);
  return Race(rounds, {[&] {
                         flush_.Run();
                         return trial.Run().compute_seconds;
                       },
                       [&] {
                         flush_.Run();
                         return rig_.TimeDeviceCopy(to.get(), from.get(), half);
                       }});
}

}  // namespace tensormill::bench
