find_package(OpenSSL REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_library(ZMQ_LIBRARY zmq REQUIRED)

tensormill_library(frigate_door
  SOURCES
    decoders.cc door.cc model.cc own_networks.cc protocol.cc recipe.cc report.cc step_writer.cc
    uploads.cc
  PUBLIC tensormill::networks tensormill::service
  PRIVATE nlohmann_json::nlohmann_json OpenSSL::Crypto spdlog::spdlog ${CMAKE_DL_LIBS})

# In the program itself, so that it comes before the C library's and a sanitizer's.
target_sources(tensormill_frigate_door INTERFACE accept.cc)

add_library(tensormill_zmq MODULE zmq_socket.cc)
target_link_libraries(tensormill_zmq PRIVATE tensormill::core ${ZMQ_LIBRARY})
