find_package(GTest CONFIG REQUIRED)

add_subdirectory(reference)
add_subdirectory(kernels)
add_subdirectory(server)
add_subdirectory(client)
add_subdirectory(fuzz)
