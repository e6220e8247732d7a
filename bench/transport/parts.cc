#include "bench/transport/parts.h"

#include <algorithm>
#include <random>
#include <utility>

#include "absl/strings/str_format.h"
#include "bench/transport/bare_transfer.h"
#include "bench/transport/echo.h"
#include "bench/transport/idle_server.h"
#include "bench/transport/race.h"
#include "client/cpp/client.h"
#include "kernels/core/status_macros.h"

namespace tensormill::bench {
namespace {

using client::Array;
using client::Client;
using client::Placement;
using client::Request;

const char* Verdict(bool met) { return met ? "met" : "**missed**"; }

std::string FormatBytes(int64_t bytes) {
  const auto size = static_cast<double>(bytes);
  if (size < 1e3) return absl::StrCat(bytes, " B");
  return size < 1e6 ? absl::StrFormat("%.3g kB", size / 1e3)
                    : absl::StrFormat("%.3g MB", size / 1e6);
}

void Randomize(Array& x) {
  std::minstd_rand random(1);
  for (float& value : x.values<float>()) value = static_cast<float>(random()) * 0x1p-31F;
}

// The peer is timed with two clients, and the ratio is to the faster. Each builds its request once.
absl::Status CompareWithIdle(const Setup& setup, const Dims& shape, bool on_stream, double target,
                             double seconds) {
  TM_ASSIGN_OR_RETURN(Array x, Array::Zeros(DType::kFloat32, shape));
  Randomize(x);
  Request request;
  request.Input(x).Step(IndexReduceOp{.axes = {1}}, {}, {"index"});
  const auto through_library = [&](const std::string& address, bool direct = false) -> Rival {
    const Client client(client::ClientOptions{.address = address,
                                              .use_shared_memory = false,
                                              .reuse_streams = on_stream,
                                              .use_direct = direct});
    return [client, &request] { return client.Run(request).status(); };
  };
  TM_ASSIGN_OR_RETURN(const std::vector<double> us,
                      Race({through_library(setup.address), through_library(setup.idle_address),
                            GeneratedArgMax(setup.idle_address, x, on_stream),
                            through_library(setup.address, true)},
                           absl::Seconds(seconds * setup.time_scale)));
  const double ratio = us[0] / std::min(us[1], us[2]);
  absl::PrintF("| %s, %s | %.1f | %.1f | %.1f | %.2f× | %.1f×, %s | %.1f |\n", ToString(x.type()),
               FormatBytes(x.type().bytes()), us[0], us[1], us[2], ratio, target,
               Verdict(ratio <= target), us[3]);
  return absl::OkStatus();
}

void PrintIdleHeading(const char* title) {
  absl::PrintF(
      "\n## %s\n\nMedian µs for an argmax on axis 1. The ratio is gRPC's to the faster idle "
      "column.\n\n"
      "| input | Tensormill by gRPC | idle server, same client | idle server, generated stub | "
      "ratio | "
      "target | direct |\n|---|--:|--:|--:|--:|---|--:|\n",
      title);
}

// Prints a section's heading. False if the server has no GPU.
bool StartGpuSection(const Setup& setup, const char* title) {
  absl::PrintF("\n## %s\n\n%s", title,
               setup.has_gpu ? "" : "Not measured: the server has no GPU.\n");
  return setup.has_gpu;
}

struct Workload {
  const char* name;
  Op op;
};

// One op, from a float32 matrix in shared memory to its first output in shared memory.
struct SharedJob {
  Request request;
  int64_t output_bytes = 0;

