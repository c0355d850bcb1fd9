# Run as a script: compiles the PDLL file INPUT to OUTPUT. On some errors mlir-pdll drops a
# constraint and still exits with 0, so anything on its standard error fails the build.
execute_process(COMMAND ${PDLL} -x mlir -I ${INCLUDE} ${INPUT}
                OUTPUT_VARIABLE pdl ERROR_VARIABLE errors RESULT_VARIABLE status)
if(status OR errors)
  message(FATAL_ERROR "mlir-pdll failed:\n${errors}")
endif()
# Locations hold paths of the build machine, and slow down every load.
string(REGEX REPLACE " loc\\(#loc[0-9]*\\)|#loc[0-9]* = [^\n]*\n" "" pdl "${pdl}")
file(WRITE ${OUTPUT} "${pdl}")
