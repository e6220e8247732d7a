if(NOT TENSORMILL_SANITIZE)
  return()
endif()

# Optimizing instrumented code takes longer than it saves.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1 -DNDEBUG")
if(TENSORMILL_SANITIZE STREQUAL address)
  # Tracing each comparison would slow the kernels tenfold, for little help to the fuzzers.
  set(flags -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize=vptr,function
    -fno-sanitize-coverage=trace-cmp -fno-sanitize-recover=all)
  add_compile_options(-Wno-pass-failed -Wno-unknown-warning-option)
else()
  set(flags -fsanitize=${TENSORMILL_SANITIZE})
endif()
add_compile_options(${flags})
add_link_options(${flags})
