# The fuzzer links libqopt's objects rather than the library, so that it can use the dialect's
# builders, and so that the linker can redirect calls to trial.c, faults.c and emulator.c.
get_property(components GLOBAL PROPERTY QOPT_COMPONENTS)
add_executable(qopt-fuzz $<TARGET_OBJECTS:qopt>
  emulator.c faults.c generator.c graph.c guarded_call.c main.c shrink.c trial.c
  layer_steps.c math_steps.c product_steps.c quantizer_steps.c tile_steps.c view_steps.c)
target_link_libraries(qopt-fuzz PRIVATE ${components})
target_link_options(qopt-fuzz PRIVATE LINKER:--gc-sections
  LINKER:--wrap=qopt_entry_call,--wrap=qopt_entry_output_shapes,--wrap=qopt_program_jit
  LINKER:--wrap=emit_narrow,--wrap=qopt_widened_from)
set(seed 0) # Each run of sixteen seeds is for one instruction set.
foreach(isa ${QOPT_ISA_LEVELS})
  qopt_isa_test(fuzz.${isa} ${isa} qopt-fuzz --seed ${seed} --count 16)
  math(EXPR seed "${seed} + 16")
endforeach()
add_test(NAME fuzz.gpu COMMAND qopt-fuzz --gpu all --count 64)
set_tests_properties(fuzz.gpu PROPERTIES
                     ENVIRONMENT "LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/test/gpu/standin;STANDIN_GPUS=100")

# Built on request. It has its own copy of the readers, compiled for libFuzzer and the sanitizers.
add_executable(qopt-fuzz-readers EXCLUDE_FROM_ALL readers.c ../../runtime/descriptor.c)
foreach(target qopt qopt_tensor_files ${components})
  if(target MATCHES "passes|lowering")
    target_link_libraries(qopt-fuzz-readers PRIVATE ${target})
    continue()
  endif()
  get_target_property(folder ${target} SOURCE_DIR)
  get_target_property(sources ${target} SOURCES)
  list(TRANSFORM sources PREPEND ${folder}/ REGEX "^[^/]")
  list(FILTER sources INCLUDE REGEX "\\.c$")
  target_sources(qopt-fuzz-readers PRIVATE ${sources})
  target_include_directories(qopt-fuzz-readers PRIVATE
                             $<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>)
  target_compile_definitions(qopt-fuzz-readers PRIVATE
                             $<TARGET_PROPERTY:${target},COMPILE_DEFINITIONS>)
  get_target_property(libraries ${target} LINK_LIBRARIES)
  list(REMOVE_ITEM libraries ${components})
  target_link_libraries(qopt-fuzz-readers PRIVATE ${libraries})
  add_dependencies(qopt-fuzz-readers ${target})
endforeach()
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_compile_options(qopt-fuzz-readers PRIVATE -O1 ${sanitizers})
target_link_options(qopt-fuzz-readers PRIVATE ${sanitizers})
