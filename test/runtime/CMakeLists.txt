if(CMAKE_CROSSCOMPILING) # tools/dev has put the other architecture's library there.
  add_library(PkgConfig::cmocka SHARED IMPORTED)
  set_target_properties(PkgConfig::cmocka PROPERTIES
    IMPORTED_LOCATION ${QOPT_CROSS_CMOCKA}/libcmocka.so.0 INTERFACE_INCLUDE_DIRECTORIES ${QOPT_CROSS_CMOCKA})
else()
  pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)
endif()

add_executable(with_isa with_isa.c)
set_target_properties(with_isa PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(with_isa PRIVATE qopt_runtime)

# qopt_isa_test(NAME LEVEL TARGET ARGUMENTS...) adds a test that a CPU without LEVEL skips. A
# cross build runs it on an emulated CPU with just that level.
function(qopt_isa_test name level target)
  if(NOT CMAKE_CROSSCOMPILING)
    add_test(NAME ${name} COMMAND with_isa ${level} $<TARGET_FILE:${target}> ${ARGN})
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
  elseif(NOT level STREQUAL portable)
    add_test(NAME ${name} COMMAND ${PROJECT_SOURCE_DIR}/test/arm/emulate ${level}
                                  $<TARGET_FILE:${target}> ${ARGN})
  endif()
endfunction()

# qopt_runtime_test(NAME [SHARED] [EACH_ISA | ISA LEVEL] [SOURCES ...]) builds NAME_test.c. It links
# the runtime's objects, or with SHARED the library.
function(qopt_runtime_test name)
  cmake_parse_arguments(test "EACH_ISA;SHARED" ISA SOURCES ${ARGN})
  add_executable(${name}_test ${name}_test.c ${test_SOURCES})
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(${name}_test PRIVATE PkgConfig::cmocka m Threads::Threads
                        $<IF:$<BOOL:${test_SHARED}>,qopt_runtime,qopt_runtime_objects>)
  if(test_EACH_ISA)
    foreach(isa ${QOPT_ISA_LEVELS})
      qopt_isa_test(${name}.${isa} ${isa} ${name}_test)
    endforeach()
  elseif(test_ISA)
    qopt_isa_test(${name} ${test_ISA} ${name}_test)
  else()
    add_test(NAME ${name} COMMAND ${name}_test)
  endif()
endfunction()
qopt_runtime_test(matmul EACH_ISA SOURCES matmul_support.c)
qopt_runtime_test(direct EACH_ISA SOURCES conv_support.c matmul_support.c)
if(avx2 IN_LIST QOPT_ISA_LEVELS)
  qopt_runtime_test(split EACH_ISA SOURCES conv_support.c matmul_support.c)
  qopt_runtime_test(winograd EACH_ISA SOURCES conv_support.c matmul_support.c)
  qopt_runtime_test(amx_trial EACH_ISA)
else() # Arm's higher levels have none of these regimes.
  qopt_runtime_test(winograd ISA neon SOURCES conv_support.c matmul_support.c)
endif()
qopt_runtime_test(attention EACH_ISA)
qopt_runtime_test(bag EACH_ISA)
qopt_runtime_test(experts EACH_ISA SOURCES matmul_support.c)
qopt_runtime_test(autocast)
qopt_runtime_test(team)
qopt_runtime_test(call)

# qopt_race_test(NAME SOURCES...) runs NAME_test.c again under ThreadSanitizer, with just the
# runtime's sources that it needs.
function(qopt_race_test name)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/runtime/ OUTPUT_VARIABLE sources)
  add_executable(${name}_race_test ${name}_test.c ${sources})
  set_target_properties(${name}_race_test PROPERTIES EXPORT_COMPILE_COMMANDS OFF
                        RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_compile_options(${name}_race_test PRIVATE -fsanitize=thread)
  target_compile_definitions(${name}_race_test PRIVATE IS_RACE_TEST)
  target_link_options(${name}_race_test PRIVATE -fsanitize=thread)
  target_link_libraries(${name}_race_test PRIVATE PkgConfig::cmocka m gomp Threads::Threads
                        ${CMAKE_DL_LIBS})
  add_test(NAME ${name}.races COMMAND ${name}_race_test)
endfunction()
if(NOT QOPT_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  qopt_race_test(autocast module/autocast.c descriptor.c format.c lock.c quantizer.c recipe.c
                 status.c)
  qopt_race_test(team exec/beacon.c exec/parallel.c exec/team.c exec/trace.c memory.c status.c)
endif()
if(TARGET qopt_onednn)
  qopt_runtime_test(onednn SHARED ISA avx512-bf16 SOURCES matmul_support.c)
  # Sanitizers load a C++ library first, and it must be the one that oneDNN was built for.
  cmake_path(GET QOPT_DNNL_LIBRARY PARENT_PATH dnnl_folder)
  set_tests_properties(onednn PROPERTIES
                       ENVIRONMENT "QOPT_ONEDNN=always;LD_LIBRARY_PATH=${dnnl_folder}")
else()
  add_test(NAME onednn COMMAND sh -c "echo 'this build has no oneDNN'; exit 77")
  set_tests_properties(onednn PROPERTIES SKIP_RETURN_CODE 77)
endif()
qopt_runtime_test(format)
qopt_runtime_test(parallel EACH_ISA)
