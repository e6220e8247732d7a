// What a command line asks for, and doing it.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "client/cpp/cli/targets.h"
#include "client/cpp/client.h"
#include "tensormill/v1/service.pb.h"

namespace tensormill::cli {

// Marks an input or an output as a resident tensor instead of a file.
inline constexpr std::string_view kResidentPrefix = "resident:";

// An input or an output.
struct Argument {
  std::string name;  // in the request; may be empty
  std::string text;
};

struct Invocation {
  enum class Action : uint8_t {
    kRun,
    kBench,
    kInfo,
    kReload,
    kHealth,
    kListResidents,
    kDeleteResident
  };

  Action action = Action::kRun;
  client::ClientOptions options;
  bool verbose = false;
  bool json = false;

  // The file's request, if there is a file, with the fields of `request` laid over it.
  std::string request_file;
  v1::RunRequest request;
  std::optional<client::Placement> placement;
  std::vector<Argument> inputs;
  std::vector<Argument> outputs;
  std::optional<FileFormat> output_format;
  // How resident inputs that do not exist start. Its `initial_from` is an input's name or text.
  v1::Tensor initial;

  // For `bench`.
  int callers = 1;
  double seconds = 3;

  // The name, or prefix, and options of the `resident` commands. Outputs use the options too.
  v1::ResidentDestination resident;
};

absl::Status Execute(const Invocation& invocation);

}  // namespace tensormill::cli
