find_package(dnnl CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

tensormill_library(cpu
  SOURCES
    backend.cc box.cc context.cc exact_folds.cc gather.cc image.cc index_reduce.cc locate.cc map.cc
    nms.cc onednn.cc pool.cc reduce.cc reorder.cc scatter.cc sweep.cc tile_io.cc tiling.cc top_k.cc
    simd/arithmetic.cc simd/cast.cc simd/combine.cc simd/keys.cc simd/move.cc simd/overlap.cc
    simd/pixels.cc simd/search.cc simd/select.cc simd/slots.cc simd/targets.cc simd/totals.cc
    simd/transpose.cc
  PUBLIC tensormill::core absl::function_ref Threads::Threads
  PRIVATE DNNL::dnnl hwy::hwy hwy::hwy_contrib OpenMP::OpenMP_CXX)
target_compile_definitions(tensormill_cpu PRIVATE
  "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_SSE4|HWY_NEON|HWY_EMU128|HWY_SCALAR))")
# These let loops with comparisons and square roots be vectorized, and change no result.
target_compile_options(tensormill_cpu PRIVATE -fopenmp-simd -fno-trapping-math -fno-math-errno
  $<$<CXX_COMPILER_ID:GNU>:--param=vect-epilogues-nomask=0>)

# Highway includes each SIMD file again for every target, and the others need few headers.
set_target_properties(tensormill_cpu PROPERTIES UNITY_BUILD OFF)
if(TENSORMILL_NATIVE)
  target_compile_options(tensormill_cpu PRIVATE -march=native -DHWY_COMPILE_ONLY_STATIC)
endif()
