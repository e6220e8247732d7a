# Builds against an installed Tensormill: cmake -B build -DCMAKE_PREFIX_PATH=where/it/is
cmake_minimum_required(VERSION 3.25)
project(TensormillExamples C CXX)
find_package(Tensormill REQUIRED)

add_executable(call_server call_server.cc)
target_link_libraries(call_server PRIVATE tensormill::client)

add_executable(in_process in_process.cc)
target_link_libraries(in_process PRIVATE tensormill::cpu tensormill::plan)
