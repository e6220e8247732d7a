tensormill_library(direct_door
  SOURCES connection.cc door.cc prepared_request.cc socket.cc spinner.cc
  PUBLIC tensormill::service
  PRIVATE spdlog::spdlog)
