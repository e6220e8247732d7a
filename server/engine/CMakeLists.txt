tensormill_library(engine
  SOURCES
    binding.cc calibration.cc engine.cc execution.cc gate.cc lane.cc placement.cc rates.cc
    request.cc shared_view.cc
  PUBLIC tensormill::memory tensormill::plan absl::any_invocable absl::function_ref Threads::Threads
  PRIVATE absl::cleanup spdlog::spdlog)
