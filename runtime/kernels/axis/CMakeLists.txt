target_sources(qopt_runtime PRIVATE axis.c)
