# ONNX Runtime: headers to compile the worker with, and the libraries that it loads at run time.
# scripts/fetch-onnxruntime pins their versions and keeps the downloads.

set(flavours cpu vulkan migraphx cuda openvino)
if(NOT TENSORMILL_NETWORK_RUNTIME IN_LIST flavours)
  list(JOIN flavours ", " flavours)
  message(FATAL_ERROR
    "The network runtime is '${TENSORMILL_NETWORK_RUNTIME}', which is not one of ${flavours}")
endif()

set(fetch ${PROJECT_SOURCE_DIR}/scripts/fetch-onnxruntime)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${fetch})

# The headers come at once, since the linters need them in a build that compiles nothing.
set(headers ${PROJECT_BINARY_DIR}/onnxruntime/include)
if(${fetch} IS_NEWER_THAN ${headers}/onnxruntime_c_api.h)
  execute_process(COMMAND ${fetch} headers ${headers} COMMAND_ERROR_IS_FATAL ANY)
endif()
add_library(tensormill_onnxruntime_headers INTERFACE)
add_library(tensormill::onnxruntime_headers ALIAS tensormill_onnxruntime_headers)
target_include_directories(tensormill_onnxruntime_headers SYSTEM INTERFACE ${headers})

# Networks run on the CPU whenever a GPU's worker is not up, so every build has that flavour.
set(TENSORMILL_NETWORK_RUNTIMES cpu ${TENSORMILL_NETWORK_RUNTIME})
list(REMOVE_DUPLICATES TENSORMILL_NETWORK_RUNTIMES)
set(libraries "")
foreach(flavour IN LISTS TENSORMILL_NETWORK_RUNTIMES)
  set(folder ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/onnxruntime/${flavour})
  add_custom_command(OUTPUT ${folder}/libonnxruntime.so
    COMMAND ${fetch} ${flavour} ${folder} ${CMAKE_SYSTEM_PROCESSOR}
    DEPENDS ${fetch}
    COMMENT "Setting up ONNX Runtime for ${flavour}"
    VERBATIM)
  list(APPEND libraries ${folder}/libonnxruntime.so)
endforeach()
add_custom_target(onnxruntime ALL DEPENDS ${libraries})
