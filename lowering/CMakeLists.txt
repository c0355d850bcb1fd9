qopt_component(lowering
  buffers.c elementwise.c emit.c emit_structure.c entry.c formats.c jit.c kernel.c launch_bag.c
  launch_conv.c launch_linear.c launch_report.c launch_sequence.c library.c lowering.c native.c
  position.c pull.c schedule.c size_checks.c sweep.c transcendental.c weights.c x86.c)
