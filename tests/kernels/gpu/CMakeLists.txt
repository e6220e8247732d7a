# The real module's kernels and stream pool over a runtime that needs no GPU. It is never installed.
tensormill_gpu_objects(tensormill_testgpu_runtime runtime/blocks.cc runtime/runtime.cc)
tensormill_gpu_module(testgpu tensormill_testgpu_runtime ${TENSORMILL_GPU_KERNELS})
set_target_properties(tensormill_testgpu PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
# The sanitizers cannot follow a fiber's stack.
target_compile_options(tensormill_testgpu PRIVATE -O1 -fno-strict-aliasing -fno-sanitize=address,thread)
target_compile_options(tensormill_testgpu_runtime PRIVATE -fno-sanitize=address,thread)
