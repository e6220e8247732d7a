# The real module's kernels and stream pool over a runtime that needs no GPU. It is never installed.
tensormill_gpu_objects(tensormill_testgpu_runtime runtime/blocks.cc runtime/runtime.cc)
tensormill_gpu_module(testgpu tensormill_testgpu_runtime ${TENSORMILL_GPU_KERNELS})
set_target_properties(tensormill_testgpu PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
# The sanitizers cannot follow a fiber's stack.
target_compile_options(tensormill_testgpu PRIVATE -O1 -fno-strict-aliasing -fno-sanitize=all)
set_source_files_properties(runtime/blocks.cc PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)

add_library(tensormill_stale_module MODULE stale_module.cc)
add_library(tensormill_foreign_module MODULE stale_module.cc)
target_compile_definitions(tensormill_foreign_module PRIVATE TensormillGpuModule=SomethingElse)
foreach(module tensormill_stale_module tensormill_foreign_module)
  target_link_libraries(${module} PRIVATE tensormill_options)
  set_target_properties(${module} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
endforeach()

tensormill_test(gpu_test
  SOURCES amd_choice_test.cc module_test.cc parts_test.cc pieces_test.cc
    ${PROJECT_SOURCE_DIR}/kernels/gpu/health.cc ${PROJECT_SOURCE_DIR}/kernels/gpu/memory_pool.cc
    ${PROJECT_SOURCE_DIR}/kernels/gpu/pieces.cc ${PROJECT_SOURCE_DIR}/kernels/gpu/slice.cc
    ${PROJECT_SOURCE_DIR}/kernels/gpu/vendor/amd_choice.cc
    ${PROJECT_SOURCE_DIR}/kernels/gpu/vendor/amd_host.cc
  LIBRARIES tensormill::gpu_loader tensormill::conformance tensormill_testgpu_runtime)
target_compile_definitions(gpu_test PRIVATE
  TESTGPU_MODULE="$<TARGET_FILE:tensormill_testgpu>"
  STALE_MODULE="$<TARGET_FILE:tensormill_stale_module>"
  FOREIGN_MODULE="$<TARGET_FILE:tensormill_foreign_module>")
add_dependencies(gpu_test tensormill_testgpu tensormill_stale_module tensormill_foreign_module)

add_test(NAME hip_targets_test
  COMMAND ${CMAKE_COMMAND} -P ${CMAKE_CURRENT_SOURCE_DIR}/hip_targets_test.cmake)
