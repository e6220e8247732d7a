#include "client/cpp/cli/arguments.h"

#include <string>
#include <utility>
#include <vector>

#include "client/cpp/cli/declaration.h"
#include "tensormill/version.h"

namespace tensormill::cli {
namespace {

constexpr int kUsageError = 2;

void AddRequest(Command& command, Invocation& invocation) {
  const auto set_file = [&invocation](const std::string& text) {
    invocation.request_file = text;
    return absl::OkStatus();
  };
  command.Option("REQUEST", "FILE", "A RunRequest in JSON, or - for standard input", set_file)
      ->required(false);
  command.Field("-p,--pipeline", invocation.request, "pipeline",
                "A pipeline or network, from `info`");
  command.NamedInputs("-i,--input", "Add an input, or replace the one of this name");
}

void AddBench(CLI::App& app, Invocation& invocation) {
  Command command(app, invocation, "bench",
                  "Load the server with a request, by default an argmax of 22 MB", Action::kBench);
  AddRequest(command, invocation);
  command.app()
      .add_option("--callers", invocation.callers, "Each waits for its reply")
      ->check(CLI::Range(1, 1024))
      ->capture_default_str();
  command.app()
      .add_option("--seconds", invocation.seconds, "How long to measure")
      ->check(CLI::Range(0.01, 3600.0))
      ->capture_default_str();
  command.app().add_flag("--balance", invocation.options.balance,
                         "Call in turn every host that the address names");
}

void AddRun(CLI::App& app, Invocation& invocation) {
  Command command(app, invocation, "run",
                  "Run a request from a JSON file, or a pipeline or network by name");
  AddRequest(command, invocation);
  command.NamedOutputs();
  command.app().callback([&invocation] {
    if (invocation.request_file.empty() && invocation.request.pipeline().empty()) {
      throw CLI::RequiredError("REQUEST or --pipeline");
    }
  });
}

void AddResident(CLI::App& app, Invocation& invocation) {
  CLI::App& group =
      *app.add_subcommand("resident", "List, read, write and delete resident tensors");
  group.require_subcommand(1);
  v1::ResidentDestination& resident = invocation.resident;
  const auto add_to = [](std::vector<Argument>& arguments) {
    return [&arguments](const std::string& name) {
      arguments.push_back({"", std::string(kResidentPrefix) + name});
      return absl::OkStatus();
    };
  };

  Command list(group, invocation, "list", "Print each one's name, type, version and device",
               Action::kListResidents);
  list.Field("PREFIX", resident, "name", "Only names that start with this")->required(false);

  Command read(group, invocation, "read", "Print or save one");
  read.Option("NAME", "NAME", "Its name", add_to(invocation.inputs));
  read.Output();

  Command write(group, invocation, "write", "Create, replace or extend one");
  write.Option("NAME", "NAME", "Its name", add_to(invocation.outputs));
  write.Input("X", "Its new value");

  Command remove(group, invocation, "delete", "Delete one", Action::kDeleteResident);
  remove.Field("NAME", resident, "name", "Its name");
  remove.Field("--if-version", resident, "if_version", "Only at this version");
}

// CLI11 would say that a subcommand is required, also to someone who misspelt one.
std::string UsageError(const CLI::App* app, const CLI::Error& error) {
  std::string command = "tensormill";
  while (!app->get_subcommands().empty()) {
    app = app->get_subcommands().front();
    command += " " + app->get_name();
  }
  std::string cause = error.what();
  if (app->get_require_subcommand_min() > 0 && !app->remaining().empty()) {
    cause = "expected a command, got " + Quoted(app->remaining().front());
  }
  return absl::StrCat("tensormill: ", cause, "\nSee `", command, " --help`.\n");
}

}  // namespace

std::optional<int> ParseArguments(int argc, const char* const* argv, Invocation& invocation) {
  CLI::App app("Runs tensor ops on a Tensormill server, on tensor files and pictures.",
               "tensormill");
  app.set_version_flag("--version", absl::StrCat("tensormill ", kVersion));
  app.add_option("-a,--address", invocation.options.address, "The server. May follow the command")
      ->type_name("ADDRESS")
      ->check([](const std::string& text) { return text.empty() ? "is empty" : ""; });
  app.add_flag("--json", invocation.json, kJsonHelp);
  app.failure_message(UsageError);
  v1::Step step;
  AddOps(app, invocation, step);
  AddRun(app, invocation);
  AddBench(app, invocation);
  AddResident(app, invocation);
  const Command info(app, invocation, "info",
                     "Print the server's devices, limits, pipelines and networks", Action::kInfo);
  const Command reload(app, invocation, "reload",
                       "Have the server read its --models again, and print what changed",
                       Action::kReload);
  const Command health(app, invocation, "health", "Exit with 0 if the server is serving",
                       Action::kHealth);
  app.require_subcommand(1);
  app.footer(
      "Examples:\n"
      "  tensormill reduce mean frame.npy --axes 0,1 --dtype float32\n"
      "  tensormill argmax scores.npy --axis 1 -o classes.npy\n"
      "  tensormill reorder batch.npy --from nhwc --to nchw --divisor 255 --dtype float32 -o "
      "x.npy\n"
      "  tensormill image photo.jpg --height 224 --width 224 -o small.png\n"
      "  tensormill topk model.safetensors:bias -k 5 --json\n"
      "Each command has its own --help.");
  std::vector<std::string> last_first;
  for (int i = argc - 1; i > 0; --i) {
    std::string& word = last_first.emplace_back(argv[i]);
    const bool is_list = word.starts_with('[') && word.ends_with(']');
    if (is_list || word.starts_with("-:")) word.insert(0, 1, kWordGuard);
  }
  try {
    app.parse(std::move(last_first));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageError;
  }

  if (step.op_case() == v1::Step::OP_NOT_SET) return std::nullopt;
  if (step.has_top_k() || step.has_index_reduce()) {
    step.add_outputs("indices");
    if (step.has_top_k() || invocation.outputs.size() > 1) step.add_outputs("values");
  }
  if (step.has_nms()) {
    for (const char* name : {"indices", "count", "rows"}) step.add_outputs(name);
  }
  if (step.has_components()) {
    for (const char* name : {"boxes", "areas", "count"}) step.add_outputs(name);
  }
  if (step.image().window()) {
    for (const char* name : {"images", "windows"}) step.add_outputs(name);
  }
  *invocation.request.add_steps() = std::move(step);
  return std::nullopt;
}

}  // namespace tensormill::cli
