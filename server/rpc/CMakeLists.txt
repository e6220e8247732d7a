tensormill_library(rpc
  SOURCES
    call.cc connection.cc convert_ops.cc convert_tensors.cc dispatch.cc guard.cc health_service.cc known_fields.cc
    pipeline.cc pipeline_file.cc pipeline_migration.cc pollers.cc run_codec.cc shedder.cc stream_call.cc
    tensor_service.cc transport.cc unary_call.cc wire.cc
    kserve/datatypes.cc kserve/infer_codec.cc kserve/models.cc kserve/onnx_models.cc
    kserve/parameters.cc kserve/regions.cc kserve/service.cc
  PUBLIC tensormill::engine tensormill::metrics tensormill::services
  PRIVATE tensormill::access absl::cleanup spdlog::spdlog)
