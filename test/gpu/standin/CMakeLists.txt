# A stand-in for NVIDIA's driver, which interprets PTX. It shares no code with qopt.
add_library(standin SHARED
  decode.c decode_arithmetic.c driver.c floats.c global_memory.c integers.c launch.c numbers.c
  operands.c parse.c shared_memory.c thread.c tokens.c)
set_target_properties(standin PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(standin PRIVATE -O2)
target_link_libraries(standin PRIVATE m Threads::Threads)

pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)
foreach(name arithmetic driver kernel)
  add_executable(standin_${name}_test ${name}_test.c test_support.c)
  set_target_properties(standin_${name}_test PROPERTIES
                        RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(standin_${name}_test PRIVATE standin PkgConfig::cmocka)
  # An RPATH, unlike a RUNPATH, wins over a real driver in LD_LIBRARY_PATH.
  target_link_options(standin_${name}_test PRIVATE LINKER:--disable-new-dtags)
  add_test(NAME standin.${name} COMMAND standin_${name}_test)
endforeach()
