// --check: compiled code against the reference evaluator, op by op on identical inputs.
//
// A last-bit difference in a sum can flip a later code, so final outputs alone prove little. A copy
// of the graph therefore also returns the result of every op that may be inexact. The evaluator
// checks each against its bound and then adopts it, after which all else must match bit for bit.
#include "api/check/leeway.h"
#include "api/check/trial.h"
#include "dialect/reference.h"
#include "dialect/window.h"
#include "runtime/arch/float_mode.h"
#include "runtime/module/tensor.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct checker {
  qopt_write_fn write;
  void *user;
  const char *entry;
  const DLTensor *inputs;
  int num_inputs;
  MlirOperation function; ///< With the probes as further results.
  int first_probe;        ///< Among the buffers of `probed`.
  struct {
    const void *key;
    int value;
  } *probes; ///< stb_ds map from an op to its number.
  qopt_trial plain, probed, expected;
  qopt_sizes sizes;
  int64_t size_values[QOPT_MAX_SIZES];
  const qopt_evaluator *evaluator;
  qopt_extent *extents;
  int failures;
} checker;

static void say(checker *c, bool ok, const char *what, qopt_label detail) {
  const char *pieces[] = {ok ? "ok        " : "MISMATCH  ", what, ": ", detail.text, "\n"};
  for (int i = 0; c->write && i < QOPT_COUNT(pieces); i++)
    c->write(c->user, pieces[i], strlen(pieces[i]));
  c->failures += !ok;
}

static void add_probes(checker *c, qopt_context *context) {
  MlirValue *results = NULL;
  QOPT_EACH_OP(op, qopt_body(c->function)) {
    if (qopt_is_inexact(op)) {
      int number = (int)hmlen(c->probes);
      hmput(c->probes, op.ptr, number);
      arrput(results, qopt_result(op));
    }
  }
  qopt_function_append_results(context, c->function, results, (int)arrlen(results));
  arrfree(results);
}

// ---- Bounds ----

/// The bound on a sum's error, whose relative part is a share of the sum of |terms|.
static qopt_leeway sum_tolerance(const checker *c, MlirOperation op, const qopt_array *result) {
  bool is_bag = qopt_kind(op) == QOPT_OP_EMBEDDING_BAG,
       reduces = qopt_class(op) != QOPT_CLASS_LIBRARY;
  qopt_array source = qopt_array_for(
      c->evaluator, is_bag ? qopt_optional_operand(op, 3) : qopt_operand(op, 0), NULL);
  double terms = (double)(is_bag    ? source.count
                          : reduces ? source.count / result->count + 1
                                    : qopt_last_dim(source.shape));
  if (qopt_slides(op))
    terms = (reduces ? 1 : terms) * (double)qopt_window_taps(qopt_window_of(op));
  qopt_leeway tolerance = reduces ? (qopt_leeway){0} : qopt_term_leeway(c->extents, op);
  if (is_bag && qopt_has_attr(op, "mean")) // Its sum can overflow before it is divided.
    tolerance.headroom += log2(fmax(terms, 1));
  if (qopt_kind(op) == QOPT_OP_ATTENTION) // Its smallest weights count as zero.
    tolerance.absolute += 0x1p-124 * qopt_largest_operand(c->extents, op);
  // Errors of either sign mostly cancel, so this is far below the worst case of `terms`.
  tolerance.relative += (8 + 4 * sqrt(terms)) * qopt_unit_roundoff(result->format);
  tolerance.absolute = tolerance.absolute * terms + 0x1p-126;
  return tolerance;
}

static qopt_status observe(void *user, MlirOperation op, qopt_array *result,
                           const double *magnitudes) {
  checker *c = user;
  qopt_note_extent(&c->extents, qopt_result(op), result);
  ptrdiff_t index = hmgeti(c->probes, op.ptr);
  if (index < 0 || result->count == 0)
    return QOPT_OK;
  const void *compiled = c->probed.tensors[c->first_probe + c->probes[index].value].data;
  qopt_leeway tolerance = magnitudes ? sum_tolerance(c, op, result) : (qopt_leeway){0};
  double largest = qopt_format_describe(result->format)->max / exp2(tolerance.headroom), worst = 0;
  int64_t worst_at = 0;
  for (int64_t i = 0; i < result->count; i++) {
    double want = qopt_format_load(result->format, result->data, i);
    double got = qopt_format_load(result->format, compiled, i);
    // Partial sums may overflow in one order and not in another.
    bool overflows = magnitudes && !(magnitudes[i] * (1 + tolerance.relative) <= largest);
    if (got == want || (isnan(got) && isnan(want)) ||
        (overflows && (tolerance.may_be_finite || (!isnan(want) && !isfinite(got)))))
      continue;
    double ulp = qopt_ulp(result->format, want);
    double bound =
        magnitudes ? tolerance.relative * magnitudes[i] + tolerance.absolute + ulp : 2 * ulp;
    double share = fabs(got - want) / bound;
    if (!(share <= worst)) {
      worst = isnan(share) ? INFINITY : share;
      worst_at = i;
    }
  }
  qopt_label what = qopt_labelf("%s at %s", qopt_op_name(op),
                                qopt_print_location(mlirOperationGetLocation(op)).text);
  say(c, worst <= 1, what.text,
      worst <= 1 ? qopt_labelf("error at most %.2g of the bound", worst)
                 : qopt_labelf("element %" PRId64 " is %.9g, expected %.9g", worst_at,
                               qopt_format_load(result->format, compiled, worst_at),
                               qopt_format_load(result->format, result->data, worst_at)));
  memcpy(result->data, compiled, qopt_format_bytes(result->format, result->count));
  return QOPT_OK;
}

