tensormill_proto_library(worker_proto cpp network_worker.proto)

tensormill_library(networks
  SOURCES
    batch.cc budgets.cc repository.cc runner.cc scheduler.cc served_network.cc worker_process.cc
  PUBLIC tensormill::engine tensormill::worker_proto prometheus-cpp::core
  PRIVATE spdlog::spdlog)

add_executable(tensormill-worker worker/external_data.cc worker/main.cc worker/session.cc)
target_compile_definitions(tensormill-worker PRIVATE ORT_API_MANUAL_INIT)
target_link_libraries(tensormill-worker PRIVATE
  tensormill::core tensormill::onnxruntime_headers tensormill::worker_proto)
set_target_properties(tensormill-worker PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
