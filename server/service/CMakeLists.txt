tensormill_library(service
  SOURCES
    convert_ops.cc convert_tensors.cc known_fields.cc metrics.cc pipeline.cc pipeline_file.cc
    pipeline_migration.cc run_codec.cc run_message.cc service.cc wire.cc
    kserve/datatypes.cc kserve/infer_codec.cc kserve/models.cc kserve/onnx_models.cc
    kserve/parameters.cc kserve/regions.cc kserve/service.cc
  PUBLIC tensormill::engine tensormill::server_proto prometheus-cpp::core
  PRIVATE tensormill::access absl::cleanup prometheus-cpp::pull spdlog::spdlog)