static void compare_bits(checker *c, const char *name, const DLTensor *got, const DLTensor *want) {
  qopt_format format = qopt_format_from_dlpack(got->dtype);
  int64_t count = qopt_tensor_count(got), different = 0, first = 0;
  for (int64_t i = count - 1; i >= 0; i--) {
    if (qopt_code_load(format, got->data, i) != qopt_code_load(format, want->data, i) &&
        !(isnan(qopt_format_load(format, got->data, i)) &&
          isnan(qopt_format_load(format, want->data, i)))) {
      different++;
      first = i;
    }
  }
  say(c, different == 0, name,
      different == 0
          ? qopt_labelf("all %" PRId64 " elements are bit-identical", count)
          : qopt_labelf("%" PRId64 " of %" PRId64 " elements differ; element %" PRId64
                        " is %.9g, expected %.9g",
                        different, count, first, qopt_format_load(format, got->data, first),
                        qopt_format_load(format, want->data, first)));
}

// ---- The check ----

static qopt_status evaluate_and_compare(checker *c, qopt_context *context) {
  qopt_function_sizes(c->function, &c->sizes);
  for (int i = 0; i < c->sizes.count; i++) {
    const qopt_size_spec *size = &c->sizes.specs[i];
    c->size_values[i] =
        (c->expected.tensors[size->input].shape[size->axis] - size->offset) / size->factor;
  }
  int count = qopt_num_operands(mlirBlockGetTerminator(qopt_body(c->function))), *places = NULL;
  void **buffers = NULL;
  for (int i = 0; i < c->expected.num_inputs; i++)
    arrput(buffers, c->expected.tensors[i].data);
  for (int i = 0, output = c->expected.num_inputs; i < count; i++) {
    int updated = qopt_result_updates(c->function, i);
    arrput(places, updated < 0 ? output++ : updated);
    arrput(buffers, c->expected.tensors[places[i]].data);
  }
  c->first_probe = (int)arrlen(c->plain.tensors);
  qopt_evaluator evaluator = {context, &c->sizes, c->size_values, observe, c};
  c->evaluator = &evaluator;
  for (int i = 0; i < c->expected.num_inputs; i++) {
    MlirValue argument = mlirBlockGetArgument(qopt_body(c->function), i);
    qopt_array input = qopt_array_for(&evaluator, argument, c->expected.tensors[i].data);
    qopt_note_extent(&c->extents, argument, &input);
  }
  qopt_status status = buffers ? qopt_evaluate_function(&evaluator, c->function, buffers,
                                                        buffers + c->expected.num_inputs)
                               : QOPT_OK;
  c->evaluator = NULL;
  // The outputs are those of the graph as it is, compiled without probes.
  for (int i = 0; places && status == QOPT_OK && i < arrlen(places) - hmlen(c->probes); i++)
    compare_bits(c, qopt_result_name(c->function, i).text, &c->plain.tensors[places[i]],
                 &c->expected.tensors[places[i]]);
  arrfree(places);
  arrfree(buffers);
  return status;
}

static int count_ops(const qopt_program *program, qopt_op_kind kind) {
  int count = 0;
  QOPT_EACH_FUNCTION(function, mlirModuleGetOperation(program->module))
    QOPT_EACH_OP(op, qopt_body(function))
      count += qopt_kind(op) == kind;
  return count;
}

static qopt_status would_change(qopt_program *graph, const char *pass, qopt_op_kind kind,
                                bool *changes_count) {
  qopt_program *copy;
  QOPT_TRY(qopt_program_fork(graph, &copy));
  qopt_status status = qopt_program_run_passes(copy, pass);
  *changes_count = status == QOPT_OK && count_ops(copy, kind) != count_ops(graph, kind);
  qopt_program_destroy(copy);
  return status;
}

/// Attention that is spelled out runs as one kernel, which has no scores to probe. If the graph has
/// any, it is checked as that one op.
static qopt_status form_attention(qopt_program *graph) {
  bool has_any;
  QOPT_TRY(would_change(graph, "qopt-form-attention", QOPT_OP_ATTENTION, &has_any));
  return has_any ? qopt_program_run_passes(graph, "qopt-form-attention") : QOPT_OK;
}

