tensormill_library(grpc_door
  SOURCES
    call.cc connection.cc door.cc health_service.cc heap_watcher.cc kserve_service.cc pollers.cc
    stream_call.cc tensor_service.cc transport.cc unary_call.cc
  PUBLIC tensormill::access tensormill::service
  PRIVATE tensormill::services absl::cleanup gRPC::grpc++_reflection)
