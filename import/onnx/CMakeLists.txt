# The reader is generated from the schema that the onnx package installs.
pkg_check_modules(protobuf_c REQUIRED IMPORTED_TARGET GLOBAL libprotobuf-c)
find_program(QOPT_PROTOC_C protoc-c REQUIRED)
file(GLOB site_packages ${QOPT_ENV}/lib/python3*/site-packages)
find_file(QOPT_ONNX_SCHEMA onnx/onnx.proto HINTS ${site_packages} REQUIRED)
cmake_path(GET QOPT_ONNX_SCHEMA PARENT_PATH schema_folder)

set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_custom_command(OUTPUT ${generated}/onnx.pb-c.c ${generated}/onnx.pb-c.h
  DEPENDS ${QOPT_ONNX_SCHEMA} VERBATIM
  COMMAND ${QOPT_PROTOC_C} --proto_path=${schema_folder} --c_out=${generated} ${QOPT_ONNX_SCHEMA})

add_library(qopt_onnx_schema STATIC ${generated}/onnx.pb-c.c ${generated}/onnx.pb-c.h)
target_include_directories(qopt_onnx_schema SYSTEM PUBLIC ${generated})
target_link_libraries(qopt_onnx_schema PUBLIC PkgConfig::protobuf_c)

qopt_component(onnx
  activations.c arithmetic.c attention.c external.c few_bits.c functions.c fused_attention.c graph.c
  indexing.c known.c lengths.c node.c norms.c ports.c products.c quantization.c rearranging.c
  reductions.c resize.c rotary.c tensor.c views.c windows.c)
target_link_libraries(qopt_onnx PUBLIC qopt_onnx_schema)
