// Calling a GPU module on tensors in CPU memory, as the tools and checks do.
#include "runtime/gpu/driver.h"
#include "runtime/gpu/launch.h"
#include "runtime/module/tensor.h"
#include "runtime/status.h"

#include <stdlib.h>

typedef struct copied_call {
  const qopt_entry *entry;
  const DLTensor *inputs, *outputs;
  void *const *buffers;
  void **copies; ///< Of the buffers, and then the workspace.
} copied_call;

static size_t bytes_of(const copied_call *call, int64_t index) {
  int64_t inputs = call->entry->num_inputs;
  return qopt_format_bytes(
      call->entry->tensors[index].format,
      qopt_tensor_count(index < inputs ? &call->inputs[index] : &call->outputs[index - inputs]));
}

static qopt_status allocate(size_t bytes, void **memory) {
  CUdeviceptr address = 0;
  if (bytes > 0)
    QOPT_TRY(
        qopt_cuda_check(qopt_cuda.cuMemAlloc_v2(&address, bytes), "cannot allocate on the GPU"));
  *memory = (void *)address;
  return QOPT_OK;
}

static qopt_status run_on_copies(const copied_call *call, const int64_t *sizes) {
  const qopt_entry *entry = call->entry;
  int64_t count = entry->num_inputs + entry->num_outputs;
  qopt_gpu_queue queue = {0};
  QOPT_TRY(qopt_entry_workspace_bytes_unchecked(entry, sizes, &queue.workspace_bytes));
  QOPT_TRY(allocate(queue.workspace_bytes, &call->copies[count]));
  queue.workspace = call->copies[count];
  for (int64_t i = 0; i < count; i++) {
    QOPT_TRY(allocate(bytes_of(call, i), &call->copies[i]));
    if (i < entry->num_inputs && call->copies[i])
      QOPT_TRY(qopt_cuda_check(qopt_cuda.cuMemcpyHtoD_v2((CUdeviceptr)call->copies[i],
                                                         call->buffers[i], bytes_of(call, i)),
                               "cannot copy an input to the GPU"));
  }
  QOPT_TRY(qopt_entry_launch_unchecked(entry, call->copies, sizes, &queue));
  QOPT_TRY(qopt_cuda_check(qopt_cuda.cuStreamSynchronize(NULL), "a kernel failed"));
  for (int64_t i = 0; i < count; i++)
    if ((i >= entry->num_inputs || entry->tensors[i].is_updated) && call->copies[i])
      QOPT_TRY(
          qopt_cuda_check(qopt_cuda.cuMemcpyDtoH_v2(call->buffers[i], (CUdeviceptr)call->copies[i],
                                                    bytes_of(call, i)),
                          "cannot copy a result from the GPU"));
  return QOPT_OK;
}

qopt_status qopt_gpu_call_on_copies(const qopt_entry *entry, const DLTensor *inputs,
                                    const DLTensor *outputs, void *const *buffers,
                                    const int64_t *sizes) {
  int64_t count = entry->num_inputs + entry->num_outputs + 1;
  QOPT_TRY(qopt_gpu_enter(0));
  void **copies = calloc(count, sizeof *copies);
  qopt_status status =
      copies ? run_on_copies(&(copied_call){entry, inputs, outputs, buffers, copies}, sizes)
             : qopt_fail(QOPT_OUT_OF_MEMORY, "out of memory");
  for (int64_t i = 0; copies && i < count; i++)
    if (copies[i])
      qopt_cuda.cuMemFree_v2((CUdeviceptr)copies[i]);
  free(copies);
  qopt_gpu_leave();
  return status;
}
