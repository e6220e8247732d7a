# Apart, since ThreadSanitizer can check it only without gRPC.
tensormill_library(pollers SOURCES pollers.cc PUBLIC tensormill::core Threads::Threads)

tensormill_library(grpc_door
  SOURCES
    call.cc compression.cc connection.cc door.cc health_service.cc heap_watcher.cc
    kserve_service.cc methods.cc reflection_service.cc stream_call.cc tensor_service.cc
    tf_serving_services.cc transport.cc unary_call.cc
  PUBLIC tensormill::access tensormill::service
  PRIVATE tensormill::pollers absl::cleanup gRPC::grpc++)
