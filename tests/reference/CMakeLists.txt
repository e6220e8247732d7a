# The reference, the comparison and the cases, for any test that has something to judge.
set(case_sources
  cases/contract.cc cases/conversions.cc cases/families.cc cases/huge.cc cases/indexing.cc
  cases/moves.cc cases/random_elementwise.cc cases/random_indexing.cc cases/random_program.cc
  cases/random_reductions.cc cases/reported.cc cases/searches.cc cases/sums.cc cases/sweep.cc
  cases/video.cc cases/workloads.cc)
add_library(tensormill_cases OBJECT describe.cc ${case_sources})
target_link_libraries(tensormill_cases PRIVATE tensormill::core)
# These are tables: slow to optimize, and their time is spent in the files below.
target_compile_options(tensormill_cases PRIVATE -O0)
list(TRANSFORM TENSORMILL_OPS APPEND .cc OUTPUT_VARIABLE ops)
tensormill_library(reference
  SOURCES case.cc expected.cc lines.cc number.cc places.cc tensor.cc cases/random.cc ${ops}
    $<TARGET_OBJECTS:tensormill_cases>
  PUBLIC tensormill::core)
# Each op's file brings its own enum's names into scope.
set_target_properties(tensormill_reference PROPERTIES UNITY_BUILD OFF)
