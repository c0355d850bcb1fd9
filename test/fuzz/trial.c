#include "test/fuzz/trial.h"

#include "runtime/memory.h"
#include "runtime/module/tensor.h"
#include "runtime/status.h"

#include <math.h>
#include <qopt/compiler.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, POISON = 0xA5, POISONED_WORKSPACE = 1 << 18, MAX_SECONDS = 120 };

const char *verdict_name(verdict v) {
  return (const char *[]){"passed", "mismatched", "refused", "crashed"}[v];
}

static void *map(size_t bytes, int sharing) {
  void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED)
    abort();
  return memory;
}

void *shared_memory(size_t bytes) {
  return map(bytes, MAP_SHARED);
}

// ---- Calls, which the linker redirects here ----

static size_t bytes_of(const DLTensor *tensor) {
  return qopt_format_bytes(qopt_format_from_dlpack(tensor->dtype), qopt_tensor_count(tensor));
}

static size_t room_for(const DLTensor *tensor) {
  return (bytes_of(tensor) / PAGE + 1) * PAGE;
}

/// A copy with poison before it and an inaccessible page after it.
static DLTensor guarded_copy(DLTensor tensor) {
  size_t room = room_for(&tensor), bytes = bytes_of(&tensor);
  char *pages = map(room + PAGE, MAP_PRIVATE);
  mprotect(pages + room, PAGE, PROT_NONE);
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
  munmap(pages, room + PAGE);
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

typedef qopt_status call_fn(const qopt_entry *entry, const DLTensor *inputs, int num_inputs,
                            const DLTensor *outputs, int num_outputs);
call_fn real_call __asm__("__real_qopt_entry_call");
// NOLINTNEXTLINE(misc-use-internal-linkage)
call_fn guarded_call __asm__("__wrap_qopt_entry_call");

/// Checked calls refuse an entry with strided inputs. These only permute axes, so
/// their buffers have the dense size.
static qopt_entry as_dense(const qopt_entry *entry) {
  qopt_entry dense = *entry;
  dense.is_strided = false;
  return dense;
}

typedef qopt_status shapes_fn(const qopt_entry *entry, const DLTensor *inputs, int num_inputs,
                              int64_t (*shapes)[QOPT_MAX_RANK]);
shapes_fn real_output_shapes __asm__("__real_qopt_entry_output_shapes");
// NOLINTNEXTLINE(misc-use-internal-linkage)
shapes_fn dense_output_shapes __asm__("__wrap_qopt_entry_output_shapes");

qopt_status dense_output_shapes(const qopt_entry *entry, const DLTensor *inputs, int num_inputs,
                                int64_t (*shapes)[QOPT_MAX_RANK]) {
  qopt_entry dense = as_dense(entry);
  return real_output_shapes(&dense, inputs, num_inputs, shapes);
}

qopt_status guarded_call(const qopt_entry *entry, const DLTensor *inputs, int num_inputs,
                         const DLTensor *outputs, int num_outputs) {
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
  qopt_set_threads(threads == 1 ? 3 : 1);
  qopt_status status = real_call(&dense, copies, num_inputs, copies + num_inputs, num_outputs);
  qopt_set_threads(threads);
  if (status == QOPT_OK)
    status = real_call(&dense, inputs, num_inputs, outputs, num_outputs);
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

// ---- Trials ----

static void collect(void *lines, const char *data, size_t size) {
  qopt_append_text(mlirStringRefCreate(data, size), lines);
}

static qopt_status check(const graph *g, qopt_program *program, char **lines) {
  QOPT_TRY(qopt_program_set_option(program, "cpu", qopt_isa_name(g->cpu)));
  if (g->gpu)
    QOPT_TRY(qopt_program_set_option(program, "gpu", g->gpu));
  char *text = graph_print(g);
  qopt_status status = qopt_program_read(program, QOPT_INPUT_MLIR, "graph", text, strlen(text));
  arrfree(text);
  QOPT_TRY(status);

  int count = (int)arrlen(g->inputs);
  qopt_array *arrays = calloc(count + 1, sizeof *arrays);
  DLTensor *inputs = NULL;
  for (int i = 0; arrays && i < count; i++) {
    arrays[i] = graph_array(g, graph_argument(g, i), g->inputs[i]);
    DLTensor input = {arrays[i].data,
                      {kDLCPU, 0},
                      arrays[i].shape.rank,
                      qopt_format_to_dlpack(arrays[i].format),
                      arrays[i].shape.dims};
    arrput(inputs, input);
  }
  status = qopt_program_check(program, NULL, inputs, (int)arrlen(inputs), collect, lines);
  arrfree(inputs);
  free(arrays);
  return status;
}

outcome run_trial(const graph *g) {
  alarm(MAX_SECONDS);
  qopt_set_threads(g->threads);
  qopt_program *program = NULL;
  char *lines = NULL;
  qopt_status status = qopt_program_create(&program);
  if (status == QOPT_OK)
    status = check(g, program, &lines);
  arrput(lines, '\0');
  const char *mismatch = strstr(lines, "MISMATCH");
  const char *detail = mismatch ? mismatch + strlen("MISMATCH  ") : qopt_last_error();
  outcome result = {status == QOPT_OK ? PASSED : mismatch ? MISMATCHED : REFUSED};
  if (status != QOPT_OK)
    snprintf(result.detail, sizeof result.detail, "%.*s", (int)strcspn(detail, "\n"), detail);
  arrfree(lines);
  qopt_program_destroy(program);
  alarm(0);
  return result;
}

outcome crash_outcome(int status) {
  outcome result = {CRASHED};
  snprintf(result.detail, sizeof result.detail, "%s",
           WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "the process exited");
  return result;
}

outcome run_isolated_trial(const graph *g) {
  outcome *shared = shared_memory(sizeof *shared);
  fflush(NULL);
  pid_t child = fork();
  if (child == 0) {
    *shared = run_trial(g);
    _exit(EXIT_SUCCESS);
  }
  int status = -1;
  waitpid(child, &status, 0);
  outcome result = status == 0 ? *shared : crash_outcome(status);
  munmap(shared, sizeof *shared);
  return result;
}
