find_package(ZLIB REQUIRED)

tensormill_library(service
  SOURCES
    convert_ops.cc convert_tensors.cc inflate.cc known_fields.cc metrics.cc pipeline.cc
    pipeline_file.cc pipeline_folder.cc pipeline_migration.cc pipeline_signature.cc reloader.cc run_codec.cc
    run_message.cc server_info.cc service.cc wire.cc
    kserve/classification.cc kserve/datatypes.cc kserve/infer_codec.cc kserve/inference.cc
    kserve/inputs.cc kserve/models.cc kserve/onnx_models.cc kserve/parameters.cc kserve/regions.cc
    kserve/repository.cc kserve/service.cc kserve/tf_serving.cc
  PUBLIC tensormill::engine tensormill::server_proto prometheus-cpp::core
  PRIVATE tensormill::access absl::cleanup spdlog::spdlog ZLIB::ZLIB)
