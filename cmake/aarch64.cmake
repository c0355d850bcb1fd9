# A toolchain file for the runtime on AArch64, with Debian's cross libraries:
#   cmake -B build-arm --toolchain cmake/aarch64.cmake && cmake --build build-arm
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER clang-22)
set(CMAKE_C_COMPILER_TARGET aarch64-linux-gnu)
set(CMAKE_EXE_LINKER_FLAGS_INIT -fuse-ld=lld)
set(CMAKE_SHARED_LINKER_FLAGS_INIT -fuse-ld=lld)
set(CMAKE_FIND_ROOT_PATH /usr/aarch64-linux-gnu)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_CROSSCOMPILING_EMULATOR ${CMAKE_CURRENT_LIST_DIR}/../test/arm/emulate neon)
option(QOPT_BUILD_COMPILER "Build libqopt and the tools, not only the runtime" OFF)
option(QOPT_BUILD_TESTS "Build the C tests" OFF)
