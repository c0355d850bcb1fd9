# What `cmake --install` lays out. Every path in it is relative, so the prefix may be moved.
include(CMakePackageConfigHelpers)

# Configures cmake/qopt.pc.in as NAME.pc.
function(qopt_install_pkg_config name library description requires)
  configure_file(cmake/qopt.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION lib/pkgconfig)
endfunction()

set(libraries qopt_runtime)
set(headers include/qopt/runtime.h ${PROJECT_BINARY_DIR}/include/qopt/dlpack.h)
qopt_install_pkg_config(qopt-runtime qopt_runtime "Runs libraries compiled by qopt" "")

if(QOPT_BUILD_COMPILER)
  list(APPEND libraries qopt)
  list(APPEND headers include/qopt/compiler.h include/qopt/mlir.h)
  qopt_install_pkg_config(qopt qopt "A quantization compiler for CPUs" qopt-runtime)
  set_target_properties(qopt PROPERTIES INSTALL_RPATH "$ORIGIN;${QOPT_LLVM_PREFIX}/lib")
  set(tools qopt-opt qopt-compile qopt-run)
  set_target_properties(${tools} PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
  install(TARGETS ${tools} DESTINATION bin)
  install(FILES dialect/qopt.irdl.mlir DESTINATION share/qopt)
endif()

if(TARGET qopt_onednn)
  set_target_properties(qopt_onednn PROPERTIES INSTALL_RPATH "$ORIGIN;$ORIGIN/qopt"
                                               INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS qopt_onednn DESTINATION lib)
  install(DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/qopt DESTINATION lib OPTIONAL)
endif()

install(TARGETS ${libraries} EXPORT qopt DESTINATION lib INCLUDES DESTINATION include)
install(FILES ${headers} DESTINATION include/qopt)
install(EXPORT qopt NAMESPACE qopt:: FILE qopt-targets.cmake DESTINATION lib/cmake/qopt)
write_basic_package_version_file(qopt-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/qopt-config.cmake ${PROJECT_BINARY_DIR}/qopt-config-version.cmake
        DESTINATION lib/cmake/qopt)
