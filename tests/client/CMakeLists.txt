tensormill_test(client_test
  SOURCES
    array_test.cc direct_test.cc job_ops_test.cc ops_test.cc recovery_test.cc relay.cc
    reload_test.cc routes_test.cc segment_test.cc state_test.cc
  LIBRARIES tensormill::client tensormill::client_testing absl::cleanup Threads::Threads)
target_compile_definitions(client_test PRIVATE
  TENSORMILL_SERVER_PATH="$<TARGET_FILE:tensormill-server>"
  TENSORMILL_SOURCE_PATH="${PROJECT_SOURCE_DIR}")
add_dependencies(client_test tensormill-server)

# tests/e2e/test_clients_networks.py makes its networks, and runs it.
add_executable(client_networks networks_test.cc)
target_link_libraries(client_networks PRIVATE
  tensormill_options tensormill::client tensormill::client_testing GTest::gmock GTest::gtest_main)
target_compile_definitions(client_networks PRIVATE
  TENSORMILL_SERVER_PATH="$<TARGET_FILE:tensormill-server>")
target_compile_options(client_networks PRIVATE -O0)
set_target_properties(client_networks PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)

# tests/e2e/test_client_scenarios.py runs it.
add_executable(client_driver driver.cc)
target_link_libraries(client_driver PRIVATE tensormill_options tensormill::client)
target_compile_options(client_driver PRIVATE -O0)
set_target_properties(client_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
