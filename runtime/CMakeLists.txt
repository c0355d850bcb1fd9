add_library(qopt_runtime SHARED
  descriptor.c format.c memory.c quantizer.c recipe.c status.c stored_layout.c)
set_target_properties(qopt_runtime PROPERTIES SOVERSION 1 EXPORT_NAME runtime)
# Threads that end after dlclose still run our destructors, so the library stays loaded.
target_link_options(qopt_runtime PRIVATE LINKER:-z,nodelete)
target_link_libraries(qopt_runtime PRIVATE m gomp Threads::Threads ${CMAKE_DL_LIBS})
add_subdirectory(exec)
add_subdirectory(module)
add_subdirectory(weights)
add_subdirectory(kernels)
add_subdirectory(gpu)
add_subdirectory(onednn)
