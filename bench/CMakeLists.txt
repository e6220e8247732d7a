add_subdirectory(kernels)
add_subdirectory(transport)
add_custom_target(benchmarks DEPENDS product tensormill_bench tensormill-bench-transport)
