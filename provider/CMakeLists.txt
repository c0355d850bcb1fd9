# libqopt_ort reaches ONNX Runtime only through tables of functions, so it needs just the headers.
find_path(QOPT_ORT_INCLUDE onnxruntime_ep_c_api.h HINTS ${QOPT_ENV}/opt/onnxruntime ${QOPT_ENV}
          PATH_SUFFIXES include/onnxruntime/core/session include/onnxruntime onnxruntime)
if(NOT QOPT_ORT_INCLUDE)
  message(STATUS "ONNX Runtime's C headers were not found, so libqopt_ort is left out")
  return()
endif()

add_library(qopt_ort MODULE
  factory.c graph.c model.c partition.c piece.c report.c scope.c session.c threads.c)
target_include_directories(qopt_ort SYSTEM PRIVATE ${QOPT_ORT_INCLUDE})
target_link_options(qopt_ort PRIVATE LINKER:-z,nodelete)
target_link_libraries(qopt_ort PRIVATE qopt qopt_onnx_schema PkgConfig::jansson Threads::Threads)
set_target_properties(qopt_ort PROPERTIES INSTALL_RPATH "$ORIGIN")
install(TARGETS qopt_ort DESTINATION lib)
