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

qopt_component(onnx ${generated}/onnx.pb-c.c
  arithmetic.c external.c graph.c known.c layers.c lengths.c node.c products.c quantization.c tensor.c
  views.c windows.c)
target_include_directories(qopt_onnx SYSTEM PRIVATE ${generated})
target_link_libraries(qopt_onnx PUBLIC PkgConfig::protobuf_c)
