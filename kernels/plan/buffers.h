// The planner's last pass, which gives temporaries their memory.
#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "kernels/plan/builder.h"
#include "kernels/plan/program.h"

namespace tensormill::plan {

// Drops kernels and protective copies that nothing needs, fuses what it can, then packs the
// temporaries that are not outputs into the scratch buffer, where those that are never alive
// together share bytes. Each of the draft's outputs must have a temporary to itself. `outputs` may
// be empty.
absl::StatusOr<Program> AssignBuffers(Draft draft, std::span<const ProgramInput> inputs,
                                      std::span<const ProgramOutput> outputs);

}  // namespace tensormill::plan
