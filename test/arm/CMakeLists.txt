# The programs through which tests on another architecture run code for Arm.
configure_file(emulate ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/emulate COPYONLY)
add_executable(call call.c)
add_executable(guest guest.c ../fuzz/guarded_call.c)
add_executable(generate ${PROJECT_SOURCE_DIR}/examples/generate.c)
foreach(program call guest generate)
  target_link_libraries(${program} PRIVATE qopt_runtime m)
endforeach()
