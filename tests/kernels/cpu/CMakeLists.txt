tensormill_test(cpu_test SOURCES backend_test.cc pool_test.cc products_test.cc tiling_test.cc
  LIBRARIES tensormill::conformance tensormill::cpu)
