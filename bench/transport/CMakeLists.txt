# tensormill::services is built without optimization, which would slow the idle server unfairly.
set(stubs ${PROJECT_BINARY_DIR}/generated/tensormill/v1/service.grpc.pb.cc)
set_source_files_properties(${stubs} PROPERTIES GENERATED ON COMPILE_OPTIONS -w)
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)

add_executable(tensormill-bench-transport echo.cc idle_server.cc main.cc parts.cc race.cc ${stubs})
add_dependencies(tensormill-bench-transport tensormill_services)
target_link_libraries(tensormill-bench-transport PRIVATE
  tensormill::client tensormill::client_testing tensormill::proto CLI11::CLI11 gRPC::grpc++)

# The bare transfer calls a runtime itself: CUDA, if both are built.
if(TENSORMILL_CUDA OR TENSORMILL_HIP)
  target_sources(tensormill-bench-transport PRIVATE bare_transfer.cc)
  target_link_libraries(tensormill-bench-transport PRIVATE
    tensormill_$<IF:$<BOOL:${TENSORMILL_CUDA}>,cuda,hip>_runtime)
  target_compile_definitions(tensormill-bench-transport PRIVATE TENSORMILL_HAS_RUNTIME)
endif()
