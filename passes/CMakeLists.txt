qopt_component(passes cleanup.c)
