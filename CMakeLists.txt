cmake_minimum_required(VERSION 3.25)
# The version is written once, where a Python sdist has it too.
set(version_file ${CMAKE_CURRENT_SOURCE_DIR}/client/python/src/tensormill/__init__.py)
file(STRINGS ${version_file} version REGEX "^__version__")
string(REGEX MATCH "[0-9.]+" version "${version}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${version_file})
project(Tensormill VERSION ${version} LANGUAGES C CXX)

option(TENSORMILL_TESTS "Build the tests" ON)
option(TENSORMILL_BENCH "Build the benchmarks" ON)
option(TENSORMILL_WERROR "Treat warnings as errors" OFF)
option(TENSORMILL_NATIVE "Build the SIMD kernels for this CPU alone, which is much quicker" OFF)
# Most of a file's time goes into parsing gRPC's, Abseil's and the standard library's headers.
option(CMAKE_UNITY_BUILD "Compile a target's files several at a time" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 10)
set(TENSORMILL_SANITIZE "" CACHE STRING "thread, or with Clang address, which adds UBSan and fuzzers")
set(TENSORMILL_NETWORK_RUNTIME cpu CACHE STRING
  "The flavour of ONNX Runtime to set up beside cpu: vulkan, migraphx, cuda or openvino")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/tensormill)

find_package(Threads REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(Protobuf MODULE REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)

include(cmake/sanitizers.cmake)
include(cmake/targets.cmake)
include(cmake/onnxruntime.cmake)
configure_file(cmake/version.h.in generated/tensormill/version.h)

add_subdirectory(proto)
include(kernels/ops/list.cmake)
add_subdirectory(kernels/core)
add_subdirectory(kernels/plan)
add_subdirectory(kernels/cpu)
add_subdirectory(kernels/gpu)
add_subdirectory(access)
add_subdirectory(server)
add_subdirectory(client/cpp)

# What users run, without the tests and benchmarks.
add_custom_target(product DEPENDS tensormill-server tensormill_cli onnxruntime
  $<TARGET_NAME_IF_EXISTS:tensormill-worker>
  $<TARGET_NAME_IF_EXISTS:tensormill_hip> $<TARGET_NAME_IF_EXISTS:tensormill_cuda>)
include(cmake/install.cmake)

if(TENSORMILL_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(TENSORMILL_BENCH)
  add_subdirectory(bench)
endif()
