tensormill_library(client
  SOURCES
    address.cc array.cc client.cc request.cc stream.cc
    internal/attempt.cc internal/direct_connection.cc internal/direct_pool.cc internal/dispatcher.cc
    internal/encoding.cc internal/forecast.cc internal/frame_socket.cc internal/grpc_channel.cc
    internal/grpc_pool.cc internal/memfd.cc internal/segment.cc internal/server_info.cc
    internal/staging_pool.cc internal/step_writer.cc internal/wire.cc
  PUBLIC tensormill::core absl::time
  PRIVATE tensormill::access tensormill::proto absl::cleanup gRPC::grpc++ Threads::Threads)
target_compile_features(tensormill_client PUBLIC cxx_std_20)
# GCC takes the spare room of an empty Dims for a value that was never set, in callers' code too.
target_compile_options(tensormill_client PUBLIC $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)

# The command's file formats, apart so that they can be fuzzed.
find_package(nlohmann_json CONFIG REQUIRED)
find_package(PNG REQUIRED)
# libzip's own CMake package needs its command-line tools too.
find_package(PkgConfig REQUIRED)
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET libzip)
tensormill_library(cli_formats
  SOURCES
    cli/file_tensor.cc cli/files.cc cli/formats.cc cli/npy.cc cli/npz.cc cli/png_writer.cc
    cli/safetensors.cc cli/targets.cc
  PUBLIC tensormill::client
  PRIVATE absl::cleanup nlohmann_json::nlohmann_json PkgConfig::libzip PNG::PNG)

add_executable(tensormill_cli
  cli/arguments.cc cli/bench.cc cli/commands.cc cli/inputs.cc cli/json.cc cli/main.cc
  cli/network.cc cli/op_commands.cc cli/parse.cc cli/pictures.cc cli/print.cc)
target_link_libraries(tensormill_cli PRIVATE
  tensormill::access tensormill::cli_formats tensormill::proto CLI11::CLI11
  nlohmann_json::nlohmann_json Threads::Threads)
set_target_properties(tensormill_cli PROPERTIES OUTPUT_NAME tensormill)
# Optimizing CLI11 doubles these files' build time and gains nothing.
set_source_files_properties(cli/arguments.cc cli/op_commands.cc PROPERTIES COMPILE_OPTIONS -O0)

if(TENSORMILL_TESTS OR TENSORMILL_BENCH)
  tensormill_library(client_testing SOURCES testing/server_process.cc
    PUBLIC tensormill::core PRIVATE absl::time)
endif()
