# The targets that a build chooses, for hosts whose sysfs is made up.
cmake_minimum_required(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/../../../kernels/gpu/hip_targets.cmake)

function(expect got wanted)
  if(NOT got STREQUAL wanted)
    message(SEND_ERROR "got '${got}', expected '${wanted}'")
  endif()
endfunction()

# The GPUs follow, by their gfx_target_version.
function(expect_for_host wanted version)
  set(root ${CMAKE_CURRENT_BINARY_DIR}/hip_targets_host)
  set(node 0)
  foreach(gpu 0 ${ARGN})
    file(WRITE ${root}/sys/devices/virtual/kfd/kfd/topology/nodes/${node}/properties
      "simd_count 4\ngfx_target_version ${gpu}\nvendor_id 4098\n")
    math(EXPR node "${node} + 1")
  endforeach()
  tensormill_hip_host_targets(targets ${version} ${root})
  file(REMOVE_RECURSE ${root})
  expect("${targets}" "${wanted}")
endfunction()

expect_for_host("gfx90a;gfx1030" 5.7)
expect_for_host("gfx90c" 5.2 90012)
expect_for_host("gfx908;gfx90a" 5.2 90008 90010 90010)
expect_for_host("gfx1100;gfx1036" 5.7 110000 100306)
expect_for_host("gfx1030" 5.2 110000 100306)
expect_for_host("gfx1103" 5.7 110500 110003)
expect_for_host("gfx1201;gfx1151" 7.2 120001 110501)

set(all gfx90a:xnack- gfx1035 gfx1036 gfx1103 gfx1150 gfx1201)
tensormill_hip_drivable_targets(targets 5.2 ${all})
expect("${targets}" "gfx90a:xnack-;gfx1035")
tensormill_hip_drivable_targets(targets 5.7 ${all})
expect("${targets}" "gfx90a:xnack-;gfx1035;gfx1036;gfx1103")
tensormill_hip_drivable_targets(targets 6.4 ${all})
expect("${targets}" "${all}")
