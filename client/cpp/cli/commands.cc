#include "client/cpp/cli/commands.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <optional>
#include <utility>

#include "client/cpp/cli/bench.h"
#include "client/cpp/cli/files.h"
#include "client/cpp/cli/inputs.h"
#include "client/cpp/cli/network.h"
#include "client/cpp/cli/npy.h"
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

bool GoesToReply(const v1::Output& output) {
  return output.destination_case() == v1::Output::DESTINATION_NOT_SET;
}

// Gives each output argument to the first free output of the request that has its name, or any name
// if it has none, or else to a new one. Returns a path, or "" to print it, for each output that
// then comes in the reply.
std::vector<std::string> BindOutputs(const Invocation& invocation, v1::RunRequest& message) {
  std::vector<std::string> paths(message.outputs_size());
  for (const auto& [name, text] : invocation.outputs) {
    int i = 0;
    while (i < message.outputs_size() && !(GoesToReply(message.outputs(i)) && paths[i].empty() &&
                                           (name.empty() || name == message.outputs(i).name()))) {
      ++i;
    }
    if (i == message.outputs_size()) {
      message.add_outputs()->set_name(name);
      paths.emplace_back();
    }
    v1::Output& output = *message.mutable_outputs(i);
    if (const std::optional<std::string> resident = ResidentName(text)) {
      *output.mutable_resident() = invocation.resident;
      output.mutable_resident()->set_name(*resident);
      output.clear_encoding();
    } else {
      output.set_encoding(v1::Output::RAW);
      paths[i] = text;
    }
  }
  for (int i = message.outputs_size() - 1; i >= 0; --i) {
    if (!GoesToReply(message.outputs(i))) paths.erase(paths.begin() + i);
  }
  return paths;
}

