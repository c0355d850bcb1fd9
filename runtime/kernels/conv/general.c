// Handing a transposed or three-dimensional convolution to oneDNN.
#include "runtime/arch/float_mode.h"
#include "runtime/exec/team.h"
#include "runtime/onednn/bridge.h"
#include "runtime/status.h"

#include <string.h>

qopt_status qopt_general_conv_run(const qopt_general_conv_call *call) {
  QOPT_USE_DEFAULT_FLOAT_MODE();
  int64_t inputs = call->images, results = call->images * call->filters;
  for (int i = 0; i < call->rank; i++) {
    inputs *= call->lengths[i];
    results *= call->places[i];
  }
  if (inputs == 0 && results > 0)
    memset(call->result, 0, results * sizeof *call->result);
  if (inputs == 0 || results == 0)
    return QOPT_OK;
  const qopt_onednn_bridge *bridge;
  QOPT_TRY(qopt_onednn_load(&bridge));
  qopt_team_close_region();
  return bridge->convolve(call);
}
