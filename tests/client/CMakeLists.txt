tensormill_test(client_test
  SOURCES array_test.cc ops_test.cc recovery_test.cc relay.cc routes_test.cc
  LIBRARIES tensormill::client tensormill::client_testing Threads::Threads)
target_compile_definitions(client_test PRIVATE
  TENSORMILL_SERVER_PATH="$<TARGET_FILE:tensormill-server>")
add_dependencies(client_test tensormill-server)
