tensormill_test(core_test SOURCES core_test.cc nvidia_targets_test.cc
  LIBRARIES tensormill::reference)
file(GLOB plan_tests CONFIGURE_DEPENDS plan*_test.cc bounds/*.cc)
tensormill_test(plan_test SOURCES cost_test.cc ${plan_tests}
  LIBRARIES tensormill::plan tensormill::reference)

tensormill_library(conformance SOURCES chains.cc guarded_buffer.cc runner.cc suite.cc trial.cc
  PUBLIC tensormill::plan tensormill::reference Threads::Threads)
# Their time is spent in memcpy, the reference and the back end.
target_compile_options(tensormill_conformance PRIVATE -O1)

tensormill_test(conformance_test SOURCES conformance_test.cc
  LIBRARIES tensormill::conformance tensormill::cpu)

# This one links neither oneDNN nor gRPC, so that it can be copied to any host with a GPU.
tensormill_test(gpu_conformance_test SOURCES gpu_conformance_test.cc
  LIBRARIES tensormill::conformance tensormill::gpu_loader)
add_dependencies(gpu_conformance_test tensormill_testgpu)
set_tests_properties(gpu_conformance_test PROPERTIES ENVIRONMENT TENSORMILL_TESTGPU_WAVE=32)
# The width only matters inside the kernels, which no sanitizer sees.
if(NOT TENSORMILL_SANITIZE)
  add_test(NAME gpu_conformance_test_wave64 COMMAND gpu_conformance_test --gtest_brief=1)
  set_tests_properties(gpu_conformance_test_wave64 PROPERTIES
    ENVIRONMENT TENSORMILL_TESTGPU_WAVE=64 TIMEOUT 900)
endif()

add_subdirectory(cpu)
add_subdirectory(gpu)
