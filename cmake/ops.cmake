# Turns kernels/ops/list.cmake into sources to build, and into two headers whose macros make
# KernelKind, the union of plans, the Op variant and every switch over them.

# tensormill_op(NAME) declares a step if the folder has an op.h, and a kernel if it has a kernel.h.
# A step with no kernel is planned as other ops' kernels. With HOST_ONLY, the kernel has no GPU form.
function(tensormill_op name)
  set(folder ${PROJECT_SOURCE_DIR}/kernels/ops/${name})
  file(GLOB headers CONFIGURE_DEPENDS ${folder}/op.h ${folder}/kernel.h)
  if(${folder}/op.h IN_LIST headers)
    set(TENSORMILL_OPS ${TENSORMILL_OPS} ${name} PARENT_SCOPE)
  endif()
  if(${folder}/kernel.h IN_LIST headers)
    set(TENSORMILL_KERNELS ${TENSORMILL_KERNELS} ${name} PARENT_SCOPE)
  endif()
  if(HOST_ONLY IN_LIST ARGN)
    set(TENSORMILL_HOST_KERNELS ${TENSORMILL_HOST_KERNELS} ${name} PARENT_SCOPE)
  endif()
endfunction()

# Not with the other generated headers, since what a system header includes gets no warnings.
set(TENSORMILL_LISTS_DIR ${PROJECT_BINARY_DIR}/lists)
target_include_directories(tensormill_options INTERFACE $<BUILD_INTERFACE:${TENSORMILL_LISTS_DIR}>)

# tensormill_write_list(op|kernel NAMES...) fills in kernels/ops/<op|kernel>_list.h.in.
function(tensormill_write_list part)
  foreach(name IN LISTS ARGN)
    set(camel "")
    string(REPLACE _ ";" words ${name})
    foreach(word IN LISTS words)
      string(SUBSTRING ${word} 0 1 initial)
      string(SUBSTRING ${word} 1 -1 rest)
      string(TOUPPER ${initial} initial)
      string(APPEND camel ${initial}${rest})
    endforeach()
    string(APPEND list_includes "#include \"kernels/ops/${name}/${part}.h\"\n")
    string(APPEND list_entries " X(${camel}, ${name})")
    list(APPEND list_structs ${camel}Op)
    if(name IN_LIST TENSORMILL_HOST_KERNELS)
      string(APPEND list_host_entries " X(${camel}, ${name})")
    endif()
  endforeach()
  list(JOIN list_structs ", " list_structs)
  list(LENGTH ARGN list_length)
  set(header kernels/ops/${part}_list.h)
  configure_file(${PROJECT_SOURCE_DIR}/${header}.in ${TENSORMILL_LISTS_DIR}/${header} @ONLY)
endfunction()

function(tensormill_write_op_lists)
  tensormill_write_list(op ${TENSORMILL_OPS})
  tensormill_write_list(kernel ${TENSORMILL_KERNELS})
endfunction()
