#include "test/fuzz/guarded_call.h"

#include "runtime/format.h"
#include "runtime/memory.h"
#include "runtime/module/tensor.h"
#include "runtime/status.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { POISON = 0xA5, POISONED_WORKSPACE = 1 << 18 };

bool keeps_threads;

void *map_pages(size_t bytes, int sharing) {
  void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED)
    abort();
  return memory;
}

size_t bytes_of(const DLTensor *tensor) {
  return qopt_format_bytes(qopt_format_from_dlpack(tensor->dtype), qopt_tensor_count(tensor));
}

static size_t room_for(const DLTensor *tensor) {
  return (bytes_of(tensor) / getpagesize() + 1) * getpagesize();
}

/// A copy with poison before it and an inaccessible page after it.
static DLTensor guarded_copy(DLTensor tensor) {
  size_t room = room_for(&tensor), bytes = bytes_of(&tensor);
  char *pages = map_pages(room + getpagesize(), MAP_PRIVATE);
  mprotect(pages + room, getpagesize(), PROT_NONE);
  memset(pages, POISON, room - bytes);
  tensor.data = memcpy(pages + room - bytes, tensor.data, bytes);
  return tensor;
}

static void release_guarded(const DLTensor *tensor) {
  size_t room = room_for(tensor), bytes = bytes_of(tensor);
  uint8_t *pages = (uint8_t *)tensor->data + bytes - room;
  for (size_t i = 0; i < room - bytes; i++)
    if (pages[i] != POISON)
      abort();
  munmap(pages, room + getpagesize());
}

static bool have_same_bits(const DLTensor *a, const DLTensor *b) {
  qopt_format format = qopt_format_from_dlpack(a->dtype);
  if (memcmp(a->data, b->data, bytes_of(a)) == 0)
    return true;
  for (int64_t i = 0; i < qopt_tensor_count(a); i++)
    if (qopt_code_load(format, a->data, i) != qopt_code_load(format, b->data, i) &&
        !(isnan(qopt_format_load(format, a->data, i)) &&
          isnan(qopt_format_load(format, b->data, i))))
      return false;
  return true;
}

qopt_entry as_dense(const qopt_entry *entry) {
  qopt_entry dense = *entry;
  dense.is_strided = false;
  return dense;
}

qopt_status call_guarded(call_fn *call, const qopt_entry *entry, const DLTensor *inputs,
                         int num_inputs, const DLTensor *outputs, int num_outputs) {
  qopt_entry dense = as_dense(entry);
  DLTensor *copies = calloc(num_inputs + num_outputs + 1, sizeof *copies);
  if (!copies)
    return qopt_fail(QOPT_OUT_OF_MEMORY, "out of memory");
  for (int i = 0; i < num_inputs + num_outputs; i++)
    copies[i] = guarded_copy(i < num_inputs ? inputs[i] : outputs[i - num_inputs]);
  void *workspace = qopt_workspace(QOPT_WORKSPACE_CALL, POISONED_WORKSPACE);
  if (workspace)
    memset(workspace, POISON, POISONED_WORKSPACE);
  int threads = qopt_get_threads();
  qopt_set_threads(keeps_threads ? threads : threads == 1 ? 3 : 1);
  qopt_status status = call(&dense, copies, num_inputs, copies + num_inputs, num_outputs);
  qopt_set_threads(threads);
  if (status == QOPT_OK)
    status = call(&dense, inputs, num_inputs, outputs, num_outputs);
  for (int i = 0; i < num_inputs + num_outputs; i++) {
    if (status == QOPT_OK &&
        !have_same_bits(&copies[i], i < num_inputs ? &inputs[i] : &outputs[i - num_inputs]))
      status =
          qopt_fail(QOPT_INTERNAL_ERROR, "buffer %d depends on the threads or on addresses", i);
    release_guarded(&copies[i]);
  }
  free(copies);
  return status;
}
