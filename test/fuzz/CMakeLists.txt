# The fuzzer links libqopt's objects rather than the library, so that it can use the dialect's
# builders, and so that the linker can redirect calls to trial.c and faults.c.
get_property(components GLOBAL PROPERTY QOPT_COMPONENTS)
add_executable(qopt-fuzz $<TARGET_OBJECTS:qopt>
  faults.c generator.c graph.c main.c shrink.c trial.c
  math_steps.c product_steps.c quantizer_steps.c view_steps.c)
target_link_libraries(qopt-fuzz PRIVATE ${components})
target_link_options(qopt-fuzz PRIVATE LINKER:--gc-sections
  LINKER:--wrap=qopt_entry_call,--wrap=qopt_entry_output_shapes
  LINKER:--wrap=emit_narrow,--wrap=qopt_widened_from)
