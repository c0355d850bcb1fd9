add_executable(kernel_bench EXCLUDE_FROM_ALL kernel_bench.c)
target_link_libraries(kernel_bench PRIVATE qopt_runtime_objects)
# The runtime is linked in, and looks for the bridge to oneDNN in its own folder.
if(TARGET qopt_onednn)
  add_dependencies(kernel_bench qopt_onednn)
  add_custom_command(TARGET kernel_bench POST_BUILD
                     COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_FILE:qopt_onednn>
                             $<TARGET_FILE_DIR:kernel_bench>/$<TARGET_FILE_NAME:qopt_onednn>)
endif()
add_executable(attention_bench EXCLUDE_FROM_ALL attention_bench.c)
target_link_libraries(attention_bench PRIVATE qopt_runtime)
