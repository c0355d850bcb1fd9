// The emulated side of qopt-fuzz --arm: it loads and calls libraries as test/fuzz/emulator.h says.
#include "runtime/status.h"
#include "test/fuzz/emulator.h"
#include "test/fuzz/guarded_call.h"

#include <stdio.h>
#include <stdlib.h>

static void *allocate(size_t bytes) {
  void *memory = calloc(bytes + 1, 1);
  if (!memory)
    abort();
  return memory;
}

static void receive(void *data, size_t bytes) {
  if (fread(data, 1, bytes, stdin) != bytes)
    abort();
}

static qopt_status call(const guest_request *request, const DLTensor *tensors) {
  const qopt_module *module;
  QOPT_TRY(qopt_module_load(request->library, &module));
  qopt_set_threads(request->threads);
  const qopt_entry *entry;
  qopt_status status = qopt_module_entry(module, module->entries[request->entry].name, &entry);
  if (status == QOPT_OK)
    status = call_guarded(qopt_entry_call, entry, tensors, request->num_inputs,
                          tensors + request->num_inputs, request->num_outputs);
  qopt_module_unload(module);
  return status;
}

static void serve(const guest_request *request) {
  int count = request->num_inputs + request->num_outputs;
  guest_tensor *sent = allocate(count * sizeof *sent);
  DLTensor *tensors = allocate(count * sizeof *tensors);
  for (int i = 0; i < count; i++) {
    receive(&sent[i], sizeof *sent);
    tensors[i] = (DLTensor){NULL, {kDLCPU, 0}, sent[i].rank, sent[i].type, sent[i].shape};
    tensors[i].data = allocate(bytes_of(&tensors[i]));
    receive(tensors[i].data, bytes_of(&tensors[i]));
  }
  guest_reply reply = {call(request, tensors)};
  snprintf(reply.message, sizeof reply.message, "%s", qopt_last_error());
  fwrite(&reply, sizeof reply, 1, stdout);
  for (int i = 0; i < count; i++) {
    fwrite(tensors[i].data, 1, bytes_of(&tensors[i]), stdout);
    free(tensors[i].data);
  }
  fflush(stdout);
  free(tensors);
  free(sent);
}

int main(void) {
  for (guest_request request; fread(&request, sizeof request, 1, stdin) == 1;)
    serve(&request);
  return EXIT_SUCCESS;
}
