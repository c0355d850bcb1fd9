# Compiles SOURCE for the instruction set ISA into the runtime, with QOPT_KERNEL defined as NAME_ISA.
# Further arguments are definitions. Kernels are optimised in every build type: their loops only
# make sense unrolled.
function(qopt_add_kernel name isa source)
  if(NOT isa STREQUAL portable AND NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    return()
  endif()
  set(flags_avx2 -mavx2 -mfma -mf16c)
  set(flags_avx2_vnni ${flags_avx2} -mavxvnni)
  set(flags_avx512 ${flags_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl
                   -mprefer-vector-width=512)
  set(flags_avx512_vnni ${flags_avx512} -mavx512vnni)
  set(flags_avx512_bf16 ${flags_avx512_vnni} -mavx512bf16 -mavx512vbmi)
  add_library(${name}_${isa} OBJECT ${source})
  target_compile_options(${name}_${isa} PRIVATE -O2 ${flags_${isa}})
  target_compile_definitions(${name}_${isa} PRIVATE QOPT_KERNEL=${name}_${isa} ${ARGN})
  target_sources(qopt_runtime PRIVATE $<TARGET_OBJECTS:${name}_${isa}>)
  target_sources(qopt_runtime_objects PRIVATE $<TARGET_OBJECTS:${name}_${isa}>)
endfunction()

add_subdirectory(matmul)
add_subdirectory(attention)
add_subdirectory(conv)
add_subdirectory(bag)
add_subdirectory(axis)
