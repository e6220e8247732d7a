find_package(prometheus-cpp CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)

# GCC takes the spare room of an empty absl::InlinedVector for a value that was never set.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)

add_subdirectory(memory)
add_subdirectory(gpu_guard)
add_subdirectory(engine)
add_subdirectory(networks)
add_subdirectory(service)
add_subdirectory(doors/direct)
add_subdirectory(doors/frigate)
add_subdirectory(doors/grpc)
add_subdirectory(doors/http)

tensormill_library(host SOURCES host.cc PUBLIC absl::strings)

add_executable(tensormill-server
  acceptor.cc config.cc gpus.cc listeners.cc main.cc self_test.cc server.cc)
target_link_libraries(tensormill-server PRIVATE
  tensormill::access tensormill::cpu tensormill::direct_door tensormill::gpu_guard
  tensormill::gpu_loader tensormill::frigate_door tensormill::grpc_door tensormill::host
  tensormill::http_door tensormill::networks absl::synchronization CLI11::CLI11 spdlog::spdlog)
# These run once, and are slow to optimize.
set_source_files_properties(config.cc self_test.cc PROPERTIES COMPILE_OPTIONS -O0)
