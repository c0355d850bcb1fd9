# Reading and writing tensor files needs only the runtime, so a fuzzer can link it alone.
add_library(qopt_tensor_files STATIC
  failure.c file.c tensors/files.c tensors/npy.c tensors/print.c tensors/safetensors.c
  tensors/tensor.c)
target_link_libraries(qopt_tensor_files PUBLIC qopt_runtime PRIVATE PkgConfig::jansson m)

add_library(qopt_tool STATIC command_line.c program.c)
target_link_libraries(qopt_tool PUBLIC qopt qopt_tensor_files)

add_executable(qopt-opt opt.c expectations.c)
add_executable(qopt-compile compile.c)
add_executable(qopt-run run.c)
foreach(tool qopt-opt qopt-compile qopt-run)
  target_link_libraries(${tool} PRIVATE qopt_tool)
endforeach()
