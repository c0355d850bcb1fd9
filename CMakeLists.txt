cmake_minimum_required(VERSION 3.25)

if(NOT CMAKE_C_COMPILER AND NOT DEFINED ENV{CC})
  find_program(CMAKE_C_COMPILER NAMES clang-22 cc)
endif()
project(qopt VERSION 0.1.0 LANGUAGES C)

option(QOPT_BUILD_COMPILER "Build libqopt and the tools, not only the runtime" ON)
option(QOPT_BUILD_TESTS "Build the C tests" ON)
option(QOPT_WERROR "Treat warnings as errors" OFF)
option(QOPT_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
set(QOPT_ENV "${PROJECT_SOURCE_DIR}/build/env" CACHE PATH "The prefix that holds oneDNN and DLPack")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# The numerics contract forbids fusing a multiply into an add behind our back.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffp-contract=off
                    $<$<BOOL:${QOPT_WERROR}>:-Werror>)
if(QOPT_SANITIZE)
  # The check of function types reads a tag in front of the callee, which generated code lacks.
  add_compile_options(-fsanitize=address,undefined -fno-sanitize=function -fno-sanitize-recover=all)
  add_compile_options(-Wno-pass-failed) # The checks keep loops from being vectorized.
  add_link_options(-fsanitize=address,undefined)
else() # A sanitizer's own symbols come from the executable.
  add_link_options(LINKER:--no-undefined)
endif()
add_compile_definitions(_GNU_SOURCE)
include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include
                    ${PROJECT_BINARY_DIR}/include)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(QOPT_ISA_LEVELS portable neon neon-dotprod neon-i8mm)
else()
  set(QOPT_ISA_LEVELS portable avx2 avx2-vnni avx512 avx512-vnni avx512-bf16)
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

# The public headers use DLPack, so they carry a copy of its header.
file(GLOB site_packages ${QOPT_ENV}/lib/python3*/site-packages)
find_file(QOPT_DLPACK_HEADER dlpack/dlpack.h HINTS ${QOPT_ENV}/include ${site_packages}
          PATH_SUFFIXES tvm_ffi/include REQUIRED)
configure_file(${QOPT_DLPACK_HEADER} ${PROJECT_BINARY_DIR}/include/qopt/dlpack.h COPYONLY)

add_subdirectory(runtime)
add_subdirectory(bench)
if(QOPT_BUILD_COMPILER)
  include(cmake/Toolchain.cmake)
  add_subdirectory(dialect)
  add_subdirectory(import)
  add_subdirectory(passes)
  add_subdirectory(lowering)
  add_subdirectory(calibration)
  add_subdirectory(api)
  add_subdirectory(provider)
  add_subdirectory(tools)
  include(cmake/StaticLlvm.cmake)
endif()
if(QOPT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(test/runtime)
  if(CMAKE_CROSSCOMPILING)
    add_subdirectory(test/arm)
  else()
    add_subdirectory(test/gpu/standin)
    add_subdirectory(test/gpu/math)
  endif()
  if(QOPT_BUILD_COMPILER)
    add_subdirectory(test/api)
    add_subdirectory(test/fuzz)
  endif()
endif()
include(cmake/Install.cmake)
