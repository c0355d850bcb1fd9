#include "test/fuzz/trial.h"

#include "runtime/status.h"
#include "test/fuzz/emulator.h"
#include "test/fuzz/guarded_call.h"

#include <qopt/compiler.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_SECONDS = 120 };

const char *verdict_name(verdict v) {
  return (const char *[]){"passed", "mismatched", "refused", "crashed"}[v];
}

void *shared_memory(size_t bytes) {
  return map_pages(bytes, MAP_SHARED);
}

// ---- Calls, which the linker redirects here ----

call_fn real_call __asm__("__real_qopt_entry_call");
// NOLINTNEXTLINE(misc-use-internal-linkage)
call_fn guarded_call __asm__("__wrap_qopt_entry_call");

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
  return is_emulated(entry)
             ? call_emulated(entry, inputs, num_inputs, outputs, num_outputs)
             : call_guarded(real_call, entry, inputs, num_inputs, outputs, num_outputs);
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
  keeps_threads = false;
  QOPT_EACH_OP(op, qopt_body(graph_function(g)))
    keeps_threads |= qopt_kind(op) == QOPT_OP_GENERAL_CONV;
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
