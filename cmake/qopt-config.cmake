# Defines qopt::runtime and, unless only the runtime was built, qopt::compiler.
include(${CMAKE_CURRENT_LIST_DIR}/qopt-targets.cmake)
