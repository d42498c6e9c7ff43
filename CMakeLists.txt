# The demo op library: the kernels in demo/, with the definitions and fakes of yaml/ops.yaml.
cmake_minimum_required(VERSION 3.20)
project(fakegen_demo CXX)

# The environment that tools/demo and tools/test make, unless another is given or active.
if(NOT DEFINED Python_EXECUTABLE AND NOT DEFINED ENV{VIRTUAL_ENV}
   AND EXISTS "${PROJECT_SOURCE_DIR}/.venv/bin/python")
  set(Python_EXECUTABLE "${PROJECT_SOURCE_DIR}/.venv/bin/python")
endif()
find_package(TorchFakegen REQUIRED PATHS "${PROJECT_SOURCE_DIR}/codegen/cmake" NO_DEFAULT_PATH)

fakegen_add_library(demo_ops SPEC yaml/ops.yaml INSTALL_DIR generated)
target_sources(demo_ops PRIVATE demo/kernels.cpp)
target_compile_options(demo_ops PRIVATE -Wall -Wextra -Werror)
