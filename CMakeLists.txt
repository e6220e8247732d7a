cmake_minimum_required(VERSION 3.25)
project(Tensormill VERSION 0.1.0 LANGUAGES C CXX)

option(TENSORMILL_TESTS "Build the tests" ON)
option(TENSORMILL_BENCH "Build the benchmarks" ON)
option(TENSORMILL_WERROR "Treat warnings as errors" OFF)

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

include(cmake/targets.cmake)
configure_file(cmake/version.h.in generated/tensormill/version.h)

add_subdirectory(proto)
add_subdirectory(kernels/core)
add_subdirectory(kernels/plan)
add_subdirectory(kernels/cpu)
add_subdirectory(kernels/gpu)
add_subdirectory(access)
add_subdirectory(server)
add_subdirectory(client/cpp)

# What users run, without the tests and benchmarks.
add_custom_target(product DEPENDS tensormill-server tensormill_cli
  $<TARGET_NAME_IF_EXISTS:tensormill_hip> $<TARGET_NAME_IF_EXISTS:tensormill_cuda>)

if(TENSORMILL_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(TENSORMILL_BENCH)
  add_subdirectory(bench)
endif()