  // Fails unless both tensors pass by reference. Counts the calls that ran on a GPU, and all.
  Rival On(const Client& client, Placement placement, std::pair<int, int>& gpu_and_all) const {
    Request placed = request;
    placed.Place(placement);
    return [&client, &gpu_and_all, placed] {
      TM_ASSIGN_OR_RETURN(const client::Response response, client.Run(placed));
      gpu_and_all.first += response.execution.placement == Placement::kGpu ? 1 : 0;
      ++gpu_and_all.second;
      const bool shared = response.input_routes[0] == client::Route::kShared &&
                          response.output_routes[0] == client::Route::kShared;
      return shared ? absl::OkStatus() : absl::InternalError("shared memory was not used");
    };
  }
};

absl::StatusOr<Array> SharedMatrix(const Client& client, int64_t bytes) {
  const int64_t columns = std::min<int64_t>(bytes / 64, 1024);
  TM_ASSIGN_OR_RETURN(Array x, client.SharedArray(DType::kFloat32, {bytes / 4 / columns, columns}));
  Randomize(x);
  return x;
}

absl::StatusOr<SharedJob> MakeJob(const Client& client, const Array& x, const Op& op) {
  SharedJob job;
  job.request.Input(x).Step(op, {}, {"result"});
  TM_ASSIGN_OR_RETURN(const std::vector<TensorType> types, client.Plan(job.request));
  TM_ASSIGN_OR_RETURN(Array result, client.SharedArray(types[0].dtype, types[0].shape));
  job.request.Output("result", result);
  job.output_bytes = types[0].bytes();
  return job;
}

const Workload kArgMax = {"argmax of rows", IndexReduceOp{.axes = {1}}};
const Workload kTranspose = {"transpose", ReorderOp{.arrange = ReorderOp::Permute{{1, 0}}}};
const Workload kLogSumExp = {"log-sum-exp of rows",
                             ReduceOp{.kind = ReduceKind::kLogSumExp, .axes = {1}}};
const Workload kTopK = {"top 8 of rows", TopKOp{.k = 8}};

}  // namespace

absl::Status TinyPrepared(const Setup& setup) {
  constexpr double kTarget = 2;
  TM_ASSIGN_OR_RETURN(Array x, Array::Zeros(DType::kFloat32, {2, 8}));
  Randomize(x);
  Request request;
  request.Input(x).Step(IndexReduceOp{.axes = {1}}, {}, {"index"});
  const Client client(setup.address);
  TM_ASSIGN_OR_RETURN(const Rival echo, EchoFrom(setup.echo_path));
  TM_ASSIGN_OR_RETURN(const std::vector<double> us,
                      Race({echo, [&] { return client.Run(request).status(); },
                            [&] { return client.ArgMax(x, {1}).status(); }},
                           absl::Seconds(3 * setup.time_scale)));
  absl::PrintF(
      "\n## A tiny request, direct\n\nMedian µs for an argmax of %s. The echo is a bare round trip "
      "on a Unix socket.\n\n"
      "| call | Tensormill | echo | ratio | target |\n|---|--:|--:|--:|---|\n"
      "| a prepared request | %.1f | %.1f | %.2f× | %.1f×, %s |\n"
      "| a one-liner | %.1f | %.1f | %.2f× | |\n",
      ToString(x.type()), us[1], us[0], us[1] / us[0], kTarget, Verdict(us[1] / us[0] <= kTarget),
      us[2], us[0], us[2] / us[0]);
  return absl::OkStatus();
}

absl::Status TinyOnStream(const Setup& setup) {
  PrintIdleHeading("A tiny request on a gRPC stream");
  return CompareWithIdle(setup, {2, 8}, /*on_stream=*/true, 1.3, 3);
}

absl::Status LargeInline(const Setup& setup) {
  PrintIdleHeading("Inline tensors, in unary calls");
  TM_RETURN_IF_ERROR(CompareWithIdle(setup, {1, 84, 8400}, /*on_stream=*/false, 1.0, 3));
  return CompareWithIdle(setup, {9, 84, 8400}, /*on_stream=*/false, 1.0, 4);
}

absl::Status AutoPlacement(const Setup& setup) {
  constexpr double kTarget = 1.15;
  const Client client(setup.address);
  if (!StartGpuSection(setup, "AUTO against CPU and GPU")) return absl::OkStatus();
  absl::PrintF(
      "Median µs, float32, shared memory to shared memory. The ratio is AUTO's to the better.\n\n"
      "| op | input | CPU | GPU | AUTO | AUTO chose the GPU | ratio | target %.2f× |\n"
      "|---|--:|--:|--:|--:|--:|--:|---|\n",
      kTarget);
  double worst = 0;
  for (int64_t bytes = 1 << 10; bytes <= setup.max_bytes; bytes *= 4) {
    TM_ASSIGN_OR_RETURN(const Array x, SharedMatrix(client, bytes));
    for (const Workload* workload : {&kArgMax, &kTranspose, &kLogSumExp, &kTopK}) {
      TM_ASSIGN_OR_RETURN(const SharedJob job, MakeJob(client, x, workload->op));
      std::pair<int, int> forced;
      std::pair<int, int> chosen;
      TM_ASSIGN_OR_RETURN(
          const std::vector<double> us,
          Race({job.On(client, Placement::kCpu, forced), job.On(client, Placement::kGpu, forced),
                job.On(client, Placement::kAuto, chosen)},
               absl::Seconds(0.5 * setup.time_scale)));
      const double ratio = us[2] / std::min(us[0], us[1]);
      worst = std::max(worst, ratio);
      absl::PrintF("| %s | %s | %.1f | %.1f | %.1f | %d%% | %.2f× | %s |\n", workload->name,
                   FormatBytes(bytes), us[0], us[1], us[2], 100 * chosen.first / chosen.second,
                   ratio, Verdict(ratio <= kTarget));
    }
  }
  absl::PrintF("\nWorst ratio: %.2f×, %s.\n", worst, Verdict(worst <= kTarget));
  return absl::OkStatus();
}

absl::Status GpuRate(const Setup& setup) {
  constexpr double kTarget = 0.85;
  const Client client(setup.address);
  if (!StartGpuSection(setup, "Through the GPU")) return absl::OkStatus();
  absl::PrintF(
      "Median µs with placement GPU, float32, shared memory to shared memory. The bare transfer "
      "moves\nthe same bytes up and then down, from pinned memory, with no kernel, and spins.\n\n"
      "| op | in | out | bare | round trip | share of the bare rate | target %.0f%% |\n"
      "|---|--:|--:|--:|--:|--:|---|\n",
      100 * kTarget);
  // A GPU is slow to change from one process to another, so turns are long.
  const absl::Duration turn = absl::Milliseconds(80);
  for (const int64_t bytes : {20 << 20, 64 << 20, 256 << 20}) {
    if (bytes > setup.max_bytes) break;
    TM_ASSIGN_OR_RETURN(const Array x, SharedMatrix(client, bytes));
    for (const Workload* workload : {&kArgMax, &kTranspose}) {
      TM_ASSIGN_OR_RETURN(const SharedJob job, MakeJob(client, x, workload->op));
      TM_ASSIGN_OR_RETURN(const Rival bare, BareTransfer(bytes, job.output_bytes));
      std::pair<int, int> ran;
      TM_ASSIGN_OR_RETURN(const std::vector<double> us,
                          Race({bare, job.On(client, Placement::kGpu, ran)},
                               absl::Seconds(0.7 * setup.time_scale), turn));
      if (ran.first != ran.second) return absl::InternalError("placement GPU ran on the CPU");
      absl::PrintF("| %s | %s | %s | %.0f | %.0f | %.0f%% | %s |\n", workload->name,
                   FormatBytes(bytes), FormatBytes(job.output_bytes), us[0], us[1],
                   100 * us[0] / us[1], Verdict(us[0] / us[1] >= kTarget));
    }
  }
  return absl::OkStatus();
}

}  // namespace tensormill::bench
