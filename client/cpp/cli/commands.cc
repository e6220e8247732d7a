#include "client/cpp/cli/commands.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <optional>
#include <utility>

#include "client/cpp/cli/bench.h"
#include "client/cpp/cli/files.h"
#include "client/cpp/cli/inputs.h"
#include "client/cpp/cli/json.h"
#include "client/cpp/cli/network.h"
#include "client/cpp/cli/parse.h"
#include "client/cpp/cli/print.h"
#include "kernels/core/status_macros.h"

namespace tensormill::cli {
namespace {

using client::Client;

absl::Status Print(const std::string& text) {
  if (std::fputs(text.c_str(), stdout) >= 0 && std::fflush(stdout) == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot write to standard output");
}

template <typename T>
absl::Status PrintResult(const Invocation& invocation, const absl::StatusOr<T>& result) {
  TM_RETURN_IF_ERROR(result.status());
  return Print(invocation.json ? ToJson(*result) : Format(*result));
}

bool GoesToReply(const v1::Output& output) {
  return output.destination_case() == v1::Output::DESTINATION_NOT_SET;
}

// Gives each output argument to the first free output of the request that has its name, or any name
// if it has none, or else to a new one. `files` are the targets of those that are not resident.
// Returns a target for each output that then comes in the reply.
std::vector<Target> BindOutputs(const Invocation& invocation, const std::vector<Target>& files,
                                v1::RunRequest& message) {
  std::vector<Target> targets(message.outputs_size());
  auto file = files.begin();
  for (const auto& [name, text] : invocation.outputs) {
    int i = 0;
    while (i < message.outputs_size() &&
           !(GoesToReply(message.outputs(i)) && targets[i].path.empty() &&
             (name.empty() || name == message.outputs(i).name()))) {
      ++i;
    }
    if (i == message.outputs_size()) {
      message.add_outputs()->set_name(name);
      targets.emplace_back();
    }
    v1::Output& output = *message.mutable_outputs(i);
    if (const std::optional<std::string> resident = ResidentName(text)) {
      *output.mutable_resident() = invocation.resident;
      output.mutable_resident()->set_name(*resident);
      output.clear_encoding();
    } else {
      output.set_encoding(v1::Output::RAW);
      targets[i] = *file++;
    }
  }
  for (int i = message.outputs_size() - 1; i >= 0; --i) {
    if (!GoesToReply(message.outputs(i))) targets.erase(targets.begin() + i);
  }
  return targets;
}

// Whether the only -o is a .safetensors file, with no name before it or after it.
bool OneFileTakesAll(const Invocation& invocation, const std::vector<Target>& files) {
  return invocation.outputs.size() == 1 && invocation.outputs[0].name.empty() && !files.empty() &&
         files[0].format == FileFormat::kSafetensors && files[0].tensor.empty();
}

// The targets of the outputs that are files. Refuses all that can be without reading a tensor.
absl::StatusOr<std::vector<Target>> CheckFiles(const Invocation& invocation) {
  std::vector<std::string> inputs = {invocation.request_file};
  for (const Argument& input : invocation.inputs) {
    const auto same_name = [&](const Argument& other) { return other.name == input.name; };
    if (!input.name.empty() &&
        std::count_if(invocation.inputs.begin(), invocation.inputs.end(), same_name) > 1) {
      return Invalid("input ", Printable(input.name), " is given more than once");
    }
    if (std::optional<std::string> path = InputPath(input.text)) inputs.push_back(*std::move(path));
  }
  if (const auto count = std::count(inputs.begin(), inputs.end(), "-"); count > 1) {
    return Invalid("standard input can give one input, not ", count);
  }
  std::vector<std::string> outputs;
  for (const Argument& output : invocation.outputs) {
    if (!ResidentName(output.text)) outputs.push_back(output.text);
  }
  if (invocation.output_format && outputs.empty()) {
    return Invalid("--output-format is given, but no -o FILE");
  }
  TM_ASSIGN_OR_RETURN(auto files, ParseTargets(outputs, invocation.output_format, inputs));
  if (invocation.json && std::ranges::any_of(files, &Target::IsStandardOutput)) {
    return Invalid("standard output can take --json or a file, not both");
  }
  return files;
}

// An option that did nothing would leave its user believing that a write was durable, or guarded.
absl::Status CheckResidentOptions(const Invocation& invocation) {
  const auto is_resident = [](const Argument& one) { return ResidentName(one.text).has_value(); };
  if (invocation.resident.ByteSizeLong() > 0 &&
      std::ranges::none_of(invocation.outputs, is_resident)) {
    return Invalid("options for writing a resident tensor are given, but no -o resident:NAME");
  }
  if (invocation.initial.has_resident() && std::ranges::none_of(invocation.inputs, is_resident)) {
    return Invalid("--initial-from is given, but no input is resident:NAME");
  }
  return absl::OkStatus();
}

// A request that changes a resident tensor cannot be run again, so a result that its file cannot
// hold is refused beforehand.
absl::Status CheckSavable(const Client& client, const client::Request& request,
                          const v1::RunRequest& message, const std::vector<Target>& targets) {
  const bool may_write = !message.pipeline().empty() ||
                         std::ranges::any_of(message.outputs(), &v1::Output::has_resident);
  const auto is_file = [](const Target& target) { return !target.path.empty(); };
  if (!may_write || std::ranges::none_of(targets, is_file)) return absl::OkStatus();
  const absl::StatusOr<std::vector<TensorType>> types = client.Plan(request);
  // The run says so too, unless the plan failed only by guessing a size of a network's result.
  if (absl::IsInvalidArgument(types.status())) return absl::OkStatus();
  TM_RETURN_IF_ERROR(types.status());
  auto target = targets.begin();
  for (int i = 0; i < message.outputs_size() && i < std::ssize(*types); ++i) {
    if (GoesToReply(message.outputs(i))) TM_RETURN_IF_ERROR(CheckHolds(*target++, (*types)[i]));
  }
  return absl::OkStatus();
}

// Prints the results that were not saved.
absl::Status PrintRest(const client::Response& response, const std::vector<Target>& targets) {
  const bool stdout_is_taken = std::ranges::count(targets, "-", &Target::path) > 0;
  std::string printed;
  std::string notes;
  for (size_t i = 0; i < targets.size(); ++i) {
    if (!targets[i].path.empty()) continue;
    const client::Array& array = response.outputs[i];
    if (targets.size() > 1) {
      const std::string& name = response.names[i];
      absl::StrAppend(&printed, name.empty() ? absl::StrCat("output ", i) : Printable(name), ":\n");
    }
    absl::StrAppend(&printed, Format(array), "\n");
    if (array.type().count() > kMaxPrintedElements) {
      absl::StrAppend(&notes, "tensormill: ", ToString(array.type()),
                      " is shown in part; -o FILE saves all of it\n");
    }
  }
  if (!stdout_is_taken) TM_RETURN_IF_ERROR(Print(printed));
  std::fputs((stdout_is_taken ? printed + notes : notes).c_str(), stderr);
  return absl::OkStatus();
}

absl::Status Run(const Client& client, const Invocation& invocation) {
  v1::RunRequest message;
  if (const std::string& path = invocation.request_file; !path.empty()) {
    TM_ASSIGN_OR_RETURN(message, Named(path, ReadRequest(path)));
  }
  message.MergeFrom(invocation.request);
  TM_ASSIGN_OR_RETURN(const std::vector<Target> files, CheckFiles(invocation));
  TM_RETURN_IF_ERROR(CheckResidentOptions(invocation));
  const bool one_takes_all = OneFileTakesAll(invocation, files);
  std::vector<Target> targets;
  if (!one_takes_all) targets = BindOutputs(invocation, files, message);

  TM_ASSIGN_OR_RETURN(BoundRequest bound, BindInputs(client, invocation, message));
  client::Request& request = bound.request;
  if (invocation.placement) request.Place(*invocation.placement, message.device());
  if (invocation.options.timeout != absl::InfiniteDuration()) {
    request.Timeout(invocation.options.timeout);
  }

  const bool benches = invocation.action == Invocation::Action::kBench;
  if (benches && invocation.request_file.empty() && invocation.request.pipeline().empty()) {
    if (invocation.inputs.empty()) {
      const Client* shared = invocation.options.use_shared_memory ? &client : nullptr;
      TM_ASSIGN_OR_RETURN(const client::Array logits, RandomLogits(shared));
      request.Input(logits);
    }
    request.Step(IndexReduceOp{.axes = {0}, .index_dtype = DType::kInt32}).Output();
  }

  if (message.plan_only()) return PrintResult(invocation, client.Plan(request));
  TM_RETURN_IF_ERROR(CheckSavable(client, request, message, targets));
  TM_ASSIGN_OR_RETURN(client::Response response, client.Run(request));
  if (invocation.verbose) {
    std::fputs((FormatExecution(response) + Format(response.residents)).c_str(), stderr);
  }
  if (benches) {
    response = {};  // The callers can use its shared memory.
    return PrintResult(invocation, Bench(client, request, invocation.callers, invocation.seconds));
  }

  if (one_takes_all && response.outputs.empty()) {
    return Invalid("the request ran, but has no result for ", Printable(files[0].path));
  }
  targets.resize(response.outputs.size(), one_takes_all ? files[0] : Target());
  const bool channels_first = !message.steps().empty() && GivesPlanes(*message.steps().rbegin());
  TM_RETURN_IF_ERROR(Save(response, channels_first, targets));
  return invocation.json ? Print(ToJson(response, targets)) : PrintRest(response, targets);
}

absl::Status DeleteResident(const Client& client, const Invocation& invocation) {
  const v1::ResidentDestination& resident = invocation.resident;
  std::optional<uint64_t> if_version;
  if (resident.has_if_version()) if_version = resident.if_version();
  TM_RETURN_IF_ERROR(client.DeleteResident(resident.name(), if_version));
  return invocation.json ? Print(DeletedJson(resident.name())) : absl::OkStatus();
}

absl::Status Reload(const Client& client, const Invocation& invocation) {
  const absl::StatusOr<client::ReloadReport> report = client.Reload(invocation.options.timeout);
  TM_RETURN_IF_ERROR(PrintResult(invocation, report));
  const size_t count = report->errors.size();
  if (count == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat(count, count == 1 ? " file" : " files", " in --models could not be loaded"));
}

}  // namespace

absl::Status Execute(const Invocation& invocation) {
  const Client client(invocation.options);
  switch (invocation.action) {
    case Invocation::Action::kInfo:
      return PrintResult(invocation, client.Info());
    case Invocation::Action::kReload:
      return Reload(client, invocation);
    case Invocation::Action::kHealth:
      TM_RETURN_IF_ERROR(client.Health());
      if (invocation.json) return Print(ServingJson(client.address()));
      return Print("serving at " + client.address() + "\n");
    case Invocation::Action::kListResidents:
      return PrintResult(invocation, client.ListResidents(invocation.resident.name()));
    case Invocation::Action::kDeleteResident:
      return DeleteResident(client, invocation);
    case Invocation::Action::kRun:
    case Invocation::Action::kBench:
      break;
  }
  const auto& steps = invocation.request.steps();
  if (steps.empty() || !steps[0].has_model()) return Run(client, invocation);
  TM_ASSIGN_OR_RETURN(const client::ServerInfo info, client.Info());
  TM_ASSIGN_OR_RETURN(const Invocation named, NameNetworkTensors(info, invocation));
  return Run(client, named);
}

}  // namespace tensormill::cli
