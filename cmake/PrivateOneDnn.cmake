# conda-forge's oneDNN needs the libstdc++ beside it, and so cannot load into a process that already
# has the system's older one. This copies both to lib/qopt under private names, and points
# QOPT_DNNL_LIBRARY at the copy. An installation then needs nothing from the conda prefix either.
cmake_path(GET QOPT_DNNL_LIBRARY PARENT_PATH prefix_libraries)
if(NOT EXISTS ${prefix_libraries}/../conda-meta OR NOT EXISTS ${prefix_libraries}/libstdc++.so.6)
  return()
endif()
function(qopt_check_patchelf is_usable program)
  execute_process(COMMAND ${program} --help OUTPUT_VARIABLE help ERROR_VARIABLE help)
  if(NOT help MATCHES rename-dynamic-symbols)
    set(${is_usable} FALSE PARENT_SCOPE)
  endif()
endfunction()
find_program(patchelf patchelf HINTS ${prefix_libraries}/../bin VALIDATOR qopt_check_patchelf NO_CACHE)
if(NOT patchelf)
  message(WARNING "Without patchelf 0.18, oneDNN loads only where libstdc++ is as new as conda-forge's")
  return()
endif()

# The symbols get private names too. The loader merges some symbols of every libstdc++ in a process,
# however it was loaded, and the copy's streams then crash. oneDNN's templates go with them, so that
# none of its C++ objects meets the host's code.
execute_process(COMMAND ${CMAKE_NM} -D --defined-only ${prefix_libraries}/libstdc++.so.6
                        ${QOPT_DNNL_LIBRARY} OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " _[A-Za-z0-9_]+" symbols "${symbols}")
list(REMOVE_DUPLICATES symbols)
list(TRANSFORM symbols REPLACE "^ (.+)" "\\1 qopt\\1\n")
set(new_names ${CMAKE_CURRENT_BINARY_DIR}/private_symbols.txt)
file(WRITE ${new_names} ${symbols})

# Further arguments are for patchelf.
function(qopt_private_copy source name)
  set(copy ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/qopt/${name})
  if(EXISTS ${copy} AND ${copy} IS_NEWER_THAN ${source} AND
     ${copy} IS_NEWER_THAN ${CMAKE_CURRENT_FUNCTION_LIST_FILE})
    return()
  endif()
  file(MAKE_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/qopt)
  execute_process(COMMAND ${CMAKE_STRIP} --strip-debug -o ${copy}.part ${source}
                  COMMAND_ERROR_IS_FATAL ANY)
  execute_process(COMMAND ${patchelf} --set-soname ${name} ${copy}.part
                  COMMAND_ERROR_IS_FATAL ANY)
  execute_process(COMMAND ${patchelf} --rename-dynamic-symbols ${new_names} ${copy}.part
                  COMMAND_ERROR_IS_FATAL ANY)
  if(ARGN)
    execute_process(COMMAND ${patchelf} ${ARGN} ${copy}.part COMMAND_ERROR_IS_FATAL ANY)
  endif()
  file(RENAME ${copy}.part ${copy})
endfunction()

qopt_private_copy(${prefix_libraries}/libstdc++.so.6 libqopt_stdcxx.so)
qopt_private_copy(${QOPT_DNNL_LIBRARY} libqopt_dnnl.so
                  --replace-needed libstdc++.so.6 libqopt_stdcxx.so)
set(QOPT_DNNL_LIBRARY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/qopt/libqopt_dnnl.so)
