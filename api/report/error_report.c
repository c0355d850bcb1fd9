// The error report: one run of the graph with probes, and a few without them to time its kernels.
#include "api/check/trial.h"
#include "api/report/report.h"
#include "dialect/constant.h"
#include "passes/error_probes.h"
#include "runtime/arch/float_mode.h"
#include "runtime/module/stopwatch.h"
#include "runtime/module/tensor.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct measurement {
  const char *entry;
  const DLTensor *inputs;
  int num_inputs;
  const qopt_original_weight *originals;
  int num_originals;
  json_t *report;
} measurement;

static MlirValue find_original(void *user, qopt_builder *b, const char *layer) {
  const measurement *m = user;
  for (int i = 0; i < m->num_originals; i++) {
    const DLTensor *weight = &m->originals[i].weight;
    if (strcmp(m->originals[i].layer, layer) != 0)
      continue;
    qopt_shape shape = {weight->ndim};
    for (int axis = 0; axis < shape.rank; axis++)
      shape.dims[axis] = weight->shape[axis];
    return qopt_constant(b, qopt_format_from_dlpack(weight->dtype), shape, qopt_tensor_data(weight),
                         "original");
  }
  return QOPT_NO_VALUE;
}

static qopt_status check_originals(const measurement *m) {
  for (int i = 0; i < m->num_originals; i++) {
    const DLTensor *weight = &m->originals[i].weight;
    qopt_format format = qopt_format_from_dlpack(weight->dtype);
    if (!format || !qopt_format_is_float(format) || weight->device.device_type != kDLCPU ||
        weight->ndim < 0 || weight->ndim > QOPT_MAX_RANK || !qopt_tensor_is_dense(weight))
      return qopt_fail(QOPT_INVALID_ARGUMENT,
                       "the original weight of '%s' must be dense floats on the CPU",
                       m->originals[i].layer);
  }
  return QOPT_OK;
}

// ---- Times ----

static qopt_status time_kernels(measurement *m, qopt_program *program) {
  enum { CALLS = 5 };
  qopt_trial trial = {0};
  program->lowered.is_timed = true;
  qopt_status status = qopt_trial_run(program, m->entry, m->inputs, m->num_inputs, &trial);
  program->lowered.is_timed = false;
  m->report = status == QOPT_OK ? json_loads(qopt_module_report(trial.module), 0, NULL) : NULL;
  json_t *kernels = json_object_get(m->report, "kernels"), *timed = json_array();
  double *seconds = NULL;
  for (size_t i = 0; i < json_array_size(kernels); i++)
    arrput(seconds, INFINITY);
  for (int i = 0; i < CALLS && status == QOPT_OK; i++) {
    qopt_stopwatch_start(seconds);
    status = qopt_trial_repeat(&trial, m->inputs);
    qopt_stopwatch_start(NULL);
  }
  for (ptrdiff_t i = 0; i < arrlen(seconds); i++) {
    json_t *kernel = json_array_get(kernels, i);
    if (json_object_set_new(kernel, "seconds", json_real(seconds[i])) == 0) // Else it never ran.
      json_array_append(timed, kernel);
  }
  json_object_set_new(m->report, "kernels", timed);
  arrfree(seconds);
  qopt_trial_free(&trial);
  return status;
}

// ---- Errors ----

/// JSON has no infinities, so an exact tensor gets the limit, and one with NaN its negative.
static double decibels(const double *sums) {
  double ratio = sums[1] == 0 ? INFINITY : 10 * log10(sums[0] / sums[1]);
  return isnan(ratio) ? -QOPT_EXACT_DB : fmax(fmin(ratio, QOPT_EXACT_DB), -QOPT_EXACT_DB);
}

