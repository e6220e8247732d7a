# What `cmake --install` and `cpack` give. The component `runtime` is all that serving needs.
include(CMakePackageConfigHelpers)

# The server finds its other parts from its own path, so these directories are fixed.
install(TARGETS tensormill-server tensormill_cli DESTINATION bin COMPONENT runtime)
foreach(module tensormill_hip tensormill_cuda)
  if(TARGET ${module})
    set_target_properties(${module} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS ${module} DESTINATION lib/tensormill COMPONENT runtime)
  endif()
endforeach()
install(TARGETS tensormill-worker tensormill_zmq DESTINATION lib/tensormill COMPONENT runtime)
foreach(flavour IN LISTS TENSORMILL_NETWORK_RUNTIMES)
  install(DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/onnxruntime/${flavour}
    DESTINATION lib/tensormill/onnxruntime COMPONENT runtime)
endforeach()
install(DIRECTORY pipelines DESTINATION share/tensormill COMPONENT runtime)
install(FILES LICENSE DESTINATION share/doc/tensormill COMPONENT runtime)
install(FILES deploy/systemd/tensormill.service DESTINATION lib/systemd/system COMPONENT runtime)

foreach(name options core plan cpu gpu_loader access proto client)
  set_target_properties(tensormill_${name} PROPERTIES EXPORT_NAME ${name})
  install(TARGETS tensormill_${name} EXPORT Tensormill DESTINATION lib COMPONENT development)
endforeach()
file(GLOB headers RELATIVE ${PROJECT_SOURCE_DIR}
  client/cpp/*.h kernels/core/*.h kernels/ops/*/kernel.h kernels/ops/*/op.h
  kernels/ops/decode/header.h kernels/ops/fused/formula.h kernels/ops/resize/bilinear.h
  kernels/ops/unary/kind.h)
foreach(header ${headers} kernels/plan/program.h kernels/cpu/backend.h kernels/gpu/loader.h)
  cmake_path(GET header PARENT_PATH directory)
  install(FILES ${header} DESTINATION include/tensormill/${directory} COMPONENT development)
endforeach()
install(DIRECTORY ${TENSORMILL_LISTS_DIR}/kernels DESTINATION include/tensormill
  COMPONENT development)
install(DIRECTORY proto/tensormill DESTINATION share/tensormill/proto COMPONENT development)
install(EXPORT Tensormill NAMESPACE tensormill:: FILE TensormillTargets.cmake
  DESTINATION lib/cmake/Tensormill COMPONENT development)
write_basic_package_version_file(TensormillConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/TensormillConfig.cmake ${PROJECT_BINARY_DIR}/TensormillConfigVersion.cmake
  DESTINATION lib/cmake/Tensormill COMPONENT development)

set(CPACK_GENERATOR TGZ)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_FILE_NAME tensormill-${PROJECT_VERSION}-${CMAKE_SYSTEM_PROCESSOR})
include(CPack)
