# Every source in the folder of a listed op.
set(folders ${TENSORMILL_OPS} ${TENSORMILL_KERNELS})
list(TRANSFORM folders REPLACE ".+" "${PROJECT_SOURCE_DIR}/kernels/ops/\\0/*.cc")
file(GLOB planners CONFIGURE_DEPENDS ${folders})

tensormill_library(plan
  SOURCES
    axes.cc buffers.cc builder.cc cost.cc ops.cc probe.cc program.cc strided_copy.cc ${planners}
  PUBLIC tensormill::core absl::function_ref)
# As one batch, so that a new op cannot bring two others' private names together.
set_target_properties(tensormill_plan PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
# GCC takes the spare room of a probe's empty Dims for a value that was never set.
target_compile_options(tensormill_plan PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
