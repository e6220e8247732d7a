# Apart, since ThreadSanitizer can check it only without gRPC.
tensormill_library(pollers SOURCES pollers.cc PUBLIC tensormill::core Threads::Threads)

tensormill_library(grpc_door
  SOURCES
    call.cc connection.cc door.cc health_service.cc heap_watcher.cc kserve_service.cc
    stream_call.cc tensor_service.cc transport.cc unary_call.cc
  PUBLIC tensormill::access tensormill::service
  PRIVATE tensormill::pollers tensormill::services absl::cleanup gRPC::grpc++_reflection)
