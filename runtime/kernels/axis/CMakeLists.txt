target_sources(qopt_runtime PRIVATE argsort.c axis.c scatter_reduce.c)
