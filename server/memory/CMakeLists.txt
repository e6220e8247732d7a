tensormill_library(memory
  SOURCES
    buffer_pool.cc guarded_mapping.cc name_locks.cc residents.cc segment.cc shared_memory.cc
  PUBLIC tensormill::core)
