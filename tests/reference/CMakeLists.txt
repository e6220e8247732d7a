# The reference, the comparison and the cases, for any test that has something to judge.
file(GLOB case_sources CONFIGURE_DEPENDS cases/*.cc)
list(FILTER case_sources EXCLUDE REGEX /random.cc$)
add_library(tensormill_cases OBJECT describe.cc ${case_sources})
target_link_libraries(tensormill_cases PRIVATE tensormill::core)
# These are tables: slow to optimize, and their time is spent in the files below.
target_compile_options(tensormill_cases PRIVATE -O0)
list(TRANSFORM TENSORMILL_OPS APPEND .cc OUTPUT_VARIABLE ops)
tensormill_library(reference
  SOURCES case.cc expected.cc lines.cc number.cc places.cc tensor.cc cases/random.cc ${ops}
    $<TARGET_OBJECTS:tensormill_cases>
  PUBLIC tensormill::core)
