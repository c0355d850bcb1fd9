add_library(qopt_runtime SHARED
  autocast.c axis.c call.c cpu.c descriptor.c format.c guards.c linear.c loader.c memory.c module.c
  parallel.c quantizer.c recipe.c slow_paths.c status.c stopwatch.c stored_layout.c tensor.c)
set_target_properties(qopt_runtime PROPERTIES SOVERSION 1 EXPORT_NAME runtime)
# Threads that end after dlclose still run our destructors, so the library stays loaded.
target_link_options(qopt_runtime PRIVATE LINKER:-z,nodelete)
target_link_libraries(qopt_runtime PRIVATE m gomp Threads::Threads ${CMAKE_DL_LIBS})
add_subdirectory(matmul)
add_subdirectory(attention)
add_subdirectory(conv)
add_subdirectory(bag)
add_subdirectory(gpu)
add_subdirectory(onednn)
