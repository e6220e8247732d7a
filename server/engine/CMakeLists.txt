tensormill_library(engine
  SOURCES
    binding.cc calibration.cc engine.cc execution.cc model_files.cc network_step.cc placement.cc
    plan.cc rates.cc request.cc shared_view.cc split.cc stage.cc
    admission/admission.cc admission/lane.cc admission/load_shedder.cc admission/read_budget.cc
    admission/read_gate.cc
  PUBLIC tensormill::memory tensormill::plan absl::any_invocable absl::function_ref Threads::Threads
  PRIVATE absl::cleanup spdlog::spdlog)
