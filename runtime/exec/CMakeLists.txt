target_sources(qopt_runtime PRIVATE beacon.c cpu.c parallel.c team.c trace.c)
