find_package(OpenSSL REQUIRED)

tensormill_library(access SOURCES credentials.cc PUBLIC tensormill::core PRIVATE OpenSSL::SSL)
