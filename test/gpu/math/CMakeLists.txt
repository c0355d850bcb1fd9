pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)

add_executable(math_test math_test.c ${PROJECT_SOURCE_DIR}/lowering/gpu/math/math.c)
set_target_properties(math_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(math_test PRIVATE PkgConfig::cmocka m)
add_test(NAME gpu.math COMMAND math_test)
