add_library(qopt SHARED
  check.c files.c input.c leeway.c library.c output.c pipeline.c program.c reference_module.c report.c
  borrowed.c cache.c custom.c error_report.c progress.c report_html.c trial.c)
qopt_embed(qopt report.css qopt_report_style)
get_property(components GLOBAL PROPERTY QOPT_COMPONENTS)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_libraries(qopt PUBLIC qopt_runtime PRIVATE ${components})
target_compile_definitions(qopt PRIVATE QOPT_VERSION="${PROJECT_VERSION}"
                           QOPT_MLIR_PDLL="${QOPT_MLIR_PDLL}")
target_link_options(qopt PRIVATE LINKER:--version-script=${exports} LINKER:--build-id
                    LINKER:--gc-sections LINKER:-z,nodelete)
set_target_properties(qopt PROPERTIES SOVERSION 1 EXPORT_NAME compiler LINK_DEPENDS ${exports})
