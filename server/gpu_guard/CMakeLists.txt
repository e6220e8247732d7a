tensormill_library(gpu_guard
  SOURCES crash_record.cc watch.cc
  PUBLIC tensormill::core PRIVATE absl::strings)
