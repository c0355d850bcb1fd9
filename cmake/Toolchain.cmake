# Finds what the compiler links, and defines the helpers that its folders use.
find_program(QOPT_LLVM_CONFIG NAMES llvm-config-22 REQUIRED)
execute_process(COMMAND ${QOPT_LLVM_CONFIG} --prefix OUTPUT_VARIABLE QOPT_LLVM_PREFIX
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_program(QOPT_MLIR_PDLL mlir-pdll HINTS ${QOPT_LLVM_PREFIX}/bin REQUIRED)
pkg_check_modules(jansson REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET libzip)

set(capi_libraries IR Transforms RegisterEverything IRDL Target LLVM Linalg Quant)
list(TRANSFORM capi_libraries REPLACE ".+" "${QOPT_LLVM_PREFIX}/lib/libMLIRCAPI\\0.a")

add_library(qopt_dependencies INTERFACE)
target_include_directories(qopt_dependencies SYSTEM INTERFACE ${QOPT_LLVM_PREFIX}/include)
target_link_libraries(qopt_dependencies INTERFACE
  "$<LINK_GROUP:RESCAN,${capi_libraries}>" ${QOPT_LLVM_PREFIX}/lib/libMLIR.so
  ${QOPT_LLVM_PREFIX}/lib/libLLVM.so stdc++ m PkgConfig::jansson PkgConfig::libzip qopt_runtime)

# qopt_component(NAME SOURCES...) compiles one folder of libqopt.
function(qopt_component name)
  add_library(qopt_${name} OBJECT ${ARGN})
  target_link_libraries(qopt_${name} PUBLIC qopt_dependencies)
  set_property(GLOBAL APPEND PROPERTY QOPT_COMPONENTS qopt_${name})
endfunction()

# qopt_embed(TARGET FILE SYMBOL) gives TARGET the text of FILE as `const char SYMBOL[]`.
function(qopt_embed target file symbol)
  cmake_path(ABSOLUTE_PATH file)
  add_custom_command(OUTPUT ${symbol}.c DEPENDS ${file} VERBATIM
    COMMAND ${CMAKE_COMMAND} -DINPUT=${file} -DOUTPUT=${symbol}.c -DSYMBOL=${symbol}
            -P ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake)
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.c)
endfunction()

# qopt_embed_pdll(TARGET NAME) compiles NAME.pdll to PDL and embeds it as qopt_NAME_pdl.
function(qopt_embed_pdll target name)
  file(GLOB included CONFIGURE_DEPENDS *.pdll)
  add_custom_command(OUTPUT ${name}.pdl.mlir DEPENDS ${included} VERBATIM
    COMMAND ${CMAKE_COMMAND} -DPDLL=${QOPT_MLIR_PDLL} -DINCLUDE=${PROJECT_SOURCE_DIR}
            -DINPUT=${CMAKE_CURRENT_SOURCE_DIR}/${name}.pdll -DOUTPUT=${name}.pdl.mlir
            -P ${PROJECT_SOURCE_DIR}/cmake/CompilePdll.cmake)
  qopt_embed(${target} ${CMAKE_CURRENT_BINARY_DIR}/${name}.pdl.mlir qopt_${name}_pdl)
endfunction()
