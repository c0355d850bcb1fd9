pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)

# Like any host, it links its own copy of MLIR's C API.
add_executable(embedding_test embedding_test.c)
set_target_properties(embedding_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(embedding_test PRIVATE qopt qopt_dependencies PkgConfig::cmocka)
add_test(NAME embedding COMMAND embedding_test)

# The sanitizers report a leak at its first repetition, and so need few.
add_executable(endurance_test endurance_test.c)
set_target_properties(endurance_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(endurance_test PRIVATE LAYERS="${CMAKE_CURRENT_SOURCE_DIR}/layers.mlir"
                           BREVITY=$<IF:$<BOOL:${QOPT_SANITIZE}>,100,1>)
target_link_libraries(endurance_test PRIVATE qopt PkgConfig::cmocka Threads::Threads)
add_test(NAME endurance COMMAND endurance_test)

# The example is built outside the tree. This gives the linter its flags.
add_library(example_host OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/examples/host/host.c)
target_link_libraries(example_host PRIVATE qopt_dependencies)
