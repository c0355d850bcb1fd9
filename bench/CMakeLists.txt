add_subdirectory(kernels)

if(TARGET qopt_onednn)
  add_library(qopt_bench MODULE peers/native.c)
  set_target_properties(qopt_bench PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_compile_options(qopt_bench PRIVATE -idirafter ${QOPT_DNNL_INCLUDE})
  target_link_libraries(qopt_bench PRIVATE qopt_runtime ${QOPT_DNNL_LIBRARY})
endif()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_library(qopt_cpuid MODULE peers/cpuid.c)
  set_target_properties(qopt_cpuid PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endif()
