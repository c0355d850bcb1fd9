target_sources(qopt_runtime PRIVATE conv.c direct.c general.c image.c splitting.c winograd.c)
foreach(isa portable avx2 avx2_vnni avx512 avx512_vnni neon)
  qopt_add_kernel(qopt_tile_kernel ${isa} isa/kernel.c QOPT_DOT=QOPT_DOT_I16)
endforeach()
