tensormill_library(gpu_loader SOURCES loader.cc PUBLIC tensormill::core PRIVATE ${CMAKE_DL_LIBS})
