target_sources(qopt_runtime PRIVATE code.c copies.c driver.c launch.c)
