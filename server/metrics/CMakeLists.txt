find_package(prometheus-cpp CONFIG REQUIRED)

tensormill_library(metrics SOURCES metrics.cc
  PUBLIC tensormill::engine
  PRIVATE prometheus-cpp::core prometheus-cpp::pull)
