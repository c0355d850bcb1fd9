# Compiles SOURCE for the instruction set ISA into the runtime, with QOPT_KERNEL defined as NAME_ISA.
# It does nothing for another architecture's set. Further arguments are definitions. Kernels are
# optimised in every build type: their loops only make sense unrolled.
function(qopt_add_kernel name isa source)
  string(REPLACE _ - level ${isa})
  if(NOT level IN_LIST QOPT_ISA_LEVELS)
    return()
  endif()
  set(flags_avx2 -mavx2 -mfma -mf16c)
  set(flags_avx2_vnni ${flags_avx2} -mavxvnni)
  set(flags_avx512 ${flags_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl
                   -mprefer-vector-width=512)
  set(flags_avx512_vnni ${flags_avx512} -mavx512vnni)
  set(flags_avx512_bf16 ${flags_avx512_vnni} -mavx512bf16 -mavx512vbmi)
  set(flags_neon_dotprod -march=armv8.2-a+dotprod -mtune=neoverse-n1)
  set(flags_neon_i8mm -march=armv8.2-a+dotprod+i8mm+bf16 -mtune=neoverse-v1)
  add_library(${name}_${isa} OBJECT ${source})
  target_compile_options(${name}_${isa} PRIVATE -O2 ${flags_${isa}})
  target_compile_definitions(${name}_${isa} PRIVATE QOPT_KERNEL=${name}_${isa} ${ARGN}
                             QOPT_IS_PORTABLE=$<STREQUAL:${isa},portable>)
  target_sources(qopt_runtime PRIVATE $<TARGET_OBJECTS:${name}_${isa}>)
  target_sources(qopt_runtime_objects PRIVATE $<TARGET_OBJECTS:${name}_${isa}>)
endfunction()

add_subdirectory(matmul)
add_subdirectory(attention)
add_subdirectory(conv)
add_subdirectory(bag)
add_subdirectory(axis)
add_subdirectory(experts)
