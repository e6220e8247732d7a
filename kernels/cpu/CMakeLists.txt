find_package(dnnl CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

list(TRANSFORM TENSORMILL_KERNELS APPEND .cc OUTPUT_VARIABLE kernels)
file(GLOB simd CONFIGURE_DEPENDS fused/*.cc simd/*.cc)
tensormill_library(cpu
  SOURCES
    backend.cc box.cc context.cc decode_jpeg.cc decode_png.cc exact_folds.cc onednn.cc
    picked_boxes.cc pool.cc ranker.cc scatterer.cc sweep.cc tile_io.cc tiling.cc
    ${kernels} ${simd}
  PUBLIC tensormill::core absl::function_ref Threads::Threads
  PRIVATE DNNL::dnnl hwy::hwy hwy::hwy_contrib JPEG::JPEG OpenMP::OpenMP_CXX PNG::PNG)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  # Every arm64 CPU has NEON, and the kernels use none of its extensions, so one target serves all.
  target_compile_definitions(tensormill_cpu PRIVATE HWY_COMPILE_ONLY_STATIC
    "HWY_DISABLED_TARGETS=(HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
else()
  target_compile_definitions(tensormill_cpu PRIVATE
    "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_SSE4|HWY_NEON|HWY_EMU128|HWY_SCALAR))")
endif()
# These let loops with comparisons and square roots be vectorized, and change no result.
target_compile_options(tensormill_cpu PRIVATE -fopenmp-simd -fno-trapping-math -fno-math-errno
  $<$<CXX_COMPILER_ID:GNU>:--param=vect-epilogues-nomask=0>)

# Highway includes each SIMD file again for every target, and the others need few headers.
set_target_properties(tensormill_cpu PROPERTIES UNITY_BUILD OFF)
if(TENSORMILL_NATIVE)
  target_compile_options(tensormill_cpu PRIVATE -march=native -DHWY_COMPILE_ONLY_STATIC)
endif()
