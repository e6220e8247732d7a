find_package(SQLite3 REQUIRED)
find_library(TENSORMILL_XXHASH_LIBRARY xxhash REQUIRED)

tensormill_library(memory
  SOURCES
    buffer_pool.cc guarded_mapping.cc name_locks.cc peer.cc resident_memory.cc residents.cc
    segment.cc shared_memory.cc
    store/database.cc store/saver.cc store/state_directory.cc store/tensor_store.cc
    store/version_ledger.cc
  PUBLIC tensormill::core absl::any_invocable absl::function_ref absl::inlined_vector
  PRIVATE tensormill::plan absl::cleanup spdlog::spdlog SQLite::SQLite3 ${TENSORMILL_XXHASH_LIBRARY})
