# The reference, the comparison and the cases, for any test that has something to judge.
set(case_sources
  cases/families.cc cases/reported.cc)
tensormill_library(reference
  SOURCES case.cc describe.cc expected.cc gather.cc index_reduce.cc lines.cc map.cc number.cc
    places.cc reduce.cc reorder.cc scatter.cc tensor.cc top_k.cc
    cases/random.cc cases/random_elementwise.cc cases/random_indexing.cc cases/random_program.cc
    cases/random_reductions.cc ${case_sources}
  PUBLIC tensormill::core)
# These are tables: slow to optimize, and their time is spent in the files above.
set_source_files_properties(${case_sources} PROPERTIES COMPILE_OPTIONS -O0)