static json_t *describe(const qopt_error_probe *probe, const double *sums, int position) {
  double elements = fmax(sums[QOPT_ELEMENTS], 1);
  return json_pack("{so ss ss so si sI sf sf so sf}", "layer", qopt_json_text(probe->layer.text),
                   "role", probe->role, "format", qopt_format_name(probe->format), "location",
                   qopt_json_text(probe->location.text), "position", position, "elements",
                   (json_int_t)sums[QOPT_ELEMENTS], "local_snr", decibels(&sums[QOPT_SIGNAL]),
                   "accumulated_snr", decibels(&sums[QOPT_IDEAL_SIGNAL]), "clipped",
                   sums[QOPT_CLIPPED] < 0 ? json_null() : json_real(sums[QOPT_CLIPPED] / elements),
                   "flushed", sums[QOPT_FLUSHED] / elements);
}

static double local_snr(const json_t *tensor) {
  return json_real_value(json_object_get(tensor, "local_snr"));
}

static void list_errors(json_t *report, const qopt_error_probe *probes, const DLTensor *results) {
  json_t *tensors = json_array(), *outputs = json_array();
  for (int i = 0; i < arrlen(probes); i++) {
    const double *sums = results[i].data;
    if (strcmp(probes[i].role, "output") == 0) {
      json_array_append_new(outputs,
                            json_pack("{so sf}", "name", qopt_json_text(probes[i].layer.text),
                                      "accumulated_snr", decibels(&sums[QOPT_IDEAL_SIGNAL])));
      continue;
    }
    json_t *tensor = describe(&probes[i], sums, i);
    size_t rank = json_array_size(tensors);
    while (rank > 0 && local_snr(json_array_get(tensors, rank - 1)) > local_snr(tensor))
      rank--;
    json_array_insert_new(tensors, rank, tensor);
  }
  json_object_set_new(report, "tensors", tensors);
  json_object_set_new(report, "outputs", outputs);
}

static qopt_status measure_errors(measurement *m, qopt_program *graph) {
  QOPT_TRY(qopt_program_run_passes(graph, "qopt-import,qopt-resolve-autocast,qopt-raise"));
  MlirOperation function;
  QOPT_TRY(qopt_trial_function(graph, m->entry, &function));
  qopt_error_probe *probes = qopt_add_error_probes(graph->context, function, find_original, m);
  qopt_trial trial = {0};
  // The weights' probes are constant, but compiled code computes them far sooner than the folder.
  json_t *chosen = graph->context->disabled;
  graph->context->disabled = json_pack("{sb}", "fold-constants", true);
  json_object_update(graph->context->disabled, chosen);
  qopt_status status = qopt_trial_run(graph, m->entry, m->inputs, m->num_inputs, &trial);
  json_decref(graph->context->disabled);
  graph->context->disabled = chosen;
  if (status == QOPT_OK)
    list_errors(m->report, probes, trial.tensors + arrlen(trial.tensors) - arrlen(probes));
  qopt_trial_free(&trial);
  arrfree(probes);
  return status;
}

qopt_status qopt_program_measure_error(qopt_program *program, const char *entry,
                                       const DLTensor *inputs, int num_inputs,
                                       const qopt_original_weight *originals, int num_originals,
                                       qopt_write_fn write, void *user) {
  QOPT_USE_DEFAULT_FLOAT_MODE();
  measurement m = {entry, inputs, num_inputs, originals, num_originals};
  qopt_program *graph;
  if (program->context->target->gpu)
    return qopt_fail(QOPT_UNSUPPORTED,
                     "an error report times its kernels on the CPU; leave out the GPU");
  QOPT_TRY(check_originals(&m));
  QOPT_TRY(qopt_program_fork(program, &graph));
  qopt_status status = time_kernels(&m, graph);
  if (status == QOPT_OK)
    status = measure_errors(&m, graph);
  char *text =
      status == QOPT_OK ? json_dumps(m.report, JSON_INDENT(2) | JSON_REAL_PRECISION(6)) : NULL;
  if (text)
    write(user, text, strlen(text));
  else if (status == QOPT_OK)
    status = qopt_fail(QOPT_OUT_OF_MEMORY, "out of memory");
  free(text);
  json_decref(m.report);
  qopt_program_destroy(graph);
  return status;
}
