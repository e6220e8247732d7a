// How a command and its options are declared.
//
// An option names the field of the protocol that it sets, and takes its type and choices from
// there. The server judges what the values mean, so its rules are not repeated here.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "access/credentials.h"
#include "client/cpp/cli/commands.h"
#include "client/cpp/cli/parse.h"
#include "client/cpp/internal/wire.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"

namespace tensormill::cli {

using Action = Invocation::Action;

inline constexpr const char* kTensorHelp =
    "A TENSOR is a .npy, JPEG or PNG file, a .npz or .safetensors file with :NAME after it to\n"
    "pick one of several tensors, - for a file on standard input, resident:NAME, a number, a\n"
    "LIST, or a constant such as float32:0.5 or 'int32[4,4]:0'. A LIST has commas: 0,2,-1.\n";
inline constexpr const char* kTargetHelp =
    "A TARGET is a .npy, .png or .safetensors[:NAME] file, - for standard output, or\n"
    "resident:NAME. A result with no target is printed.\n";
inline constexpr const char* kJsonHelp = "Print one JSON object, for programs";

// Wraps help at a terminal's width, which CLI11 leaves to the terminal.
inline std::string Wrap(const std::string& text) {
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
inline Argument SplitName(const std::string& text) {
  const size_t end = text.find_first_of("=/");
  if (end == std::string::npos || text[end] != '=' || text.starts_with(kResidentPrefix)) {
    return {"", text};
  }
  return {text.substr(0, end), text.substr(end + 1)};
}

// CLI11 splits "[1,2]" into two arguments where it takes any number of them, and takes "-:NAME" for
// an option. So such a word is given to it after this, which no word of a command line can have.
inline constexpr char kWordGuard = '\0';

// Declares one command. CLI11 runs the handlers in the order of their declaration.
class Command {
 public:
  using FieldDescriptor = google::protobuf::FieldDescriptor;
  using Handler = std::function<absl::Status(const std::string&)>;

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
    AddAccessOptions();
    app_.add_flag("--json", invocation.json, kJsonHelp);
    if (action == Action::kRun || action == Action::kBench) {
      AddRunOptions();
      AddResidentInputOptions();
    }
    if (action == Action::kRun) AddResidentOutputOptions();
  }

  CLI::App& app() { return app_; }

  // An empty value is refused: it is more often an unset variable than a wish for the default.
  CLI::Option* Option(const std::string& name, const char* value_name, const std::string& help,
                      const Handler& handle) {
    const auto callback = [name, handle](const CLI::results_t& texts) {
      for (std::string text : texts) {
        if (text.starts_with(kWordGuard)) text.erase(0, 1);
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

  // Sets the field at `path` in `message`. Of an enum that the op takes only in part, `choices` are
  // the values to offer.
  CLI::Option* Field(const std::string& name, google::protobuf::Message& message,
                     const std::string& path, std::string help, std::string choices = "") {
    const FieldDescriptor& field = FindField(*message.GetDescriptor(), path);
    const char* value_name = field.is_repeated() ? "LIST" : "N";
    if (field.type() == FieldDescriptor::TYPE_STRING) value_name = "NAME";
    if (field.type() == FieldDescriptor::TYPE_BOOL) value_name = "";
    if (const auto* type = field.enum_type()) {
      value_name = "NAME";
      absl::StrAppend(&help, ": ", choices.empty() ? EnumChoices(*type) : choices);
    }
    return Option(name, value_name, help,
                  [&message, path, choices = std::move(choices)](const std::string& text) {
                    absl::Status status = SetField(message, path, text);
                    if (status.ok() || choices.empty()) return status;
                    return Invalid("got ", Quoted(text), ", expected one of ", choices);
                  });
  }

  // Makes this a command for one op, whose fields `Op` then sets.
  void SetOp(const std::string& op, v1::Step& step) {
    op_ = op;
    step_ = &step;
    app_.preparse_callback([&step, op](size_t) { SetField(step, op, "").IgnoreError(); });
  }
  CLI::Option* Op(const std::string& name, const std::string& path, const std::string& help,
                  const std::string& choices = "") {
    return Field(name, *step_, op_ + "." + path, help, choices);
  }
  // Sets several of its fields to one number.
  CLI::Option* Ops(const std::string& name, const std::vector<std::string>& paths,
                   const std::string& help) {
    return Option(name, "N", help, [step = step_, op = op_, paths](const std::string& text) {
      absl::Status status;
      for (const std::string& path : paths)
        status.Update(SetField(*step, absl::StrCat(op, ".", path), text));
      return status;
    });
  }

  // Adds an input, and if there is a `path` makes that field of the op present.
  CLI::Option* Input(const std::string& name, const std::string& help,
                     const std::string& path = "") {
    TakeTensors(takes_tensors_);
    return Option(name, "TENSOR", help,
                  [&invocation = invocation_, step = step_, op = op_, path](const auto& text) {
                    invocation.inputs.push_back({"", text});
                    return path.empty() ? absl::OkStatus() : SetField(*step, op + "." + path, "");
                  });
  }

  // An argument that gives any number of inputs, each with or without NAME=.
  CLI::Option* NamedInputs(const char* name, const char* help) {
    TakeTensors(/*several=*/true);
    return Arguments(name, "[NAME=]TENSOR", help, invocation_.inputs);
  }

  // Adds to the help what concerns inputs. A resident one can start as a copy of another only where
  // there are `several`.
  void TakeTensors(bool several) {
    if (!std::exchange(takes_tensors_, true)) AddFooter(kTensorHelp);
    if (!several) return;
    for (CLI::Option* option : initial_options_) option->group(kResidentGroup);
  }

  CLI::Option* Output(const char* help = "Where the result goes") {
    return WithFormat(
        Option("-o,--output", "TARGET", help, [&invocation = invocation_](const auto& text) {
          invocation.outputs.push_back({"", text});
          return absl::OkStatus();
        }));
  }

  void NamedOutputs() {
    WithFormat(Arguments("-o,--output", "[NAME=]TARGET",
                         "Where this output goes, or else the next one", invocation_.outputs));
  }

 private:
  static constexpr const char* kServerGroup = "Server options";
  static constexpr const char* kResidentGroup = "Resident tensors";

  // An option that may be repeated, each time with or without NAME=.
  CLI::Option* Arguments(const char* name, const char* value_name, const char* help,
                         std::vector<Argument>& arguments) {
    return Option(name, value_name, help,
                  [&arguments](const std::string& text) {
                    arguments.push_back(SplitName(text));
                    return arguments.back().text.empty() ? Invalid("has nothing after =")
                                                         : absl::OkStatus();
                  })
        ->take_all();
  }

  CLI::Option* WithFormat(CLI::Option* output) {
    Option("--output-format", "NAME",
           "For - and other targets whose names tell none, by default npy: npy, png, safetensors",
           [&invocation = invocation_](const std::string& text) {
             invocation.output_format = ParseFileFormat(absl::AsciiStrToLower(text));
             if (invocation.output_format) return absl::OkStatus();
             return Invalid("got ", Quoted(text), ", expected one of npy, png, safetensors");
           });
    AddFooter(kTargetHelp);
    return output;
  }

  void AddFooter(const char* lines) {
    footer_ += lines;
    app_.footer(footer_.substr(0, footer_.size() - 1));
  }

  void AddAccessOptions() {
    client::ClientOptions& options = invocation_.options;
    const auto tls = [&options](std::string client::Tls::*file) {
      return [&options, file](const std::string& path) {
        client::Tls& files = options.tls ? *options.tls : options.tls.emplace();
        if (file != nullptr) files.*file = path;
        return absl::OkStatus();
      };
    };
    const auto token = [&options](const std::string& path) {
      TM_ASSIGN_OR_RETURN(options.token, access::ReadToken(path));
      return absl::OkStatus();
    };
    for (CLI::Option* option : {
             Option("--token-file", "FILE", "Holds the server's token", token),
             Option("--tls", "", "Use TLS, trusting the system's authorities", tls(nullptr)),
             Option("--tls-ca", "FILE", "Use TLS, trusting this one", tls(&client::Tls::ca)),
             Option("--tls-cert", "FILE", "This caller's certificate", tls(&client::Tls::cert)),
             Option("--tls-key", "FILE", "Its key", tls(&client::Tls::key)),
         }) {
      option->group(kServerGroup);
    }
  }

  void AddRunOptions() {
    Invocation& invocation = invocation_;
    const auto place = [&invocation](const std::string& text) {
      v1::RunRequest parsed;
      TM_RETURN_IF_ERROR(SetField(parsed, "placement", text));
      invocation.placement = client::internal::FromWire(parsed.placement());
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
  }

  void AddResidentInputOptions() {
    v1::Tensor& initial = invocation_.initial;
    Field("--state-key", invocation_.request, "state_key",
          "Use this key's own copy of each resident tensor, NAME@KEY")
        ->group(kResidentGroup);
    CLI::Option* from = Field("--initial-from", initial, "resident.initial_from",
                              "A resident input that does not exist is a copy of this input");
    CLI::Option* dtype =
        Field("--initial-dtype", initial, "dtype", "Cast to this type")->needs(from);
    CLI::Option* value =
        Field("--initial", initial, "resident.initial", "With this value in every element")
            ->needs(dtype);
    // Every command accepts them, but no help lists them until TakeTensors says so.
    initial_options_ = {from, dtype, value};
    for (CLI::Option* option : initial_options_) option->group("");
  }

  void AddResidentOutputOptions() {
    v1::ResidentDestination& resident = invocation_.resident;
    const auto save = [&resident](const std::string&) {
      resident.set_transient(false);
      return absl::OkStatus();
    };
    CLI::Option* transient = Field("--transient", resident, "transient", "Never save it");
    for (CLI::Option* option : {
             Field("--if-version", resident, "if_version",
                   "Write a resident output only at this version. 0: only if it is new"),
             Field("--append", resident, "append", "Add to the end of its first axis"),
             Field("--durable", resident, "durable", "Wait until it is on disk"),
             transient,
             Option("--no-transient", "", "Save it, though it was transient", save)
                 ->excludes(transient),
             Field("--location", resident, "location", "Where a new one lives"),
             Field("--ttl", resident, "ttl_seconds",
                   "Delete it when unused for N seconds. 0: never"),
         }) {
      option->group(kResidentGroup);
    }
  }

  CLI::App& app_;
  Invocation& invocation_;
  std::string op_;
  v1::Step* step_ = nullptr;
  bool takes_tensors_ = false;
  std::vector<CLI::Option*> initial_options_;
  std::string footer_;
};

// Declares a command for each op. The one that is chosen fills in `step`.
void AddOps(CLI::App& app, Invocation& invocation, v1::Step& step);

}  // namespace tensormill::cli
