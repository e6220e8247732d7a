find_package(spdlog CONFIG REQUIRED)

tensormill_test(memory_test SOURCES memory_test.cc shared_memory_test.cc store_test.cc
  LIBRARIES tensormill::host tensormill::memory spdlog::spdlog Threads::Threads)
tensormill_test(gpu_guard_test SOURCES gpu_guard_test.cc LIBRARIES tensormill::gpu_guard)
tensormill_test(engine_test
  SOURCES admission_test.cc busy_engine_test.cc engine_test.cc pollers_test.cc
  LIBRARIES tensormill::cpu tensormill::engine tensormill::gpu_loader tensormill::pollers
    spdlog::spdlog)
target_compile_definitions(engine_test PRIVATE TESTGPU_MODULE="$<TARGET_FILE:tensormill_testgpu>")
add_dependencies(engine_test tensormill_testgpu)
tensormill_test(service_test SOURCES convert_test.cc service_test.cc wire_test.cc
  LIBRARIES tensormill::cpu tensormill::service gRPC::grpc++)
tensormill_test(direct_test SOURCES direct_test.cc LIBRARIES tensormill::cpu tensormill::direct_door)

add_executable(stand_in_worker stand_in_worker.cc)
target_link_libraries(stand_in_worker PRIVATE tensormill::worker_proto)
set_target_properties(stand_in_worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
tensormill_test(networks_test SOURCES networks_test.cc LIBRARIES tensormill::cpu tensormill::networks)
target_compile_definitions(networks_test PRIVATE STAND_IN_WORKER="$<TARGET_FILE:stand_in_worker>")
add_dependencies(networks_test stand_in_worker)
