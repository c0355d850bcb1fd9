target_sources(qopt_runtime PRIVATE conv.c direct.c image.c splitting.c)
