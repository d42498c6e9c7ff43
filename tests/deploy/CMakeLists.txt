cmake_minimum_required(VERSION 3.20)
project(deployment CXX)
find_package(TorchFakegen REQUIRED)

add_library(ops SHARED ops.cpp)
target_link_libraries(ops PRIVATE TorchFakegen::torch)

fakegen_add_library(shims SPEC "${SPEC}" SHARDS 1 DEPLOY)
target_compile_options(shims PRIVATE -Wall -Wextra -Werror)

add_executable(serve main.cpp)
target_link_libraries(serve PRIVATE shims ${CMAKE_DL_LIBS})
