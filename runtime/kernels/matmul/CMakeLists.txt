target_sources(qopt_runtime PRIVATE
  activations.c amx.c amx_trial.c dequantize.c linear.c plan.c rows.c run.c splitting.c tiling.c)

foreach(isa portable avx2 avx512)
  qopt_add_kernel(qopt_kernel_f32 ${isa} isa/kernel.c QOPT_DOT=QOPT_DOT_F32)
  qopt_add_kernel(qopt_kernel_i16 ${isa} isa/kernel.c QOPT_DOT=QOPT_DOT_I16)
endforeach()
foreach(isa avx2 avx2_vnni avx512 avx512_vnni)
  qopt_add_kernel(qopt_kernel_i8 ${isa} isa/kernel.c QOPT_DOT=QOPT_DOT_I8)
endforeach()
foreach(isa avx2 avx512)
  qopt_add_kernel(qopt_kernel_split ${isa} isa/split.c QOPT_DOT=QOPT_DOT_I8)
endforeach()
qopt_add_kernel(qopt_kernel_bf16 avx512_bf16 isa/kernel.c QOPT_DOT=QOPT_DOT_BF16)
