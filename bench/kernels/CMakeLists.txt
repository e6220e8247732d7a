find_package(dnnl CONFIG REQUIRED)
find_package(Eigen3 CONFIG REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

add_library(tensormill_bench MODULE bridge.cc eigen_peer.cc floors.cc onednn_peer.cc)
target_link_libraries(tensormill_bench PRIVATE
  tensormill::cpu tensormill::gpu_loader tensormill::service DNNL::dnnl Eigen3::Eigen OpenMP::OpenMP_CXX)
target_link_options(tensormill_bench PRIVATE LINKER:--as-needed LINKER:--exclude-libs=ALL)
set_target_properties(tensormill_bench PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
# These have no run-time dispatch, so this is their best form.
set_source_files_properties(eigen_peer.cc floors.cc PROPERTIES COMPILE_OPTIONS "-O3;-march=native;-w")

if(TENSORMILL_CUDA)
  find_package(CUDAToolkit REQUIRED)
  list(TRANSFORM TENSORMILL_CUDA_ARCHS REPLACE ".+"
    "-gencode=arch=compute_\\0,code=[sm_\\0,compute_\\0]" OUTPUT_VARIABLE targets)
  set(library ${PROJECT_BINARY_DIR}/bench/libcub_peer.so)
  add_custom_command(OUTPUT ${library} DEPENDS cub_peer.cu VERBATIM COMMAND_EXPAND_LISTS
    COMMAND ${TENSORMILL_NVCC} ${targets} -std=c++17 -O3 --shared -Xcompiler=-fPIC
      ${CMAKE_CURRENT_SOURCE_DIR}/cub_peer.cu -o ${library})
  add_custom_target(cub_peer DEPENDS ${library})
  add_dependencies(tensormill_bench cub_peer)
endif()
