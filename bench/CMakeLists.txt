add_subdirectory(gpu)
add_subdirectory(kernels)
add_subdirectory(transport)
