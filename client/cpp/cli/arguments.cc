// An option names the field of the protocol that it sets, and takes its type and choices from
// there. The server judges what the values mean, so its rules are not repeated here.
#include "client/cpp/cli/arguments.h"

#include <CLI/CLI.hpp>
#include <functional>
#include <iostream>
#include <string>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/cpp/cli/parse.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"
#include "tensormill/version.h"

namespace tensormill::cli {
namespace {

using google::protobuf::FieldDescriptor;
using Action = Invocation::Action;
using Handler = std::function<absl::Status(const std::string&)>;

constexpr int kUsageError = 2;
constexpr const char* kTensorHelp =
    "A TENSOR is a .npy file, - for one on standard input, resident:NAME, or a constant such as\n"
    "float32:0.5 or 'int32[4,4]:0'. A TARGET is a .npy file, - for standard output, or\n"
    "resident:NAME. A result with no target is printed. A LIST has commas: 0,2,-1.";

// Wraps help at a terminal's width, which CLI11 leaves to the terminal.
std::string Wrap(const std::string& text) {
  constexpr size_t kColumns = 66;
  std::string wrapped;
  size_t line_start = 0;
  for (const absl::string_view word : absl::StrSplit(text, ' ')) {
    if (!wrapped.empty()) {
      const bool fits = wrapped.size() - line_start + word.size() < kColumns;
      wrapped += fits ? ' ' : '\n';
      if (!fits) line_start = wrapped.size();
    }
    absl::StrAppend(&wrapped, word);
  }
  return wrapped;
}

// "NAME=TEXT" or "TEXT". What has a slash before its first = is a path.
Argument SplitName(const std::string& text) {
  const size_t end = text.find_first_of("=/");
  if (end == std::string::npos || text[end] != '=' || text.starts_with(kResidentPrefix)) {
    return {"", text};
  }
  return {text.substr(0, end), text.substr(end + 1)};
}

// Declares one command. CLI11 runs the handlers in the order of their declaration.
class Command {
 public:
  Command(CLI::App& parent, Invocation& invocation, const char* name, const char* help,
          Action action = Action::kRun)
      : app_(*parent.add_subcommand(name, help)), invocation_(invocation) {
    app_.preparse_callback([&invocation, action](size_t) { invocation.action = action; });
    Option("-a,--address", "ADDRESS",
           "HOST:PORT or unix:PATH. By default $TENSORMILL_ADDRESS, else the server's default "
           "socket if it exists, else 127.0.0.1:50051",
           [&invocation](const std::string& text) {
             invocation.options.address = text;
             return absl::OkStatus();
           })
        ->group(kServerGroup);
    Option("--timeout", "SECONDS", "Give up after this long", [&invocation](const auto& text) {
      double seconds = 0;
      if (!absl::SimpleAtod(text, &seconds) || !(seconds > 0)) {
        return Invalid("got ", Quoted(text), ", expected a number of seconds above 0");
      }
      invocation.options.timeout = absl::Seconds(seconds);
      return absl::OkStatus();
    })->group(kServerGroup);
    if (action == Action::kRun) AddRunOptions();
  }

  CLI::App& app() { return app_; }

  // An empty value is refused: it is more often an unset variable than a wish for the default.
  CLI::Option* Option(const std::string& name, const char* value_name, const std::string& help,
                      const Handler& handle) {
    const auto callback = [name, handle](const CLI::results_t& texts) {
      for (const std::string& text : texts) {
        const absl::Status status = text.empty() ? Invalid("is empty") : handle(text);
        if (status.ok()) continue;
        const std::string long_name = name.substr(name.find(',') + 1);
        throw CLI::ValidationError(long_name, absl::StrCat(status.message()));
      }
      return true;
    };
    CLI::Option* option = app_.add_option(name, callback, Wrap(help));
    if (option->get_positional()) return option->required()->type_name(value_name);
    if (*value_name == '\0') return option->expected(0)->default_str("")->disable_flag_override();
    return option->type_name(value_name);
  }

  // Sets the field at `path` in `message`.
  CLI::Option* Field(const std::string& name, google::protobuf::Message& message,
                     const std::string& path, std::string help) {
    const FieldDescriptor& field = FindField(*message.GetDescriptor(), path);
    const char* value_name = field.is_repeated() ? "LIST" : "N";
    if (field.type() == FieldDescriptor::TYPE_STRING) value_name = "NAME";
    if (field.type() == FieldDescriptor::TYPE_BOOL) value_name = "";
    if (const auto* type = field.enum_type()) {
      value_name = "NAME";
      absl::StrAppend(&help, ": ", EnumChoices(*type));
    }
    return Option(name, value_name, help,
                  [&message, path](const auto& text) { return SetField(message, path, text); });
  }

