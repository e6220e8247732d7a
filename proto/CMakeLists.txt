# Messages only: the server and the client move them as bytes and need no generated stubs.
function(tensormill_proto_library name)
  list(TRANSFORM ARGN REPLACE "(.*)\\.proto" "${PROJECT_BINARY_DIR}/generated/\\1.pb.cc"
    OUTPUT_VARIABLE sources)
  list(TRANSFORM sources REPLACE "\\.cc$" ".h" OUTPUT_VARIABLE headers)
  add_custom_command(OUTPUT ${sources} ${headers}
    COMMAND protobuf::protoc --cpp_out=${PROJECT_BINARY_DIR}/generated ${ARGN}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    DEPENDS ${ARGN})
  tensormill_library(${name} SOURCES ${sources} PUBLIC protobuf::libprotobuf)
  target_compile_options(tensormill_${name} PRIVATE -w)
endfunction()

tensormill_proto_library(proto
  tensormill/v1/tensor.proto
  tensormill/v1/ops.proto
  tensormill/v1/service.proto
  grpc/health/v1/health.proto)
