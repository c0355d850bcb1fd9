# conda-forge's oneDNN needs the libstdc++ beside it, and so cannot load into a process that already
# has the system's older one. This copies both to lib/qopt under private names, and points
# QOPT_DNNL_LIBRARY at the copy. An installation then needs nothing from the conda prefix either.
cmake_path(GET QOPT_DNNL_LIBRARY PARENT_PATH prefix_libraries)
if(NOT EXISTS ${prefix_libraries}/../conda-meta OR NOT EXISTS ${prefix_libraries}/libstdc++.so.6)
  return()
endif()
find_program(QOPT_PATCHELF patchelf)
if(NOT QOPT_PATCHELF)
  message(WARNING "Without patchelf, oneDNN loads only where libstdc++ is as new as conda-forge's")
  return()
endif()

# Further arguments are for patchelf.
function(qopt_private_copy source name)
  set(copy ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/qopt/${name})
  if(EXISTS ${copy} AND ${copy} IS_NEWER_THAN ${source})
    return()
  endif()
  file(MAKE_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/qopt)
  execute_process(COMMAND ${CMAKE_STRIP} --strip-debug -o ${copy}.part ${source}
                  COMMAND_ERROR_IS_FATAL ANY)
  execute_process(COMMAND ${QOPT_PATCHELF} --set-soname ${name} ${copy}.part
                  COMMAND_ERROR_IS_FATAL ANY)
  if(ARGN)
    execute_process(COMMAND ${QOPT_PATCHELF} ${ARGN} ${copy}.part COMMAND_ERROR_IS_FATAL ANY)
  endif()
  file(RENAME ${copy}.part ${copy})
endfunction()

qopt_private_copy(${prefix_libraries}/libstdc++.so.6 libqopt_stdcxx.so)
qopt_private_copy(${QOPT_DNNL_LIBRARY} libqopt_dnnl.so
                  --replace-needed libstdc++.so.6 libqopt_stdcxx.so)
set(QOPT_DNNL_LIBRARY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/qopt/libqopt_dnnl.so)
