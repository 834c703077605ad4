cmake_minimum_required(VERSION 4.4)
project(qcc VERSION 0.1.0 DESCRIPTION "quantizing compiler for ONNX models" LANGUAGES C)

if(NOT (CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_C_COMPILER_VERSION VERSION_GREATER_EQUAL 16) AND
   NOT (CMAKE_C_COMPILER_ID STREQUAL Clang AND CMAKE_C_COMPILER_VERSION VERSION_GREATER_EQUAL 22))
  message(FATAL_ERROR "qcc needs GCC 16 or Clang 22, and ${CMAKE_C_COMPILER} is "
                      "${CMAKE_C_COMPILER_ID} ${CMAKE_C_COMPILER_VERSION}")
endif()

set(CMAKE_C_STANDARD 23)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON) # the program and libqcc are linked from the same objects
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()

set(QCC_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")
option(QCC_UNIT_TESTS "Build the unit tests" ON)
option(QCC_FUZZ "Build the fuzzers; needs clang, and QCC_SANITIZE" OFF)

include(GNUInstallDirs)
include(cmake/module.cmake)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

# In order of dependency.
foreach(directory
    runtime/support proto runtime/tensor runtime/quant runtime/ir runtime/onnx runtime/backend
    runtime/dataset runtime/statistics runtime/engine runtime/execute
    runtime/passes/canonicalize runtime/passes/calibrate runtime/passes/rounding
    runtime/passes/quantize runtime/passes/evaluate runtime/passes/task_metric
    runtime/passes/mixed_precision runtime/passes/check
    runtime/pipeline runtime/rule_test grammar compiler compiler/lsp compiler/driver)
  add_subdirectory(${directory})
endforeach()
if(QCC_UNIT_TESTS OR QCC_FUZZ)
  add_subdirectory(tests/fuzz)
endif()

include(cmake/install.cmake)
