# tensormill::services is built without optimization, which would slow the idle server unfairly.
set(stubs ${PROJECT_BINARY_DIR}/generated/tensormill/v1/service.grpc.pb.cc)
set_source_files_properties(${stubs} PROPERTIES GENERATED ON COMPILE_OPTIONS -w)
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)

add_executable(tensormill-bench-transport idle_server.cc main.cc parts.cc race.cc ${stubs})
add_dependencies(tensormill-bench-transport tensormill_services)
target_link_libraries(tensormill-bench-transport PRIVATE
  tensormill::client tensormill::client_testing tensormill::proto CLI11::CLI11 gRPC::grpc++)
