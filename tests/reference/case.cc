#include "tests/reference/case.h"

#include <cmath>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/core/status_macros.h"
#include "tests/reference/ops.h"

namespace tensormill::reference {
namespace {

using Values = std::vector<Expected>;

absl::StatusOr<Values> RunStep(const Step& step, const Values& operands) {
  std::vector<Tensor> inputs;
  bool exact = true;
  for (const Expected& operand : operands) {
    inputs.push_back(operand.value());
    if (operand.IsExact()) continue;
    if (!operand.IsDetermined()) return absl::FailedPreconditionError("reads an inexact value");
    exact = false;
  }
  TM_ASSIGN_OR_RETURN(Values results, Apply(step.op, inputs));
  for (Expected& result : results) {
    // A zero of either sign, or a bool of any byte, is passed on.
    if (!exact && result.IsDetermined()) result = Expected::ByValue(result.value());
  }
  return results;
}

absl::StatusOr<Values> RunSteps(const Case& test) {
  std::map<std::string, Expected> named;
  Values latest;
  for (const Tensor& input : test.inputs) {
    latest.push_back(Expected::Exactly(input.Dense()));
    named.emplace(InputName(std::ssize(named)), latest.back());
  }
  for (size_t i = 0; i < test.steps.size(); ++i) {
    const Step& step = test.steps[i];
    Values operands;
    for (const std::string& name : step.inputs) operands.push_back(named.at(name));
    if (operands.empty()) operands = i == 0 ? latest : Values{latest[0]};
    absl::StatusOr<Values> results = RunStep(step, operands);
    if (!results.ok()) return At(results.status(), "step ", i, " (", OpName(step.op), ")");
    latest = *std::move(results);
    for (size_t j = 0; j < step.outputs.size(); ++j) named.emplace(step.outputs[j], latest[j]);
  }

  Values outputs;
  size_t unnamed = 0;
  for (const Case::Output& output : test.outputs) {
    outputs.push_back(output.name.empty() ? latest[unnamed++] : named.at(output.name));
  }
  if (!outputs.empty()) return outputs;
  if (test.steps.empty() || test.steps.back().outputs.empty()) return latest;
  for (const std::string& name : test.steps.back().outputs) {
    if (!name.empty()) outputs.push_back(named.at(name));
  }
  return outputs;
}

Expected FromLiteral(const Tensor& literal, double tolerance) {
  if (tolerance == 0) return Expected::ByValue(literal);
  Expected expected = Expected::StartingFrom(literal);
  for (int64_t i = 0; i < literal.count(); ++i) {
    expected.Allow(i, literal.Get(i), std::abs(literal.Get(i)) * tolerance);
  }
  return expected;
}

Answer ValuesOf(const absl::StatusOr<Values>& results) {
  if (!results.ok()) return results.status();
  std::vector<Tensor> tensors;
  for (const Expected& result : *results) tensors.push_back(result.value());
  return tensors;
}

Results One(const absl::StatusOr<Expected>& result) {
  if (!result.ok()) return result.status();
  return Values{*result};
}

Results Both(const IndexAndValue& found) { return Values{found.index, found.value}; }

}  // namespace

Results Apply(const ReduceOp& op, const std::vector<Tensor>& inputs) {
  return One(Reduce(op, inputs[0]));
}
Results Apply(const IndexReduceOp& op, const std::vector<Tensor>& inputs) {
  return Both(IndexReduce(op, inputs[0]));
}
Results Apply(const TopKOp& op, const std::vector<Tensor>& inputs) {
  return Both(TopK(op, inputs[0]));
}
Results Apply(const ScatterOp& op, const std::vector<Tensor>& inputs) {
  return One(Scatter(op, inputs[0], inputs[1], inputs[2]));
}
Results Apply(const GatherOp& op, const std::vector<Tensor>& inputs) {
  return One(Gather(op, inputs[0], inputs[1]));
}
Results Apply(const ReorderOp& op, const std::vector<Tensor>& inputs) {
  return One(Reorder(op, inputs));
}
Results Apply(const MapOp& op, const std::vector<Tensor>& inputs) {
  return One(Map(op, inputs[0], inputs[1]));
}
Results Apply(const NmsOp& op, const std::vector<Tensor>& inputs) { return Nms(op, inputs); }

Results Apply(const Op& op, const std::vector<Tensor>& inputs) {
  return std::visit([&](const auto& held) { return Apply(held, inputs); }, op);
}

std::string InputName(int64_t input) { return absl::StrCat("in", input); }

Case MakeCase(std::string id, Op op, std::vector<Tensor> inputs) {
  return {.id = std::move(id), .inputs = std::move(inputs), .steps = {{.op = std::move(op)}}};
}

Case MakeCaseOfEach(std::string id, const std::vector<Op>& ops, std::vector<Tensor> inputs) {
  Case test = {.id = std::move(id), .inputs = std::move(inputs)};
  for (const Op& op : ops) {
    Step step = {.op = op, .outputs = {absl::StrCat("step", test.steps.size())}};
    if (std::holds_alternative<IndexReduceOp>(op) || std::holds_alternative<TopKOp>(op)) {
      step.outputs.push_back(step.outputs[0] + "_value");
    }
    for (size_t i = 0; i < test.inputs.size(); ++i) step.inputs.push_back(InputName(i));
    for (const std::string& name : step.outputs) test.outputs.push_back({name});
    test.steps.push_back(std::move(step));
  }
  return test;
}

absl::StatusOr<Judge> Judge::For(const Case& test) {
  Judge judge;
  const bool has_literal = !test.literal.empty() || !test.literal_error.empty();
  if (!test.literal_error.empty()) judge.error_ = absl::InvalidArgumentError(test.literal_error);
  if (!test.literal.empty()) judge.rules_.emplace_back();
  for (const Tensor& literal : test.literal) {
    judge.rules_[0].push_back(FromLiteral(literal, test.literal_tolerance));
  }
  if (test.literal_only) return judge;

  absl::StatusOr<Values> results = RunSteps(test);
  if (absl::IsFailedPrecondition(results.status())) return results.status();
  if (has_literal) {
    const absl::Status agreement = judge.Check(ValuesOf(results));
    if (!agreement.ok()) return At(agreement, "the reference disagrees with the literal answer");
  }
  judge.error_ = results.status();
  if (results.ok()) judge.rules_.push_back(*std::move(results));
  return judge;
}

absl::Status Judge::Check(const Answer& answer) const {
  if (answer.status() != error_) {
    return absl::InternalError(
        absl::StrCat("status is ", answer.status().ToString(), "; expected ", error_.ToString()));
  }
  for (const Values& rule : rules_) {
    if (answer->size() != rule.size()) {
      return absl::InternalError(absl::StrCat(answer->size(), " outputs, expected ", rule.size()));
    }
    for (size_t i = 0; i < rule.size(); ++i) {
      const absl::Status status = rule[i].Compare((*answer)[i]);
      if (!status.ok()) return At(status, "output ", i);
    }
  }
  return absl::OkStatus();
}

}  // namespace tensormill::reference
