target_sources(qopt_runtime PRIVATE attention.c)
# The loops that gain from unrolling ask for it. The others are short, and would only grow.
add_compile_options(-fno-unroll-loops)
foreach(isa portable avx2 avx512 neon)
  qopt_add_kernel(qopt_attention_f32 ${isa} kernel.c QOPT_DOT=QOPT_DOT_F32)
endforeach()
foreach(isa avx512_bf16 neon_i8mm)
  qopt_add_kernel(qopt_attention_bf16 ${isa} kernel.c QOPT_DOT=QOPT_DOT_BF16)
endforeach()
