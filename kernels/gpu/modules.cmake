# How a GPU module is put together. The vendors' compilers run as plain commands, since CMake's HIP
# language does not find Debian's ROCm, and one source must go through both of them.

# tensormill_gpu_objects(TARGET sources...) compiles host code for a module.
function(tensormill_gpu_objects target)
  add_library(${target} OBJECT EXCLUDE_FROM_ALL ${ARGN})
  target_link_libraries(${target} PUBLIC tensormill_options Threads::Threads)
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden UNITY_BUILD OFF)
endfunction()

# tensormill_gpu_module(NAME RUNTIME kernels...) makes libtensormill_NAME.so.
function(tensormill_gpu_module name runtime)
  set(exports ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/module.map)
  add_library(tensormill_${name} MODULE ${ARGN})
  target_link_libraries(tensormill_${name} PRIVATE tensormill_gpu_host ${runtime})
  # A sanitizer's functions come from the program that loads the module.
  target_link_options(tensormill_${name} PRIVATE LINKER:--version-script=${exports}
    $<$<NOT:$<BOOL:${TENSORMILL_SANITIZE}>>:LINKER:--no-undefined>)
  set_target_properties(tensormill_${name} PROPERTIES
    LINKER_LANGUAGE CXX LINK_DEPENDS ${exports} CXX_VISIBILITY_PRESET hidden UNITY_BUILD OFF)
endfunction()

# tensormill_gpu_vendor(hip|cuda TARGETS ... LIBRARIES ... COMPILE command...) makes that module,
# and tensormill_<name>_runtime, which implements vendor/runtime.h.
function(tensormill_gpu_vendor name)
  cmake_parse_arguments(ARG "" "" "TARGETS;LIBRARIES;COMPILE" ${ARGN})
  string(TOUPPER TENSORMILL_GPU_${name} macro)
  list(JOIN ARG_TARGETS " " targets)
  set(runtime tensormill_${name}_runtime)
  tensormill_gpu_objects(${runtime} vendor/runtime.cc vendor/${name}.cc)
  target_compile_definitions(${runtime} PRIVATE ${macro} TENSORMILL_GPU_TARGETS="${targets}")
  target_link_libraries(${runtime} PUBLIC ${ARG_LIBRARIES})

  foreach(source IN LISTS TENSORMILL_GPU_KERNELS ITEMS ${CMAKE_CURRENT_SOURCE_DIR}/vendor/sort.cu)
    cmake_path(GET source STEM stem)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${stem}.${name}.o)
    add_custom_command(OUTPUT ${object}
      COMMAND ${ARG_COMPILE} -std=c++17 -DNDEBUG -D${macro} -I${PROJECT_SOURCE_DIR}
        -I${TENSORMILL_LISTS_DIR} -MD -MF ${object}.d -c ${source} -o ${object}
      DEPENDS ${source}
      DEPFILE ${object}.d
      COMMENT "Compiling ${stem} for ${name} (${targets})"
      COMMAND_EXPAND_LISTS VERBATIM)
    list(APPEND objects ${object})
  endforeach()
  tensormill_gpu_module(${name} ${runtime} ${objects})
endfunction()
