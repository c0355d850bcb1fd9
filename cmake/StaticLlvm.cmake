# A second link of libqopt's objects for the wheel, with LLVM and MLIR inside it and hidden.
# Only tools/make_wheel.py asks for this target.
get_property(components GLOBAL PROPERTY QOPT_COMPONENTS)
list(TRANSFORM components REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
add_library(qopt_static_llvm SHARED EXCLUDE_FROM_ALL
  $<TARGET_OBJECTS:qopt> ${objects} cmake/static_llvm.c)
set_target_properties(qopt_static_llvm PROPERTIES
  OUTPUT_NAME qopt SOVERSION 1 LINK_DEPENDS "$<TARGET_PROPERTY:qopt,LINK_DEPENDS>"
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/wheel/static-llvm
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN")

# lld takes only the members that are needed, from archives in any order.
file(GLOB archives ${QOPT_LLVM_PREFIX}/lib/libMLIR*.a ${QOPT_LLVM_PREFIX}/lib/libLLVM*.a)
list(FILTER archives EXCLUDE REGEX "(Test|TableGen|Tblgen|BOLT|Exegesis)[^/]*$")
target_link_libraries(qopt_static_llvm PRIVATE
  ${archives} qopt_runtime PkgConfig::jansson PkgConfig::libzip qopt_onnx_schema
  -l:libzstd.so.1 z -l:libstdc++.a m)

# The code cache tells builds of qopt and of LLVM apart by the build ID, which here covers both.
target_link_options(qopt_static_llvm PRIVATE $<TARGET_PROPERTY:qopt,LINK_OPTIONS>
                    -fuse-ld=lld LINKER:--build-id=sha1 LINKER:--strip-all LINKER:--as-needed)
