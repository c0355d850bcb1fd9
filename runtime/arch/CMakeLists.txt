target_sources(qopt_runtime PRIVATE features.c)
