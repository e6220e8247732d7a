// Writes steps as expressions: each method adds one, and gives the name of its result.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "server/engine/request.h"

namespace tensormill::frigate {

class StepWriter {
 public:
  using Name = std::string;

  // Every name that it makes starts with `prefix`.
  StepWriter(const char* prefix, BufferPool& pool) : prefix_(prefix), pool_(pool) {}

  std::vector<Name> Add(Op op, std::vector<Name> inputs, size_t outputs) {
    std::vector<Name> names(outputs);
    for (Name& name : names) name = NewName();
    steps_.push_back({.op = std::move(op), .inputs = std::move(inputs), .outputs = names});
    return names;
  }
  Name Add(Op op, std::vector<Name> inputs) { return Add(std::move(op), std::move(inputs), 1)[0]; }

  // These two add an input.
  Name Number(double value);
  Name Constant(Dims shape, const std::vector<float>& values);

  Name Map(MapKind kind, Name a, Name b);
  Name Reduce(ReduceKind kind, Name x, int64_t axis);
  Name Cast(Name x, DType dtype);
  Name Reshape(Name x, Dims shape);
  Name Permute(Name x, Dims axes);
  // Along the first axis.
  Name Slice(Name x, int64_t start, std::optional<int64_t> stop);
  // Of a matrix.
  Name Row(Name x, int64_t row);

  // Fails if there was no memory for a constant.
  const absl::Status& status() const { return status_; }
  const std::vector<Input>& constants() const { return constants_; }
  const std::vector<Step>& steps() const { return steps_; }

 private:
  Name NewName() { return prefix_ + std::to_string(names_++); }

  const char* prefix_;
  BufferPool& pool_;
  int names_ = 0;
  absl::Status status_;
  std::vector<Input> constants_;
  std::vector<Step> steps_;
};

}  // namespace tensormill::frigate
