tensormill_test(cpu_test SOURCES backend_test.cc pool_test.cc products_test.cc tiling_test.cc
  LIBRARIES tensormill::conformance tensormill::cpu)

# Only a cross build uses it, and the others let clang-tidy see it.
add_library(pi4_features MODULE pi4_features.cc)
target_link_libraries(pi4_features PRIVATE tensormill_options ${CMAKE_DL_LIBS})
set_target_properties(pi4_features PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
