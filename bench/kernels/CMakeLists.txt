# Outputs are checked against the tests' reference.
if(NOT TENSORMILL_TESTS)
  return()
endif()

find_package(dnnl CONFIG REQUIRED)
find_package(Eigen3 CONFIG REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

add_executable(tensormill-bench-kernels
  eigen_peer.cc main.cc onednn_peer.cc stage.cc workloads.cc)
target_link_libraries(tensormill-bench-kernels PRIVATE
  tensormill::cpu tensormill::plan tensormill::reference
  CLI11::CLI11 DNNL::dnnl Eigen3::Eigen OpenMP::OpenMP_CXX)
# Nothing in it is timed, and CLI11 is slow to optimize.
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)
# Eigen has no run-time dispatch, so this is its best form.
set_source_files_properties(eigen_peer.cc PROPERTIES COMPILE_OPTIONS "-O3;-march=native")
