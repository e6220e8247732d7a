find_package(Boost 1.74 CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
find_path(RAPIDJSON_HEADERS rapidjson/reader.h REQUIRED)

# The status page is part of the program.
set(page page/index.html page/status.css page/status.js)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page})
foreach(path IN LISTS page)
  get_filename_component(name ${path} NAME)
  file(READ ${path} text)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/page/${name}.inc
    CONTENT [[R"page(@text@)page"]] @ONLY)
endforeach()

# Only this library has Boost, which is slow to compile.
tensormill_library(http_transport
  SOURCES connection.cc exchange.cc reply_body.cc server.cc
  PUBLIC tensormill::access tensormill::service
  PRIVATE Boost::headers OpenSSL::SSL)

tensormill_library(http_door
  SOURCES
    door.cc infer_json.cc json_events.cc json_span.cc json_tree.cc kserve_routes.cc message_json.cc
    native_routes.cc origin_guard.cc predict_json.cc prediction_reply.cc router.cc run_json.cc
    tensor_json.cc tf_serving_routes.cc
  PUBLIC tensormill::http_transport)
target_include_directories(tensormill_http_door SYSTEM PRIVATE ${RAPIDJSON_HEADERS})
set_target_properties(tensormill_http_door PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
