target_sources(qopt_runtime PRIVATE
  autocast.c call.c guards.c loader.c module.c slow_paths.c stopwatch.c tensor.c traced_call.c)
