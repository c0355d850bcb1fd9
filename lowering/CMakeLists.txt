qopt_component(lowering
  buffers.c elementwise.c emit.c emit_structure.c entry.c formats.c jit.c kernel.c kernel_sizes.c
  launch_bag.c launch_conv.c launch_linear.c launch_report.c launch_sequence.c library.c llvm.c
  lowering.c native.c position.c pull.c reduce.c schedule.c size_checks.c strips.c sweep.c
  transcendental.c x86.c object/elf.c weights/store.c weights/table.c weights/weight.c
  gpu/block.c gpu/casts.c gpu/kernel.c gpu/launch.c gpu/nvvm.c gpu/ptx.c gpu/sweep.c)

# GPU kernels link the math functions as LLVM IR, which the clang of libqopt's own LLVM makes.
find_program(QOPT_CLANG clang HINTS ${QOPT_LLVM_PREFIX}/bin NO_DEFAULT_PATH REQUIRED)
file(GLOB math_sources CONFIGURE_DEPENDS gpu/math/*)
add_custom_command(OUTPUT gpu_math.ll DEPENDS ${math_sources} VERBATIM
  COMMAND ${QOPT_CLANG} --target=nvptx64-nvidia-cuda -O2 -ffreestanding -ffp-contract=off -S
          -emit-llvm math.c -o ${CMAKE_CURRENT_BINARY_DIR}/gpu_math.ll
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/gpu/math)
qopt_embed(qopt_lowering ${CMAKE_CURRENT_BINARY_DIR}/gpu_math.ll qopt_gpu_math_text)
