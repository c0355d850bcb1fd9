# A host of its own, built against an installed qopt:
#   cmake -S examples/host -B /tmp/host -DCMAKE_PREFIX_PATH=PREFIX && cmake --build /tmp/host
cmake_minimum_required(VERSION 3.25)
project(host C)

find_package(qopt 0.1 REQUIRED)

# MLIR's C API is a static library over the shared libMLIR, which qopt loads too.
execute_process(COMMAND llvm-config-22 --prefix OUTPUT_VARIABLE llvm OUTPUT_STRIP_TRAILING_WHITESPACE
                COMMAND_ERROR_IS_FATAL ANY)

add_executable(host host.c)
target_include_directories(host SYSTEM PRIVATE ${llvm}/include)
target_link_libraries(host PRIVATE qopt::compiler ${llvm}/lib/libMLIRCAPIIR.a ${llvm}/lib/libMLIR.so
                                   ${llvm}/lib/libLLVM.so stdc++)
