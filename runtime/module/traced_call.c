#include "runtime/module/traced_call.h"

qopt_status qopt_trace_call(const qopt_entry *entry, void *const *buffers, qopt_trace_mark *marks,
                            int64_t *count) {
  qopt_trace_begin(marks, *count);
  qopt_status status = qopt_entry_call_unchecked(entry, buffers, NULL);
  *count = qopt_trace_end();
  return status;
}
