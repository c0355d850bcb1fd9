target_sources(qopt_runtime PRIVATE loader.c)

find_library(QOPT_DNNL_LIBRARY dnnl HINTS ${QOPT_ENV}/lib)
find_path(QOPT_DNNL_INCLUDE oneapi/dnnl/dnnl.h HINTS ${QOPT_ENV}/include)
if(NOT QOPT_DNNL_LIBRARY OR NOT QOPT_DNNL_INCLUDE)
  message(STATUS "oneDNN was not found, so libqopt_onednn is left out")
  return()
endif()

include(${PROJECT_SOURCE_DIR}/cmake/PrivateOneDnn.cmake)

add_library(qopt_onednn MODULE bridge.c convolution.c tile.c)
# The prefix holds other projects' headers too, which must not hide the system's.
target_compile_options(qopt_onednn PRIVATE -idirafter ${QOPT_DNNL_INCLUDE})
target_link_options(qopt_onednn PRIVATE LINKER:-z,nodelete)
target_link_libraries(qopt_onednn PRIVATE qopt_runtime ${QOPT_DNNL_LIBRARY} gomp Threads::Threads)
