// Gives the steps of an older pipeline file the meaning that they had in its version.
#pragma once

#include <span>
#include <vector>

#include "kernels/core/ops.h"
#include "kernels/plan/program.h"

namespace tensormill::service {

// Version 1 gave integer results in the input's type, and took any three axes of grey or YUV frames
// as a batch. This spells that out in the last of `steps`; the earlier ones have been through it.
// A step that cannot be planned is left as it is, for planning to explain.
void MigrateFromVersion1(std::span<const ProgramInput> inputs, std::vector<Step>& steps);

}  // namespace tensormill::service
