target_sources(qopt_runtime PRIVATE experts.c gather.c routes.c)
