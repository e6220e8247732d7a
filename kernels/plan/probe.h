// A typical job of each kernel, by which a device is measured and checked.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/plan/program.h"

namespace tensormill {

// Its inputs are filled with whole numbers below kRowLength. Those of a float type must be float32,
// and indices int32. No input or output may be larger than both the size asked for and Table().
struct Probe {
  static constexpr int64_t kRowLength = 256;

  static ProgramInput Matrix(int64_t bytes) {
    return {.type = {DType::kFloat32, {bytes / 4 / kRowLength, kRowLength}}};
  }
  static ProgramInput Table() { return {.type = {DType::kFloat32, {kRowLength, kRowLength}}}; }
  // Places in the table.
  static ProgramInput Points(int64_t bytes) { return {.type = {DType::kInt32, {bytes / 8, 2}}}; }

  std::vector<ProgramInput> inputs;
  Op op;
  double tolerance = 0;  // how far a GPU's results may lie from the CPU's
};

// A job that reads about `bytes` and ends with a kernel of `kind`. There is none for a kernel that
// only prepares for others, whose probes include it, nor for one that needs a file.
std::optional<Probe> MakeProbe(KernelKind kind, int64_t bytes);

}  // namespace tensormill
