add_custom_target(generated_sources)

# tensormill_proto_library(NAME cpp|grpc FILES...) generates messages, or services, as a library.
function(tensormill_proto_library name generator)
  set(suffix pb)
  if(generator STREQUAL grpc)
    set(suffix grpc.pb)
    set(plugin --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>)
  endif()
  list(TRANSFORM ARGN REPLACE "(.*)\\.proto" "${PROJECT_BINARY_DIR}/generated/\\1.${suffix}.cc"
    OUTPUT_VARIABLE sources)
  list(TRANSFORM sources REPLACE "\\.cc$" ".h" OUTPUT_VARIABLE headers)
  add_custom_command(OUTPUT ${sources} ${headers}
    COMMAND protobuf::protoc ${plugin} --${generator}_out=${PROJECT_BINARY_DIR}/generated ${ARGN}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    DEPENDS ${ARGN})
  add_custom_target(generate_${name} DEPENDS ${sources})
  add_dependencies(generated_sources generate_${name})
  tensormill_library(${name} SOURCES ${sources} PUBLIC protobuf::libprotobuf)
  add_dependencies(tensormill_${name} generate_${name})
  target_compile_options(tensormill_${name} PRIVATE -w)
  # Generated files use the same names for their tables.
  set_target_properties(tensormill_${name} PROPERTIES UNITY_BUILD OFF)
endfunction()

# What clients need. They move messages as bytes, and need no stubs.
tensormill_proto_library(proto cpp
  tensormill/v1/tensor.proto
  tensormill/v1/ops.proto
  tensormill/v1/service.proto
  grpc/health/v1/health.proto)

tensormill_proto_library(server_proto cpp
  tensormill/v1/pipeline.proto
  inference/kserve.proto
  inference/tf_serving.proto
  grpc/reflection/v1alpha/reflection.proto)
target_link_libraries(tensormill_server_proto PUBLIC tensormill::proto)

# Stubs, for the transport's benchmark. The server lists its methods itself.
tensormill_proto_library(services grpc tensormill/v1/service.proto)
target_link_libraries(tensormill_services PUBLIC tensormill::proto gRPC::grpc++)
# No tensor passes through this code, and it is slow to optimize.
target_compile_options(tensormill_services PRIVATE -O0)
