# How every target of the project is declared.

add_library(tensormill_options INTERFACE)
target_include_directories(tensormill_options INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}> $<INSTALL_INTERFACE:include/tensormill>)
target_include_directories(tensormill_options SYSTEM INTERFACE
  $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/generated>)
target_compile_features(tensormill_options INTERFACE cxx_std_20)
# Results are fixed to the bit, so the compiler may not fuse a product into a sum.
target_compile_options(tensormill_options INTERFACE
  "$<BUILD_INTERFACE:-Wall;-Wextra;-Wno-missing-field-initializers;-ffp-contract=off>"
  $<BUILD_INTERFACE:-fno-semantic-interposition>
  $<BUILD_INTERFACE:$<$<COMPILE_LANG_AND_ID:CXX,Clang>:-Wthread-safety>>
  # With this, checkouts share the compiler's cache.
  $<BUILD_INTERFACE:-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=>
  $<BUILD_INTERFACE:$<$<BOOL:${TENSORMILL_WERROR}>:-Werror>>)

# tensormill_library(NAME SOURCES ... [PUBLIC libraries...] [PRIVATE libraries...])
# makes the static library tensormill::NAME.
function(tensormill_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  add_library(tensormill_${name} STATIC ${ARG_SOURCES})
  add_library(tensormill::${name} ALIAS tensormill_${name})
  target_link_libraries(tensormill_${name}
    PUBLIC tensormill_options ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
endfunction()

# tensormill_test(NAME SOURCES ... LIBRARIES ...) makes a GoogleTest program that ctest runs.
function(tensormill_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE
    tensormill_options ${ARG_LIBRARIES} GTest::gmock GTest::gtest_main)
  # Optimizing GoogleTest's macros triples the build time and gains nothing.
  target_compile_options(${name} PRIVATE -O0)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  if(CMAKE_CROSSCOMPILING_EMULATOR)
    set_tests_properties(${name} PROPERTIES TIMEOUT 7200)
  else()
    set_tests_properties(${name} PROPERTIES TIMEOUT 900)
  endif()
endfunction()
