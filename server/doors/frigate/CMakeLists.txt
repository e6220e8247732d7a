find_package(OpenSSL REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_library(ZMQ_LIBRARY zmq REQUIRED)

tensormill_library(frigate_door
  SOURCES
    decoders.cc door.cc model.cc protocol.cc recipe.cc report.cc socket.cc step_writer.cc uploads.cc
  PUBLIC tensormill::networks tensormill::service
  PRIVATE nlohmann_json::nlohmann_json OpenSSL::Crypto spdlog::spdlog ${ZMQ_LIBRARY})
