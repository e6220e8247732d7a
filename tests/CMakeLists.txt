find_package(GTest CONFIG REQUIRED)

add_subdirectory(reference)
add_subdirectory(kernels)
add_subdirectory(server)
add_subdirectory(client)
add_subdirectory(fuzz)

# The tests that preload it compile it themselves. This lets clang-tidy see it.
add_library(fake_kfd OBJECT EXCLUDE_FROM_ALL e2e/fake_kfd.cc)
target_link_libraries(fake_kfd PRIVATE tensormill_options)
# linux/kfd_ioctl.h includes this for its integer types, and Debian 12 does not have it.
file(CONFIGURE OUTPUT fake_kfd/drm/drm.h CONTENT "#include <linux/types.h>\n")
target_include_directories(fake_kfd SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/fake_kfd)
