target_sources(qopt_runtime PRIVATE codes.c layout.c pack_codes.c)