  // Makes this a command for one op, whose fields `Op` then sets.
  void SetOp(const std::string& op, v1::Step& step) {
    op_ = op;
    step_ = &step;
    app_.preparse_callback([&step, op](size_t) { SetField(step, op, "").IgnoreError(); });
  }
  CLI::Option* Op(const std::string& name, const std::string& path, const std::string& help) {
    return Field(name, *step_, op_ + "." + path, help);
  }

  // Adds an input, and if there is a `path` makes that field of the op present.
  CLI::Option* Input(const std::string& name, const std::string& help,
                     const std::string& path = "") {
    return Option(name, "TENSOR", help,
                  [&invocation = invocation_, step = step_, op = op_, path](const auto& text) {
                    invocation.inputs.push_back({"", text});
                    return path.empty() ? absl::OkStatus() : SetField(*step, op + "." + path, "");
                  });
  }

  CLI::Option* Output(const char* help = "Where the result goes") {
    return Option("-o,--output", "TARGET", help, [&invocation = invocation_](const auto& text) {
      invocation.outputs.push_back({"", text});
      return absl::OkStatus();
    });
  }

  // An option that may be repeated, each time with or without NAME=.
  void Arguments(const char* name, const char* value_name, const char* help,
                 std::vector<Argument>& arguments) {
    Option(name, value_name, help, [&arguments](const std::string& text) {
      arguments.push_back(SplitName(text));
      return arguments.back().text.empty() ? Invalid("has nothing after =") : absl::OkStatus();
    })->take_all();
  }

 private:
  static constexpr const char* kServerGroup = "Server options";

  void AddRunOptions() {
    Invocation& invocation = invocation_;
    const auto place = [&invocation](const std::string& text) {
      v1::RunRequest parsed;
      TM_RETURN_IF_ERROR(SetField(parsed, "placement", text));
      invocation.placement = static_cast<client::Placement>(parsed.placement());
      return absl::OkStatus();
    };
    const auto go_inline = [&invocation](const std::string&) {
      invocation.options.use_shared_memory = false;
      return absl::OkStatus();
    };
    for (CLI::Option* option : {
             Option("--placement", "NAME", "Where to run: auto (the default), cpu, gpu", place),
             Field("--device", invocation.request, "device", "A GPU's name, from `info`"),
             Field("--plan", invocation.request, "plan_only",
                   "Only check the request, and print each output's type"),
             Option("--inline", "", "Never use shared memory", go_inline),
             app_.add_flag("-v,--verbose", invocation.verbose, "Say where and how it ran"),
         }) {
      option->group(kServerGroup);
    }
    app_.footer(kTensorHelp);
  }

