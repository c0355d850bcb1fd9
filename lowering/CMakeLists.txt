file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.c */*.c)
qopt_component(lowering ${sources})

# GPU kernels link the math functions as LLVM IR, which the clang of libqopt's own LLVM makes.
find_program(QOPT_CLANG clang HINTS ${QOPT_LLVM_PREFIX}/bin NO_DEFAULT_PATH REQUIRED)
file(GLOB math_sources CONFIGURE_DEPENDS gpu/math/*)
add_custom_command(OUTPUT gpu_math.ll DEPENDS ${math_sources} VERBATIM
  COMMAND ${QOPT_CLANG} --target=nvptx64-nvidia-cuda -O2 -ffreestanding -ffp-contract=off -S
          -emit-llvm math.c -o ${CMAKE_CURRENT_BINARY_DIR}/gpu_math.ll
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/gpu/math)
qopt_embed(qopt_lowering ${CMAKE_CURRENT_BINARY_DIR}/gpu_math.ll qopt_gpu_math_text)
