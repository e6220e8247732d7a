# The idle server is built as any gRPC server would be, from generated stubs.
set(stubs ${PROJECT_BINARY_DIR}/generated/tensormill/v1/service.grpc.pb)
add_custom_command(OUTPUT ${stubs}.cc ${stubs}.h
  COMMAND protobuf::protoc --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>
    --grpc_out=${PROJECT_BINARY_DIR}/generated tensormill/v1/service.proto
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/proto
  DEPENDS ${PROJECT_SOURCE_DIR}/proto/tensormill/v1/service.proto)

add_executable(tensormill-bench-transport idle_server.cc main.cc parts.cc race.cc ${stubs}.cc)
target_link_libraries(tensormill-bench-transport PRIVATE
  tensormill::client tensormill::client_testing tensormill::proto CLI11::CLI11 gRPC::grpc++)
set_source_files_properties(${stubs}.cc PROPERTIES COMPILE_OPTIONS -w)
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)
