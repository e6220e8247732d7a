tensormill_test(memory_test SOURCES memory_test.cc shared_memory_test.cc
  LIBRARIES tensormill::host tensormill::memory Threads::Threads)
tensormill_test(engine_test SOURCES engine_test.cc LIBRARIES tensormill::engine)
tensormill_test(wire_test SOURCES wire_test.cc LIBRARIES tensormill::rpc)
