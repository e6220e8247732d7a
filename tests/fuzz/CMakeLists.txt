# Only a build with TENSORMILL_SANITIZE=address links these. Others can still lint them.
function(tensormill_fuzzer name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  if(TENSORMILL_SANITIZE STREQUAL address)
    add_executable(${name} ${name}.cc ${ARG_SOURCES})
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fuzz)
  else()
    add_library(${name} OBJECT EXCLUDE_FROM_ALL ${name}.cc)
  endif()
  target_link_libraries(${name} PRIVATE tensormill_options ${ARG_LIBRARIES})
endfunction()

tensormill_fuzzer(wire_fuzzer LIBRARIES tensormill::cpu tensormill::service)
tensormill_fuzzer(direct_fuzzer LIBRARIES tensormill::cpu tensormill::direct_door)
tensormill_fuzzer(kserve_fuzzer LIBRARIES tensormill::cpu tensormill::service)
tensormill_fuzzer(npy_fuzzer
  SOURCES ${PROJECT_SOURCE_DIR}/client/cpp/cli/files.cc ${PROJECT_SOURCE_DIR}/client/cpp/cli/npy.cc
  LIBRARIES tensormill::client absl::cleanup)
tensormill_fuzzer(picture_fuzzer LIBRARIES tensormill::plan tensormill::cpu)
tensormill_fuzzer(request_fuzzer LIBRARIES tensormill::conformance tensormill::cpu)
