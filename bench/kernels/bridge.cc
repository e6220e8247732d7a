// Lets bench/python call a back end with no server between, and the peers that have only a C++ API,
// so that one clock times them all on the same arrays. bench/python/bridge.py is the other side.
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "bench/kernels/floors.h"
#include "bench/kernels/peers.h"
#include "kernels/core/status_macros.h"
#include "kernels/cpu/backend.h"
#include "kernels/cpu/context.h"
#include "kernels/gpu/loader.h"
#include "kernels/plan/program.h"
#include "server/service/convert.h"
#include "tensormill/v1/service.pb.h"

namespace tensormill::bench {
namespace {

struct alignas(64) CacheLine {
  char bytes[64];
};

struct Rig {
  std::unique_ptr<Backend> backend;
  GpuDevice* gpu = nullptr;
  std::unique_ptr<cpu::Pool> copiers;
  std::vector<CacheLine> scratch;  // shared by all calls, as the server's pool is
};

struct Request {
  std::vector<ProgramInput> inputs;
  std::vector<int64_t> lowest_bytes;  // of each input, from its element zero
  std::vector<Step> steps;
  std::vector<ProgramOutput> outputs;
};

struct Prepared {
  Call call;
  size_t input_count = 0;
  int64_t scratch_bytes = 0;
  std::vector<const char*> kernel_names;
  std::vector<std::string> output_types;
  Outcome outcome = Outcome::kDone;
};

std::string last_error;

absl::StatusOr<Request> Parse(std::string_view bytes) {
  v1::RunRequest message;
  if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    return Invalid("the request does not parse");
  }
  Request request;
  for (const v1::Tensor& tensor : message.inputs()) {
    ProgramInput& input = request.inputs.emplace_back();
    input.name = tensor.name();
    input.type = {service::FromProto(tensor.dtype()).value_or(DType::kUInt8),
                  {tensor.shape().begin(), tensor.shape().end()}};
    for (const int64_t stride : tensor.shared_memory().strides()) {
      input.strides.push_back(stride / ElementBytes(input.type.dtype));
    }
    TM_ASSIGN_OR_RETURN(const Extent extent, ViewExtent(input.type, input.strides));
    request.lowest_bytes.push_back(extent.begin);
  }
  for (int i = 0; i < message.steps_size(); ++i) {
    TM_ASSIGN_OR_RETURN(request.steps.emplace_back(), service::FromProto(message.steps(i), i));
  }
  for (const v1::Output& output : message.outputs()) request.outputs.push_back({output.name()});
  return request;
}

// All calls share one plan, as the server's requests do.
absl::Status PrepareTensormill(Rig& rig, const Request& request, Prepared& prepared) {
  TM_ASSIGN_OR_RETURN(const Program planned,
                      Compile(request.inputs, request.steps, request.outputs));
  const int64_t workspace_lines = cpu::CeilDiv(rig.backend->WorkspaceBytes(planned.kernels), 64);
  prepared.scratch_bytes = workspace_lines * 64 + planned.buffers[planned.scratch_buffer].bytes;
  rig.scratch.resize(std::max<size_t>(rig.scratch.size(), prepared.scratch_bytes / 64 + 1));
  prepared.kernel_names.resize(planned.kernels.size());
  for (const Program::Output& output : planned.outputs) {
    prepared.output_types.push_back(ToString(output.type));
  }
  prepared.call = [&rig, &prepared, request, workspace_lines, program = planned](
                      char* const* in, char* const* out) mutable {
    const auto bind = [&](int buffer, char* data) {
      program.buffers[buffer].data = data;
      program.buffers[buffer].memory = rig.gpu != nullptr ? Memory::kDevice : Memory::kHost;
    };
    for (int i = 0; i < std::ssize(request.inputs); ++i) bind(i, in[i] + request.lowest_bytes[i]);
    for (const Program::Output& output : program.outputs) bind(output.buffer, *out++);
    program.buffers[program.constants_buffer].data = program.constants.data();
    program.buffers[program.scratch_buffer].data = &rig.scratch[workspace_lines];
    Job job = program.MakeJob(prepared.kernel_names.data());
    job.workspace = rig.scratch.data();
    prepared.outcome = rig.backend->Run(job).outcome;
  };
  return absl::OkStatus();
}

absl::Status Prepare(Rig& rig, std::string_view who, std::string_view bytes, Prepared& prepared) {
  TM_ASSIGN_OR_RETURN(const Request request, Parse(bytes));
  prepared.input_count = request.inputs.size();
  if (who == "Tensormill") return PrepareTensormill(rig, request, prepared);
  const ProgramInput& x = request.inputs[0];
  if (request.steps.size() == 1 && IsDense(x.type.shape, x.strides)) {
    const auto make = who == "Eigen" ? EigenCall : OneDnnCall;
    prepared.call = make(request.steps[0].op, x.type, rig.copiers->threads());
  }
  return prepared.call ? absl::OkStatus() : absl::UnimplementedError("it lacks this op");
}

absl::Status Open(const std::string& module, const std::string& target, int threads, Rig& rig) {
  rig.copiers = std::make_unique<cpu::Pool>(threads);
  if (module.empty()) {
    if (!target.empty()) TM_RETURN_IF_ERROR(cpu::UseSimdTarget(target));
    rig.backend = cpu::MakeBackend({.threads = threads});
    return absl::OkStatus();
  }
  TM_ASSIGN_OR_RETURN(gpu::LoadedModule loaded, gpu::LoadModule(module, {}));
  rig.gpu = loaded.devices.front().get();
  rig.backend = std::move(loaded.devices.front());
  return absl::OkStatus();
}

template <typename T>
T* Release(std::unique_ptr<T>& made, const absl::Status& status) {
  last_error = std::string(status.message());
  return status.ok() ? made.release() : nullptr;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are C functions.
extern "C" {

// Why the last call gave null.
const char* bench_error() { return last_error.c_str(); }

// The first GPU of `module`, or with "" the CPU. It lives as long as the process.
void* bench_open(const char* module, const char* target, int threads) {
  auto rig = std::make_unique<Rig>();
  return Release(rig, Open(module, target, threads, *rig));
}

const char* bench_describe(void* rig) {
  return static_cast<Rig*>(rig)->backend->description().c_str();
}

// `who` is Tensormill, oneDNN or Eigen. `request` is a RunRequest.
void* bench_prepare(void* rig, const char* who, const char* request, size_t size) {
  auto prepared = std::make_unique<Prepared>();
  return Release(prepared, Prepare(*static_cast<Rig*>(rig), who, {request, size}, *prepared));
}

void bench_release(void* prepared) { delete static_cast<Prepared*>(prepared); }

// `addresses` are those of the inputs, then of the outputs. Gives 0 unless the job failed.
int bench_run(void* handle, char* const* addresses) {
  Prepared& prepared = *static_cast<Prepared*>(handle);
  prepared.call(addresses, addresses + prepared.input_count);
  return static_cast<int>(prepared.outcome);
}

int64_t bench_scratch_bytes(void* prepared) {
  return static_cast<Prepared*>(prepared)->scratch_bytes;
}

// The last kernel of the last run.
const char* bench_kernel(void* prepared) {
  return static_cast<Prepared*>(prepared)->kernel_names.back();
}

// Such as "float32[2, 3]".
const char* bench_output(void* prepared, int index) {
  return static_cast<Prepared*>(prepared)->output_types[index].c_str();
}

void bench_copy(void* rig, char* to, const char* from, int64_t bytes) {
  Copy(*static_cast<Rig*>(rig)->copiers, to, from, bytes);
}

uint64_t bench_read(void* rig, const uint64_t* words, int64_t count) {
  return Read(*static_cast<Rig*>(rig)->copiers, words, count);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace tensormill::bench
