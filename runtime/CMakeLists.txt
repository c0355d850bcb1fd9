add_library(qopt_runtime SHARED
  abi.c descriptor.c format.c lock.c memory.c quantizer.c recipe.c status.c)
set_target_properties(qopt_runtime PROPERTIES SOVERSION 1 EXPORT_NAME runtime)
# Threads that end after dlclose still run our destructors, so the library stays loaded.
target_link_options(qopt_runtime PRIVATE LINKER:-z,nodelete)
target_link_libraries(qopt_runtime PRIVATE m gomp Threads::Threads ${CMAKE_DL_LIBS})

# Each exported function gets the version node of the header that declares it.
function(qopt_exported_names header result)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
  file(READ ${header} text)
  string(REGEX MATCHALL "\nQOPT_API[^(]*" names "${text}")
  list(TRANSFORM names REPLACE ".*[^a-z0-9_]" "")
  set(${result} "${names}" PARENT_SCOPE) # A list's semicolons suit the linker too.
endfunction()
qopt_exported_names(${PROJECT_SOURCE_DIR}/include/qopt/runtime.h public_names)
qopt_exported_names(${CMAKE_CURRENT_SOURCE_DIR}/abi.h frozen_names)
configure_file(exports.map.in exports.map @ONLY)
set(exports ${CMAKE_CURRENT_BINARY_DIR}/exports.map)
target_link_options(qopt_runtime PRIVATE LINKER:--version-script=${exports})
set_property(TARGET qopt_runtime APPEND PROPERTY LINK_DEPENDS ${exports})

# The same objects as an archive, for tests and benchmarks that call what is not exported.
add_library(qopt_runtime_objects STATIC EXCLUDE_FROM_ALL $<TARGET_OBJECTS:qopt_runtime>)
set_target_properties(qopt_runtime_objects PROPERTIES LINKER_LANGUAGE C)
target_link_libraries(qopt_runtime_objects PUBLIC m gomp Threads::Threads ${CMAKE_DL_LIBS})

add_subdirectory(arch)
add_subdirectory(exec)
add_subdirectory(module)
add_subdirectory(weights)
add_subdirectory(kernels)
add_subdirectory(gpu)
add_subdirectory(onednn)
