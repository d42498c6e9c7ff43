# find_package(TorchFakegen): see docs/cpp.md.
#
#   fakegen_generate(<target> [SPEC file...] [LIBRARY name...] [RULES file...]
#                    [NAME package] [SHARDS n] [INSTALL_DIR dir] [NO_FORMAT])
#   fakegen_add_library(<target> [OBJECT] [DEPLOY] <the same options>)
#
# Both set <target>_DIR, <target>_SOURCES, <target>_DEPLOY_SOURCES and <target>_PYTHON_DIR.

if(CMAKE_VERSION VERSION_LESS 3.20)
  message(FATAL_ERROR "TorchFakegen needs CMake 3.20 or newer")
endif()
cmake_policy(PUSH)
cmake_policy(VERSION 3.20...3.31)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
set(TorchFakegen_PYTHON "${Python_EXECUTABLE}" CACHE INTERNAL "")

function(_fakegen_link target scope name folder)
  find_library(_fakegen_library ${name} PATHS "${folder}" NO_DEFAULT_PATH REQUIRED)
  target_link_libraries(${target} ${scope} "${_fakegen_library}")
  # NO_CACHE needs CMake 3.21.
  unset(_fakegen_library CACHE)
endfunction()

# find_package(Torch) wants the CUDA toolkit with a CUDA wheel, and a fake needs none of it.
if(NOT TARGET TorchFakegen::torch)
  if(NOT TorchFakegen_TORCH_DIR)
    execute_process(
      COMMAND "${Python_EXECUTABLE}" -X utf8 -c
        "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
      OUTPUT_VARIABLE TorchFakegen_TORCH_DIR OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  endif()
  if(TorchFakegen_TORCH_DIR)
    add_library(TorchFakegen::torch INTERFACE IMPORTED GLOBAL)
    target_compile_features(TorchFakegen::torch INTERFACE cxx_std_20)
    target_include_directories(TorchFakegen::torch INTERFACE
      "${TorchFakegen_TORCH_DIR}/include" "${TorchFakegen_TORCH_DIR}/include/torch/csrc/api/include")
    foreach(name c10 torch_cpu)
      _fakegen_link(TorchFakegen::torch INTERFACE ${name} "${TorchFakegen_TORCH_DIR}/lib")
    endforeach()
  endif()
endif()

# A list would cut such a path in two, and the files would go to some other folder.
function(_fakegen_check_path target path)
  set(pair "${path};end")
  list(LENGTH pair length)
  if(path MATCHES ";" OR NOT length EQUAL 2)
    message(FATAL_ERROR
      "${target}: CMake cannot keep a path with `;` or an unmatched bracket in a list: ${path}")
  endif()
endfunction()

function(fakegen_generate target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "NO_FORMAT" "NAME;SHARDS;INSTALL_DIR" "SPEC;LIBRARY;RULES")
  if(arg_UNPARSED_ARGUMENTS OR NOT (arg_SPEC OR arg_LIBRARY))
    message(FATAL_ERROR "${target}: expected SPEC file... or LIBRARY name..., got: ${ARGN}")
  endif()
  if(NOT arg_NAME)
    set(arg_NAME fakes)
  endif()
  if(NOT arg_INSTALL_DIR)
    set(arg_INSTALL_DIR "${target}")
  endif()
  get_filename_component(folder "${arg_INSTALL_DIR}" ABSOLUTE BASE_DIR "${CMAKE_CURRENT_BINARY_DIR}")
  _fakegen_check_path(${target} "${folder}")
  get_filename_component(package "${CMAKE_CURRENT_FUNCTION_LIST_DIR}" DIRECTORY)
  get_filename_component(root "${package}" DIRECTORY)

  # Run the copy of the tool that this file belongs to, installed or not.
  set(tool "${TorchFakegen_PYTHON}" "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/run.py" --name "${arg_NAME}")
  if(DEFINED arg_SHARDS)
    list(APPEND tool --shards "${arg_SHARDS}")
  endif()
  execute_process(
    COMMAND ${tool} --dry-run --install-dir . --spec "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/empty.yaml"
    WORKING_DIRECTORY "${CMAKE_CURRENT_FUNCTION_LIST_DIR}"
    OUTPUT_VARIABLE names OUTPUT_STRIP_TRAILING_WHITESPACE
    ERROR_VARIABLE errors RESULT_VARIABLE status)
  if(status)
    message(FATAL_ERROR "${target}: fakegen failed under ${TorchFakegen_PYTHON}:\n${errors}")
  endif()
  string(REPLACE "\\" "/" names "${names}")
  string(REPLACE "\n" ";" names "${names}")
  set(outputs "")
  set(sources "")
  set(deploy_sources "")
  foreach(name IN LISTS names)
    list(APPEND outputs "${folder}/${name}")
    if(name MATCHES "^cpp/[^/]*[.]cpp$" AND NOT name MATCHES "Everything")
      list(APPEND sources "${folder}/${name}")
    endif()
    if(name MATCHES "^cpp/(deploy/.*|Runtime|Derived)[.]cpp$" AND NOT name MATCHES "Everything")
      list(APPEND deploy_sources "${folder}/${name}")
    endif()
  endforeach()

  # An upgrade of the tool may change the outputs, and their names.
  file(GLOB_RECURSE inputs "${package}/*.py" "${package}/templates/*" "${package}/yaml/*")
  if(NOT EXISTS "${package}/templates")
    file(GLOB_RECURSE beside "${root}/templates/*" "${root}/yaml/*")
    list(APPEND inputs ${beside})
  endif()
  list(FILTER inputs EXCLUDE REGEX "__pycache__|/gallery/|/yaml/ops[.]yaml$")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${package}/__init__.py")
  foreach(kind SPEC RULES)
    string(TOLOWER "--${kind}" flag)
    foreach(file IN LISTS arg_${kind})
      get_filename_component(file "${file}" ABSOLUTE)
      _fakegen_check_path(${target} "${file}")
      list(APPEND inputs "${file}")
      list(APPEND tool "${flag}" "${file}")
    endforeach()
  endforeach()
  foreach(library IN LISTS arg_LIBRARY)
    list(APPEND tool --library "${library}")
  endforeach()
  if(arg_NO_FORMAT)
    list(APPEND tool --no-format)
  endif()

  # The stamp is the OUTPUT and the sources are byproducts, so an unchanged one is not rebuilt.
  set(stamp "${CMAKE_CURRENT_BINARY_DIR}/${target}.stamp")
  add_custom_command(
    OUTPUT "${stamp}"
    BYPRODUCTS ${outputs}
    COMMAND ${tool} --install-dir "${folder}"
    COMMAND "${CMAKE_COMMAND}" -E touch "${stamp}"
    DEPENDS ${inputs}
    COMMENT "Generating fake kernels for ${target}"
    VERBATIM)
  add_custom_target(${target} ALL DEPENDS "${stamp}")
  if(NOT CMAKE_GENERATOR MATCHES "Ninja")
    string(TOUPPER "${arg_NAME}_OUTPUTS" variable)
    add_custom_target(${target}_deleted
      COMMAND "${CMAKE_COMMAND}" "-DFOLDER=${folder}" "-DSTAMP=${stamp}" "-DVARIABLE=${variable}"
        -P "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/NoticeDeleted.cmake"
      VERBATIM)
    add_dependencies(${target} ${target}_deleted)
  endif()
  set(${target}_DIR "${folder}" PARENT_SCOPE)
  set(${target}_SOURCES "${sources}" PARENT_SCOPE)
  set(${target}_DEPLOY_SOURCES "${deploy_sources}" PARENT_SCOPE)
  set(${target}_PYTHON_DIR "${folder}/python" PARENT_SCOPE)
endfunction()

function(fakegen_add_library target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "OBJECT;DEPLOY" "" "")
  if(NOT TARGET TorchFakegen::torch)
    message(FATAL_ERROR "${TorchFakegen_PYTHON} has no torch; "
      "set Python_EXECUTABLE, or TorchFakegen_TORCH_DIR to a libtorch")
  endif()
  set(generated ${target}_generated)
  fakegen_generate(${generated} ${arg_UNPARSED_ARGUMENTS})
  set(kind SHARED)
  if(arg_OBJECT)
    set(kind OBJECT)
  endif()
  if(arg_DEPLOY)
    add_library(${target} ${kind} ${${generated}_DEPLOY_SOURCES})
  else()
    add_library(${target} ${kind} ${${generated}_SOURCES})
  endif()
  add_dependencies(${target} ${generated})
  target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${${generated}_DIR}/cpp>")
  target_link_libraries(${target} PUBLIC TorchFakegen::torch)
  if(arg_DEPLOY)
    # A compiled package may need it, and it brings the CUDA backend if there is one.
    get_target_property(torch_libraries TorchFakegen::torch INTERFACE_LINK_LIBRARIES)
    list(GET torch_libraries 0 c10)
    get_filename_component(torch_folder "${c10}" DIRECTORY)
    _fakegen_link(${target} PUBLIC torch "${torch_folder}")
  endif()
  # Two libraries made from different specs have kernels of the same name.
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden CXX_SCAN_FOR_MODULES OFF)
  if(kind STREQUAL "SHARED" AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
    # Nothing refers to the library by a symbol, so the linker would drop it from an executable.
    target_link_options(${target} INTERFACE "LINKER:--no-as-needed")
  endif()
  foreach(name DIR SOURCES DEPLOY_SOURCES PYTHON_DIR)
    set(${target}_${name} "${${generated}_${name}}" PARENT_SCOPE)
  endforeach()
endfunction()

cmake_policy(POP)
