tensormill_library(gpu_loader SOURCES loader.cc PUBLIC tensormill::core PRIVATE ${CMAKE_DL_LIBS})

include(modules.cmake)

# The part of a module that knows no runtime.
tensormill_gpu_objects(tensormill_gpu_host
  device.cc health.cc memory_pool.cc module.cc pieces.cc run_job.cc slice.cc staging.cc stream.cc
  waiter.cc)

set(TENSORMILL_GPU_KERNELS fold_shape packed_formula steps ${TENSORMILL_KERNELS})
list(REMOVE_ITEM TENSORMILL_GPU_KERNELS ${TENSORMILL_HOST_KERNELS})
list(TRANSFORM TENSORMILL_GPU_KERNELS REPLACE ".+" "${CMAKE_CURRENT_SOURCE_DIR}/device/\\0.cc")
set(TENSORMILL_GPU_KERNELS ${TENSORMILL_GPU_KERNELS} PARENT_SCOPE)

find_program(TENSORMILL_HIPCC hipcc PATHS /opt/rocm/bin)
find_program(TENSORMILL_NVCC nvcc PATHS /usr/local/cuda/bin)
string(COMPARE NOTEQUAL ${TENSORMILL_HIPCC} TENSORMILL_HIPCC-NOTFOUND has_hipcc)
string(COMPARE NOTEQUAL ${TENSORMILL_NVCC} TENSORMILL_NVCC-NOTFOUND has_nvcc)
option(TENSORMILL_HIP "Build the module for AMD GPUs" ${has_hipcc})
option(TENSORMILL_CUDA "Build the module for NVIDIA GPUs" ${has_nvcc})

if(TENSORMILL_HIP)
  find_program(TENSORMILL_HIPCC hipcc REQUIRED)
  find_path(TENSORMILL_HIP_INCLUDE hip/hip_runtime_api.h PATHS /opt/rocm/include REQUIRED)
  find_library(TENSORMILL_HIP_LIBRARY amdhip64 PATHS /opt/rocm/lib REQUIRED)
  find_library(TENSORMILL_HSA_LIBRARY hsa-runtime64 PATHS /opt/rocm/lib REQUIRED)
  set(TENSORMILL_HIP_TARGETS "" CACHE STRING "AMD GPUs to compile for; if empty, this host's")
  option(TENSORMILL_IN_IMAGE "Word the advice for AMD GPUs for those who build the image" OFF)
  include(hip_targets.cmake)
  file(READ ${TENSORMILL_HIP_INCLUDE}/hip/hip_version.h header)
  string(REGEX MATCH "VERSION_MAJOR ([0-9]+).*define HIP_VERSION_MINOR ([0-9]+)" _ "${header}")
  set(hip_version ${CMAKE_MATCH_1}.${CMAKE_MATCH_2})
  set(hip_targets ${TENSORMILL_HIP_TARGETS})
  if(NOT hip_targets)
    tensormill_hip_host_targets(hip_targets ${hip_version} "")
  endif()
  tensormill_hip_drivable_targets(hip_targets ${hip_version} ${hip_targets})
  message(STATUS "HIP ${hip_version} compiles for ${hip_targets}")
  list(TRANSFORM hip_targets PREPEND --offload-arch= OUTPUT_VARIABLE targets)
  tensormill_gpu_vendor(hip
    TARGETS ${hip_targets}
    LIBRARIES ${TENSORMILL_HIP_LIBRARY} ${TENSORMILL_HSA_LIBRARY}
    COMPILE ${CMAKE_COMMAND} -E env HIP_PLATFORM=amd CCACHE_COMPILERTYPE=clang CCACHE_DEPEND=1
      ${CMAKE_CXX_COMPILER_LAUNCHER} ${TENSORMILL_HIPCC} -x hip ${targets}
      -O2 -ffp-contract=off -fPIC -fvisibility=hidden -Wall $<$<BOOL:${TENSORMILL_WERROR}>:-Werror>)
  target_sources(tensormill_hip_runtime PRIVATE
    vendor/amd_choice.cc vendor/amd_host.cc vendor/rocm_faults.cc)
  target_compile_definitions(tensormill_hip_runtime PRIVATE
    __HIP_PLATFORM_AMD__ TENSORMILL_IN_IMAGE=$<BOOL:${TENSORMILL_IN_IMAGE}>)
  target_include_directories(tensormill_hip_runtime SYSTEM PRIVATE ${TENSORMILL_HIP_INCLUDE})
endif()

if(TENSORMILL_CUDA)
  find_program(TENSORMILL_NVCC nvcc REQUIRED)
  set(CUDAToolkit_NVCC_EXECUTABLE ${TENSORMILL_NVCC})
  find_package(CUDAToolkit REQUIRED)
  # Machine code for x.0 also runs on x.y, so these serve every card from Turing to Blackwell.
  set(families 75 80 90)
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND families 100 120)
  endif()
  set(TENSORMILL_CUDA_ARCHS "${families}" CACHE STRING "NVIDIA compute capabilities to compile for")
  # With PTX beside the machine code, the driver can compile the kernels for a newer card.
  list(TRANSFORM TENSORMILL_CUDA_ARCHS REPLACE ".+"
    "-gencode=arch=compute_\\0,code=[sm_\\0,compute_\\0]" OUTPUT_VARIABLE targets)
  tensormill_gpu_vendor(cuda
    TARGETS ${TENSORMILL_CUDA_ARCHS}
    LIBRARIES CUDA::cudart_static
    COMPILE ${CMAKE_CXX_COMPILER_LAUNCHER} ${TENSORMILL_NVCC} -x cu ${targets}
      -O2 -fmad=false -Xfatbin=-compress-all
      -Xcompiler=-fPIC,-fvisibility=hidden $<$<BOOL:${TENSORMILL_WERROR}>:-Werror=all-warnings>)
endif()