  CLI::App& app_;
  Invocation& invocation_;
  std::string op_;
  v1::Step* step_ = nullptr;
};

void AddReduce(Command& command) {
  command.Op("OP", "op", "How to combine elements");
  command.Input("X", "The input");
  command.Op("--axis,--axes", "axes", "The axes to reduce. By default all");
  command.Op("--keep-dims", "keep_dims", "Keep reduced axes, with size 1");
  command.Op("--noop-with-empty-axes", "noop_with_empty_axes", "With no --axes, reduce none");
  command.Op("--skip-nan", "skip_nan", "Leave NaN out instead of propagating it");
  command.Op("--dtype", "dtype", "The result's type, by default the input's");
  command.Output();
}

constexpr const char* kTwoOutputsHelp = "Where the indices go. A second one takes the values";

void AddIndexReduce(Command& command, v1::Step& step, v1::IndexReduce::Op usual) {
  command.app().preparse_callback(
      [&step, usual](size_t) { step.mutable_index_reduce()->set_op(usual); });
  command.Input("X", "The input");
  command.Op("--axis,--axes", "axes", "The axes to search. By default all");
  command.Op("--op", "op", "What to find instead");
  command.Op("--condition", "condition.op", "What a match is, by default not zero");
  command.Op("--value", "condition.value", "What the condition compares with");
  command.Op("--tolerance", "condition.tolerance", "For within and not-within");
  command.Op("--keep-dims", "keep_dims", "Keep reduced axes, with size 1");
  command.Op("--last-tie", "last_tie", "Of equal elements, take the last");
  command.Op("--skip-nan", "skip_nan", "Pass over NaN, which otherwise wins");
  command.Op("--index-dtype", "index_dtype", "An integer type, by default int64");
  command.Op("--index-form", "index_form", "How indices count, by default within-axes");
  command.Op("--coordinate-axis", "coordinate_axis", "The axis for --index-form coordinate");
  command.Output(kTwoOutputsHelp)->take_all();
}

void AddTopK(Command& command) {
  command.Input("X", "The input");
  command.Op("-k", "k", "How many")->required();
  command.Op("--axis", "axis", "By default the last");
  command.Op("--smallest", "smallest", "Take the smallest instead of the largest");
  command.Op("--last-tie", "last_tie", "Of equal elements, take the last first");
  command.Op("--index-dtype", "index_dtype", "An integer type, by default int64");
  command.Output(kTwoOutputsHelp)->take_all();
}

void AddScatter(Command& command) {
  command.Input("DATA", "The values before the updates");
  command.Input("INDICES", "Where the updates go");
  command.Input("UPDATES", "Of DATA's type. They broadcast, so a constant will do");
  command.Op("--mode", "mode", "As ONNX's ScatterND (the default) or ScatterElements");
  command.Op("--reduction", "reduction", "How updates combine, by default none");
  command.Op("--axis", "axis", "For --mode elements");
  command.Op("--unordered", "unordered", "Let floats combine in any order, for speed");
  command.Output();
}

void AddGather(Command& command) {
  command.Input("DATA", "What to pick from");
  command.Input("INDICES", "What to pick");
  command.Op("--mode", "mode", "As ONNX's Gather (the default), GatherND or GatherElements");
  command.Op("--axis", "axis", "For --mode axis and elements. By default 0");
  command.Op("--batch-dims", "batch_dims", "For --mode nd: how many leading axes both share");
  command.Output();
}

void AddMap(Command& command) {
  command.Op("OP", "op", "What to compute");
  command.Input("A", "The left operand");
  command.Input("B", "The right operand");
  command.Op("--dtype", "dtype", "The result's type, by default one that holds both inputs");
  command.Output();
}

void AddReorder(Command& command, v1::Step& step) {
  command.Input("X", "The input");
  command.Option("--slice", "SLICES", "Ranges of the leading axes, as in Python: ':,1:3,::-1'",
                 [&step](const auto& text) { return SetSlices(*step.mutable_reorder(), text); });
  command.Op("--flip", "flip", "Axes to reverse");
  command.Op("--permute", "permute.axes", "The input axis for each axis of the result");
  command
      .Option("--transpose", "", "Reverse the order of the axes",
              [&step](const auto&) { return SetField(step, "reorder.permute", ""); })
      ->excludes("--permute");
  auto* from = command.Op("--from", "layout.source", "The input's layout");
  auto* to = command.Op("--to", "layout.target", "The result's layout");
  from->needs(to);
  to->needs(from);
  command.Op("--channels", "layout.channels", "C, of a blocked input")->needs(from);
  command.Op("--depth-to-space", "depth_to_space.size", "Turn channels into NxN blocks of pixels");
  command.Op("--space-to-depth", "space_to_depth.size", "Turn NxN blocks of pixels into channels");
  command.Option("--block-order", "NAME", "For those two: dcr (the default) or crd",
                 [&step](const std::string& text) {
                   v1::Reorder& op = *step.mutable_reorder();
                   if (op.has_depth_to_space()) return SetField(op, "depth_to_space.order", text);
                   if (op.has_space_to_depth()) return SetField(op, "space_to_depth.order", text);
                   return Invalid("needs --depth-to-space or --space-to-depth");
                 });
  command.Op("--reshape", "reshape.shape", "The new shape. One size may be -1");
  command.Op("--scale", "affine.scale", "Multiply by one value, or one per channel");
  command.Op("--divisor", "affine.divisor", "Or divide");
  command.Op("--shift", "affine.shift", "Then add");
  command.Input("--quantize", "Quantize with this scale", "quantize");
  command.Input("--dequantize", "Dequantize with this scale", "dequantize");
  auto* zero_point = command.Input("--zero-point", "For those two");
  command.Op("--channel-axis", "channel_axis", "The axis of X that per-channel values run along");
  auto* old =
      command.Input("--accumulate", "Add this, times --factor, to the result", "accumulate");
  command.Op("--factor", "accumulate.factor", "By default 1")->needs(old);
  command.Op("--dtype", "dtype", "The result's type");
  command.Op("--round-nearest", "round_nearest", "Round floats to integers instead of truncating");
  command.Op("--saturate", "saturate", "Clamp integers instead of wrapping");
  command.Output();
  command.app().callback([&step, zero_point] {
    if (!zero_point->empty() && !step.reorder().has_quantize() &&
        !step.reorder().has_dequantize()) {
      throw CLI::RequiresError("--zero-point", "--quantize or --dequantize");
    }
  });
}

void AddOps(CLI::App& app, Invocation& invocation, v1::Step& step) {
  const auto add = [&](const char* name, const char* op, const char* help, const auto& declare) {
    Command command(app, invocation, name, help);
    command.SetOp(op, step);
    declare(command);
  };
  add("reduce", "reduce", "Sum, mean, min, max, norms and more, over any axes", AddReduce);
  add("argmax", "index_reduce", "The index of the largest element, or of a match",
      [&](Command& command) { AddIndexReduce(command, step, v1::IndexReduce::MAX); });
  add("argmin", "index_reduce", "The index of the smallest element",
      [&](Command& command) { AddIndexReduce(command, step, v1::IndexReduce::MIN); });
  add("topk", "top_k", "The k largest or smallest along an axis", AddTopK);
  add("scatter", "scatter", "Write or add updates at indices", AddScatter);
  add("gather", "gather", "Pick elements at indices", AddGather);
  add("reorder", "reorder", "Slice, permute, change layout, scale, quantize and cast, in one pass",
      [&](Command& command) { AddReorder(command, step); });
  add("map", "map", "Arithmetic and comparisons on two tensors, with broadcasting", AddMap);
}

void AddRun(CLI::App& app, Invocation& invocation) {
  Command command(app, invocation, "run", "Run a request from a JSON file, or a named pipeline");
  const auto set_file = [&invocation](const std::string& text) {
    invocation.request_file = text;
    return absl::OkStatus();
  };
  command.Option("REQUEST", "FILE", "A RunRequest in JSON, or - for standard input", set_file)
      ->required(false);
  command.Field("-p,--pipeline", invocation.request, "pipeline", "A pipeline's name, from `info`");
  command.Arguments("-i,--input", "[NAME=]TENSOR", "Add an input, or replace the one of this name",
                    invocation.inputs);
  command.Arguments("-o,--output", "[NAME=]TARGET", "Where this output goes, or else the next one",
                    invocation.outputs);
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

  Command write(group, invocation, "write", "Create or replace one");
  write.Option("NAME", "NAME", "Its name", add_to(invocation.outputs));
  write.Input("X", "Its new value");
  write.Field("--if-version", resident, "if_version", "Only at this version. 0: only if it is new");
  write.Field("--location", resident, "location", "Where a new one lives");
  write.Field("--ttl", resident, "ttl_seconds", "Delete it when unused for N seconds. 0: never");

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
  CLI::App app("Runs tensor ops on a Tensormill server, on .npy files.", "tensormill");
  app.set_version_flag("--version", absl::StrCat("tensormill ", kVersion));
  app.add_option("-a,--address", invocation.options.address, "The server. May follow the command")
      ->type_name("ADDRESS")
      ->check([](const std::string& text) { return text.empty() ? "is empty" : ""; });
  app.failure_message(UsageError);
  v1::Step step;
  AddOps(app, invocation, step);
  AddRun(app, invocation);
  AddResident(app, invocation);
  const Command info(app, invocation, "info", "Print the server's devices and limits",
                     Action::kInfo);
  const Command health(app, invocation, "health", "Exit with 0 if the server is serving",
                       Action::kHealth);
  app.require_subcommand(1);
  app.footer(
      "Examples:\n"
      "  tensormill reduce mean frame.npy --axes 0,1 --dtype float32\n"
      "  tensormill argmax scores.npy --axis 1 -o classes.npy\n"
      "  tensormill reorder batch.npy --from nhwc --to nchw --divisor 255 --dtype float32 -o "
      "x.npy\n"
      "Each command has its own --help.");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageError;
  }

  if (step.op_case() == v1::Step::OP_NOT_SET) return std::nullopt;
  if (step.has_top_k() || step.has_index_reduce()) {
    step.add_outputs("indices");
    if (step.has_top_k() || invocation.outputs.size() > 1) step.add_outputs("values");
  }
  *invocation.request.add_steps() = std::move(step);
  return std::nullopt;
}

}  // namespace tensormill::cli