/// Runs a pass that only moves rows, and so must not change a bit of the evaluator's results.
static qopt_status move_rows(checker *c, qopt_program *graph, const char *pass,
                             const char *rewrite) {
  qopt_trial before = {0}, after = {0};
  qopt_status status = qopt_trial_evaluate(graph, c->entry, c->inputs, c->num_inputs, &before);
  if (status == QOPT_OK)
    status = qopt_program_run_passes(graph, pass);
  if (status == QOPT_OK)
    status = qopt_trial_evaluate(graph, c->entry, c->inputs, c->num_inputs, &after);
  for (int i = 0; status == QOPT_OK && i < arrlen(before.tensors); i++)
    compare_bits(c, qopt_labelf("buffer %d after %s", i, rewrite).text, &after.tensors[i],
                 &before.tensors[i]);
  qopt_trial_free(&before);
  qopt_trial_free(&after);
  return status;
}

/// Probes would keep the rows of experts sorted, and so change their products. The graph is
/// therefore unsorted first.
static qopt_status unsort_rows(checker *c, qopt_program *graph) {
  bool has_any;
  QOPT_TRY(would_change(graph, "qopt-form-experts", QOPT_OP_SCATTER, &has_any));
  return has_any ? move_rows(c, graph, "qopt-form-experts", "unsort-rows") : QOPT_OK;
}

static qopt_status run_plain(checker *c, qopt_program *graph) {
  return qopt_trial_run(graph, c->entry, c->inputs, c->num_inputs, &c->plain);
}

/// Adds probes to the graph, and compares it with the plain run.
static qopt_status probe(checker *c, qopt_program *graph) {
  QOPT_TRY(qopt_trial_function(graph, c->entry, &c->function));
  add_probes(c, graph->context);
  bool has_probes = hmlen(c->probes) > 0;
  if (has_probes)
    QOPT_TRY(qopt_trial_run(graph, c->entry, c->inputs, c->num_inputs, &c->probed));
  QOPT_TRY(qopt_trial_like(has_probes ? &c->probed : &c->plain, c->inputs, &c->expected));
  return evaluate_and_compare(c, graph->context);
}

static void free_checker(checker *c) {
  qopt_trial_free(&c->plain);
  qopt_trial_free(&c->probed);
  qopt_trial_free(&c->expected);
  hmfree(c->probes);
  hmfree(c->extents);
}

/// A whole check of a copy, whose failures count for `c`.
static qopt_status check_copy(checker *c, qopt_program *graph) {
  qopt_program *copy;
  QOPT_TRY(qopt_program_fork(graph, &copy));
  checker own = {c->write, c->user, c->entry, c->inputs, c->num_inputs};
  qopt_status status = run_plain(&own, copy);
  if (status == QOPT_OK)
    status = probe(&own, copy);
  c->failures += own.failures;
  free_checker(&own);
  qopt_program_destroy(copy);
  return status;
}

/// Probes would keep all rows of a product, and a kernel may sum fewer rows in another order. So
/// the graph is first checked without pick-rows-first. It is then optimized and picked, for
/// `probe`.
static qopt_status pick_rows(checker *c, qopt_program *graph) {
  const char *rewrite = "pick-rows-first";
  qopt_context *context = graph->context;
  if (!qopt_has_applied(context, rewrite) || !qopt_rewrite_is_enabled(context, rewrite))
    return QOPT_OK;
  qopt_enable_rewrite(context, rewrite, false);
  qopt_status status = check_copy(c, graph);
  if (status == QOPT_OK)
    status = qopt_program_run_passes(graph, "qopt-optimize");
  qopt_enable_rewrite(context, rewrite, true);
  return status == QOPT_OK ? move_rows(c, graph, "qopt-pick-rows", rewrite) : status;
}

static qopt_status check(checker *c, qopt_program *graph) {
  QOPT_TRY(qopt_program_run_passes(graph, qopt_import_pipeline));
  QOPT_TRY(form_attention(graph));
  QOPT_TRY(unsort_rows(c, graph));
  QOPT_TRY(run_plain(c, graph));
  QOPT_TRY(pick_rows(c, graph));
  QOPT_TRY(probe(c, graph));
  return c->failures == 0
             ? QOPT_OK
             : qopt_fail(
                   QOPT_INTERNAL_ERROR,
                   "check failed: compiled code and the reference evaluator disagree in %d place%s",
                   c->failures, c->failures == 1 ? "" : "s");
}

qopt_status qopt_program_check(qopt_program *program, const char *entry, const DLTensor *inputs,
                               int num_inputs, qopt_write_fn write, void *user) {
  QOPT_USE_DEFAULT_FLOAT_MODE();
  qopt_program *graph;
  QOPT_TRY(qopt_program_fork(program, &graph));
  checker c = {write, user, entry, inputs, num_inputs};
  qopt_status status = check(&c, graph);
  free_checker(&c);
  qopt_program_destroy(graph);
  return status;
}
