cmake_minimum_required(VERSION 3.13)
project(convoy_examples C)

find_package(convoy 0.1 REQUIRED)
add_executable(layer layer.c)
target_link_libraries(layer PRIVATE convoy::convoy)