// Everything that can be refused without reading a tensor.
absl::Status CheckFiles(const Invocation& invocation, const std::vector<std::string>& paths) {
  std::vector<std::string> inputs = {invocation.request_file};
  for (const Argument& input : invocation.inputs) {
    const auto same_name = [&](const Argument& other) { return other.name == input.name; };
    if (!input.name.empty() &&
        std::count_if(invocation.inputs.begin(), invocation.inputs.end(), same_name) > 1) {
      return Invalid("input ", Printable(input.name), " is given more than once");
    }
    inputs.push_back(input.text);
  }
  if (const auto count = std::count(inputs.begin(), inputs.end(), "-"); count > 1) {
    return Invalid("standard input can give one input, not ", count);
  }
  std::vector<std::string> outputs = paths;
  std::erase(outputs, "");
  return CheckOutputs(outputs, inputs);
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

// For each output, whether it is saved in a file, if the request may change a resident tensor.
std::vector<bool> SavedAfterAWrite(const v1::RunRequest& message,
                                   const std::vector<std::string>& paths) {
  if (message.pipeline().empty() &&
      std::ranges::none_of(message.outputs(), &v1::Output::has_resident)) {
    return {};
  }
  std::vector<bool> saved;
  auto path = paths.begin();
  for (const v1::Output& output : message.outputs()) {
    saved.push_back(GoesToReply(output) && !(path++)->empty());
  }
  return saved;
}

// Such a request cannot be run again, so a result that no file can hold is refused beforehand.
absl::Status CheckSavable(const Client& client, const client::Request& request,
                          const std::vector<bool>& saved) {
  if (std::ranges::count(saved, true) == 0) return absl::OkStatus();
  const absl::StatusOr<std::vector<TensorType>> types = client.Plan(request);
  // The run says so too, unless the plan failed only by guessing a size of a network's result.
  if (absl::IsInvalidArgument(types.status())) return absl::OkStatus();
  TM_RETURN_IF_ERROR(types.status());
  for (size_t i = 0; i < std::min(types->size(), saved.size()); ++i) {
    if (saved[i]) TM_RETURN_IF_ERROR(NpyHeader((*types)[i]).status());
  }
  return absl::OkStatus();
}

absl::Status Deliver(const client::Response& response, std::vector<std::string> paths) {
  paths.resize(response.outputs.size());
  const bool stdout_is_taken = std::find(paths.begin(), paths.end(), "-") != paths.end();
  std::vector<OutputFile> files;
  std::string printed;
  std::string notes;
  for (size_t i = 0; i < paths.size(); ++i) {
    const client::Array& array = response.outputs[i];
    if (!paths[i].empty()) {
      TM_ASSIGN_OR_RETURN(std::string header, NpyHeader(array.type()));
      const size_t bytes = array.type().bytes();
      files.push_back(
          {paths[i], std::move(header), {static_cast<const char*>(array.data()), bytes}});
      continue;
    }
    if (paths.size() > 1) {
      const std::string& name = response.names[i];
      absl::StrAppend(&printed, name.empty() ? absl::StrCat("output ", i) : Printable(name), ":\n");
    }
    absl::StrAppend(&printed, Format(array), "\n");
    if (array.type().count() > kMaxPrintedElements) {
      absl::StrAppend(&notes, "tensormill: ", ToString(array.type()),
                      " is shown in part; -o FILE saves all of it\n");
    }
  }
  TM_RETURN_IF_ERROR(WriteFiles(files));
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
  const std::vector<std::string> paths = BindOutputs(invocation, message);
  TM_RETURN_IF_ERROR(CheckFiles(invocation, paths));
  TM_RETURN_IF_ERROR(CheckResidentOptions(invocation));
  const std::vector<bool> saved = SavedAfterAWrite(message, paths);

  client::Request request(message);
  if (invocation.placement) request.Place(*invocation.placement, message.device());
  if (invocation.options.timeout != absl::InfiniteDuration()) {
    request.Timeout(invocation.options.timeout);
  }
  TM_ASSIGN_OR_RETURN(std::vector<client::Array> arrays,
                      BindInputs(client, invocation, message, request));
  const Client* shared = invocation.options.use_shared_memory ? &client : nullptr;

  const bool benches = invocation.action == Invocation::Action::kBench;
  if (benches && invocation.request_file.empty() && invocation.request.pipeline().empty()) {
    if (invocation.inputs.empty()) {
      TM_ASSIGN_OR_RETURN(arrays.emplace_back(), RandomLogits(shared));
      request.Input(arrays.back());
    }
    request.Step(IndexReduceOp{.axes = {0}, .index_dtype = DType::kInt32}).Output();
  }

  if (message.plan_only()) {
    TM_ASSIGN_OR_RETURN(const std::vector<TensorType> types, client.Plan(request));
    for (const TensorType& type : types) TM_RETURN_IF_ERROR(Print(ToString(type) + "\n"));
    return absl::OkStatus();
  }
  if (benches) {
    TM_ASSIGN_OR_RETURN(const std::string report,
                        Bench(client, request, invocation.callers, invocation.seconds));
    return Print(report);
  }
  TM_RETURN_IF_ERROR(CheckSavable(client, request, saved));
  TM_ASSIGN_OR_RETURN(const client::Response response, client.Run(request));
  if (invocation.verbose) {
    std::fputs((FormatExecution(response) + Format(response.residents)).c_str(), stderr);
  }
  return Deliver(response, paths);
}

template <typename T>
absl::Status PrintResult(const absl::StatusOr<T>& result) {
  return result.ok() ? Print(Format(*result)) : result.status();
}

}  // namespace

absl::Status Execute(const Invocation& invocation) {
  const Client client(invocation.options);
  const v1::ResidentDestination& resident = invocation.resident;
  switch (invocation.action) {
    case Invocation::Action::kInfo:
      return PrintResult(client.Info());
    case Invocation::Action::kHealth:
      TM_RETURN_IF_ERROR(client.Health());
      return Print("serving at " + client.address() + "\n");
    case Invocation::Action::kListResidents:
      return PrintResult(client.ListResidents(resident.name()));
    case Invocation::Action::kDeleteResident:
      if (!resident.has_if_version()) return client.DeleteResident(resident.name());
      return client.DeleteResident(resident.name(), resident.if_version());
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
