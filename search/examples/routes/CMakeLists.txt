cmake_minimum_required(VERSION 3.16)
project(routes CXX)
set(CMAKE_CXX_STANDARD 17)

add_library(graph STATIC src/network.cpp src/paths.cpp)
add_executable(routes src/main.cpp)
target_link_libraries(routes graph)
