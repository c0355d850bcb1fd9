target_sources(qopt_runtime PRIVATE bag.c)
foreach(isa portable avx2 avx512 neon)
  qopt_add_kernel(qopt_bag_kernel ${isa} kernel.c)
endforeach()
