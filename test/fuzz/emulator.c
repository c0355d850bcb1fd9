#include "test/fuzz/emulator.h"

#include "api/program.h"
#include "test/fuzz/guarded_call.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *guest_build;
static qopt_isa guest_level;
static FILE *requests, *replies;

void emulate(const char *build, qopt_isa level) {
  guest_build = build;
  guest_level = level;
}

/// The guest ends when this process does, since its input is then closed.
static void start_guest(void) {
  int to[2], from[2];
  if (pipe2(to, O_CLOEXEC) || pipe2(from, O_CLOEXEC))
    abort();
  if (fork() == 0) {
    dup2(to[0], STDIN_FILENO);
    dup2(from[1], STDOUT_FILENO);
    unsetenv("QOPT_MAX_ISA");
    char emulator[PATH_MAX], guest[PATH_MAX];
    snprintf(emulator, sizeof emulator, "%s/bin/emulate", guest_build);
    snprintf(guest, sizeof guest, "%s/bin/guest", guest_build);
    execl(emulator, emulator, qopt_isa_name(guest_level), guest, NULL);
    perror(emulator);
    _exit(EXIT_FAILURE);
  }
  close(to[0]);
  close(from[1]);
  requests = fdopen(to[1], "wb");
  replies = fdopen(from[0], "rb");
}

// ---- Modules, whose making the linker redirects here ----

/// It describes the entries to this process, and has no code.
typedef struct emulated_module {
  qopt_module module;
  qopt_context *context;
  qopt_entry *entries; ///< stb_ds array.
  qopt_label folder;
} emulated_module;

static qopt_label file_of(const emulated_module *module, const char *extension) {
  return qopt_labelf("%s/model.%s", module->folder.text, extension);
}

static void release(const qopt_module *released) {
  emulated_module *module = (emulated_module *)released;
  unlink(file_of(module, "so").text);
  unlink(file_of(module, "h").text);
  rmdir(module->folder.text);
  qopt_context_release(module->context);
  arrfree(module->entries);
  free(module);
}

typedef qopt_status jit_fn(qopt_program *program, const qopt_module **module);
jit_fn real_jit __asm__("__real_qopt_program_jit");
// NOLINTNEXTLINE(misc-use-internal-linkage)
jit_fn jit_or_save __asm__("__wrap_qopt_program_jit");

qopt_status jit_or_save(qopt_program *program, const qopt_module **result) {
  if (!guest_build)
    return real_jit(program, result);
  emulated_module *module = calloc(1, sizeof *module);
  if (!module)
    abort();
  module->context = qopt_context_retain(program->context);
  module->folder = qopt_labelf("%s/qopt-fuzz-XXXXXX", P_tmpdir);
  if (!mkdtemp(module->folder.text))
    abort();
  qopt_status status = qopt_program_save(program, QOPT_OUTPUT_SHARED, file_of(module, "so").text);
  if (status != QOPT_OK) {
    release(&module->module);
    return status;
  }
  for (ptrdiff_t i = 0; i < arrlen(program->lowered.interface->entries); i++) {
    arrput(module->entries, program->lowered.interface->entries[i]);
    module->entries[i].module = &module->module;
  }
  module->module = (qopt_module){QOPT_CPU_MODULE_VERSION,
                                 QOPT_ISA_PORTABLE,
                                 "{}",
                                 arrlen(module->entries),
                                 module->entries,
                                 NULL,
                                 release};
  *result = &module->module;
  return QOPT_OK;
}

// ---- Calls ----

bool is_emulated(const qopt_entry *entry) {
  return entry->module->release == release;
}

/// A guest that has crashed takes this process with it, as a crash of compiled code would.
static void receive(void *data, size_t bytes) {
  if (fread(data, 1, bytes, replies) != bytes)
    abort();
}

qopt_status call_emulated(const qopt_entry *entry, const DLTensor *inputs, int num_inputs,
                          const DLTensor *outputs, int num_outputs) {
  if (!requests)
    start_guest();
  const emulated_module *module = (const emulated_module *)entry->module;
  guest_request request = {"", (int32_t)(entry - module->entries), qopt_get_threads(), num_inputs,
                           num_outputs};
  snprintf(request.library, sizeof request.library, "%s", file_of(module, "so").text);
  fwrite(&request, sizeof request, 1, requests);
  for (int i = 0; i < num_inputs + num_outputs; i++) {
    const DLTensor *tensor = i < num_inputs ? &inputs[i] : &outputs[i - num_inputs];
    guest_tensor sent = {tensor->dtype, tensor->ndim};
    for (int axis = 0; axis < tensor->ndim; axis++)
      sent.shape[axis] = tensor->shape[axis];
    fwrite(&sent, sizeof sent, 1, requests);
    fwrite(tensor->data, 1, bytes_of(tensor), requests);
  }
  fflush(requests);

  guest_reply reply;
  receive(&reply, sizeof reply);
  for (int i = 0; i < num_inputs + num_outputs; i++) {
    const DLTensor *tensor = i < num_inputs ? &inputs[i] : &outputs[i - num_inputs];
    receive(tensor->data, bytes_of(tensor));
  }
  return reply.status == QOPT_OK ? QOPT_OK : qopt_fail(reply.status, "%s", reply.message);
}
