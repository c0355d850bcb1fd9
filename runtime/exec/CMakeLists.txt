target_sources(qopt_runtime PRIVATE cpu.c parallel.c)
