add_library(qopt SHARED
  borrowed.c cache.c custom.c files.c input.c library.c output.c pipeline.c program.c progress.c
  reference_module.c check/check.c check/leeway.c check/trial.c
  report/error_report.c report/report.c report/report_html.c)
qopt_embed(qopt report/report.css qopt_report_style)
get_property(components GLOBAL PROPERTY QOPT_COMPONENTS)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_libraries(qopt PUBLIC qopt_runtime PRIVATE ${components})
target_compile_definitions(qopt PRIVATE QOPT_VERSION="${PROJECT_VERSION}"
                           QOPT_MLIR_PDLL="${QOPT_MLIR_PDLL}")
target_link_options(qopt PRIVATE LINKER:--version-script=${exports} LINKER:--build-id
                    LINKER:--gc-sections LINKER:-z,nodelete)
set_target_properties(qopt PROPERTIES SOVERSION 1 EXPORT_NAME compiler LINK_DEPENDS ${exports})
