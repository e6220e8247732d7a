// Turns a folder's files and networks into pipelines, beside those that were loaded before.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <functional>
#include <limits>
#include <utility>

#include "kernels/core/status_macros.h"
#include "server/memory/file.h"
#include "server/service/metrics.h"
#include "server/service/pipeline.h"
#include "server/service/pipeline_signature.h"
#include "server/service/utf8.h"
#include "spdlog/spdlog.h"

namespace tensormill::service {
namespace {

bool AnyNetwork(const Pipeline& pipeline, const std::function<bool(const ModelOp&)>& holds) {
  return std::ranges::any_of(pipeline.steps.list(), [&](const Step& step) {
    const auto* op = std::get_if<ModelOp>(&step.op);
    return op != nullptr && holds(*op);
  });
}

// Not by a stream, whose buffer throws if a read fails.
absl::StatusOr<std::string> ReadText(const std::filesystem::path& path) {
  const auto failure = [&] {
    const int cause = errno;
    return Invalid(path.string(), ": cannot be read: ", std::strerror(cause));
  };
  // Opening a pipe would otherwise wait for a writer.
  const File file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status {};
  if (!file.is_open() || fstat(file.descriptor(), &status) != 0) return failure();
  if (!S_ISREG(status.st_mode)) return Invalid(path.string(), ": is no regular file");
  if (status.st_size > std::numeric_limits<int>::max()) {
    return Invalid(path.string(), ": has ", status.st_size, " bytes, expected under 2 GiB");
  }
  std::string text;
  for (std::string piece(1 << 16, '\0');;) {
    const ssize_t count = read(file.descriptor(), piece.data(), piece.size());
    if (count < 0) return failure();
    if (count == 0) return text;
    text.append(piece, 0, count);
  }
}

// `old` is what was loaded from that name before, if anything was.
absl::StatusOr<Pipeline> LoadFile(const ModelFile& file, const Networks& networks,
                                  const Pipeline* old, BufferPool& pool) {
  TM_ASSIGN_OR_RETURN(std::string text, ReadText(file.path));
  const size_t text_hash = std::hash<std::string>()(text);
  const auto is_outdated = [&](const ModelOp& op) {
    const auto now = networks.find(op.name);
    return now == networks.end() || !now->second.ok() || *now->second != op.network;
  };
  if (old != nullptr && old->text_hash == text_hash && !AnyNetwork(*old, is_outdated)) return *old;
  absl::StatusOr<Pipeline> pipeline = ParsePipeline(std::move(text), networks, pool);
  if (!pipeline.ok()) return Invalid(file.path.string(), ":", pipeline.status().message());
  pipeline->text_hash = text_hash;
  return pipeline;
}

Pipeline LoadOrKeep(const ModelFile& file, const Networks& networks, const Pipelines& previous,
                    BufferPool& pool, ModelReport& report) {
  if (report.unloaded.contains(file.name)) return {.failure = IsUnloaded(file.name)};
  const auto is_unloaded = [&](const ModelOp& op) { return report.unloaded.contains(op.name); };
  const auto found = previous.find(file.name);
  const bool has_old = found != previous.end() && found->second.has_file &&
                       found->second.failure.ok() && !AnyNetwork(found->second, is_unloaded);
  absl::StatusOr<Pipeline> fresh =
      LoadFile(file, networks, has_old ? &found->second : nullptr, pool);
  if (fresh.ok() && (fresh->failure.ok() || !has_old)) return *std::move(fresh);
  const std::string message =
      AsUtf8(fresh.ok() ? absl::StrCat(file.path.string(), ": ", fresh->failure.message())
                        : std::string(fresh.status().message()));
  report.errors.push_back({file.name, message, has_old, /*is_pipeline=*/true});
  return has_old ? found->second : Pipeline{.failure = absl::FailedPreconditionError(message)};
}

Pipeline PipelineOf(const std::string& name, const Networks::mapped_type& network) {
  if (!network.ok()) return {.name = name, .failure = network.status()};
  Pipeline pipeline{.name = name, .network = *network};
  Step step{.op = ModelOp{.name = name, .network = *network}};
  for (const DeclaredTensor& input : (*network)->inputs()) {
    const InputRule rule{.type = input.type, .any_shape = input.type.rank() == 0};
    pipeline.inputs.push_back({.name = input.name, .rule = std::make_shared<InputRule>(rule)});
  }
  for (const DeclaredTensor& output : (*network)->outputs()) {
    pipeline.outputs.push_back({.name = output.name});
    // An output that has an input's name is that input, and one that is listed twice is one tensor.
    const bool is_named = std::ranges::count(pipeline.inputs, output.name, &Input::name) > 0 ||
                          std::ranges::count(step.outputs, output.name) > 0;
    step.outputs.push_back(is_named ? "" : output.name);
  }
  pipeline.steps = {std::move(step)};
  return pipeline;
}

}  // namespace

Pipelines LoadPipelines(std::span<const ModelFile> files, const Networks& networks,
                        const Pipelines& previous, BufferPool& pool, ModelReport& report) {
  Pipelines pipelines;
  for (const ModelFile& file : files) {
    if (!file.is_pipeline()) {
      // Beside networks, any other file may be their external data.
      if (networks.empty() || file.extension == ".txt") {
        spdlog::warn("{} is not served: a pipeline is a file whose name ends in .txtpb",
                     Quoted(file.path.filename().string()));
      }
      continue;
    }
    absl::Status named = CheckModelName(file.path);
    if (IsReservedLabel(file.name) || pipelines.contains(file.name)) {
      named = Invalid(file.path.string(),
                      ": that name is reserved or another file has it, expected a new one");
    }
    if (!named.ok()) {
      report.errors.push_back({file.name, std::string(named.message()),
                               /*old_version_serves=*/false, /*is_pipeline=*/true});
      continue;
    }
    const size_t earlier_errors = report.errors.size();
    Pipeline pipeline = LoadOrKeep(file, networks, previous, pool, report);
    // What served under that name is the network, and a broken file must not take its place.
    const auto old = previous.find(file.name);
    if (report.errors.size() > earlier_errors && old != previous.end() && old->second.network &&
        networks.contains(file.name)) {
      report.errors.back().old_version_serves = true;
      continue;
    }
    pipeline.name = file.name;
    pipeline.has_file = true;
    pipelines[file.name] = std::move(pipeline);
  }
  for (const auto& [name, network] : networks) {
    if (IsReservedLabel(name) || pipelines.contains(name)) {
      spdlog::info("the name {} is taken, so that network is served only as a step", name);
    } else {
      pipelines[name] = PipelineOf(name, network);
    }
  }
  for (auto& [name, pipeline] : pipelines) pipeline.signature = SignatureOf(pipeline);
  return pipelines;
}

}  // namespace tensormill::service
