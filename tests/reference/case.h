// A request, and how to judge the answer to it. Nothing here knows what runs the request.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/core/ops.h"
#include "tests/reference/expected.h"
#include "tests/reference/tensor.h"

namespace tensormill::reference {

struct Case {
  struct Output {
    std::string name;
    int replaces_input = -1;  // whose memory it may take over
  };

  std::string id;
  std::vector<Tensor> inputs;  // named by InputName
  std::vector<Step> steps;
  std::vector<Output> outputs;  // none means the last step's

  // The answer written out, which then judges the reference as well as the back end.
  std::vector<Tensor> literal;
  double literal_tolerance = 0;  // relative
  std::string literal_error;
  bool literal_only = false;  // too large for the reference

  std::string source;  // where this kind of fault was reported, in another library
};

// "in0", "in1" and so on.
std::string InputName(int64_t input);

// A case of one step.
Case MakeCase(std::string id, Op op, std::vector<Tensor> inputs);
// A case in which every op reads all the inputs, and all their outputs are asked for.
Case MakeCaseOfEach(std::string id, const std::vector<Op>& ops, std::vector<Tensor> inputs);

// The request, in lines for people.
std::string Describe(const Case& test);

// The outputs of a request, or why it failed.
using Answer = absl::StatusOr<std::vector<Tensor>>;

class Judge {
 public:
  // Runs the reference. Fails if it disagrees with the case's literal answer, or if a step reads a
  // value that the contract does not determine.
  static absl::StatusOr<Judge> For(const Case& test);

  absl::Status Check(const Answer& answer) const;

 private:
  Judge() = default;

  absl::Status error_;
  std::vector<std::vector<Expected>> rules_;  // the outputs must meet each list
};

}  // namespace tensormill::reference
