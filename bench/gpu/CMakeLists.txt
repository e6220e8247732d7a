add_library(tensormill_bench_gpu OBJECT EXCLUDE_FROM_ALL main.cc rig.cc workloads.cc)
# Its option parser is slow to optimize, and only the waits for the device are timed in it.
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)
target_link_libraries(tensormill_bench_gpu PUBLIC
  tensormill::gpu_loader tensormill::plan CLI11::CLI11)

# It calls a runtime itself, for the copies that it compares with: CUDA, if both are built.
if(TENSORMILL_CUDA OR TENSORMILL_HIP)
  set(runtime hip)
  if(TENSORMILL_CUDA)
    set(runtime cuda)
  endif()
  add_executable(tensormill-bench-gpu)
  target_link_libraries(tensormill-bench-gpu PRIVATE
    tensormill_bench_gpu tensormill_${runtime}_runtime)
  add_dependencies(tensormill-bench-gpu tensormill_${runtime})
endif()
