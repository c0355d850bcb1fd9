// Each edit is tried on a copy, which takes the graph's place if it is valid and still fails.
#include "test/fuzz/shrink.h"

#include "dialect/verify.h"
#include "passes/cleanup.h"
#include "runtime/status.h"

#include <mlir-c/Diagnostics.h>
#include <string.h>

/// Returns false if there is nothing to do at place number `index`.
typedef bool (*edit_fn)(graph *g, int index);

static MlirBlock body_of(const graph *g) {
  return qopt_body(graph_function(g));
}

static qopt_builder builder_for(const graph *g) {
  return qopt_builder_before(g->context, mlirBlockGetTerminator(body_of(g)));
}

static qopt_function_result *results_of(const graph *g) {
  MlirOperation end = mlirBlockGetTerminator(body_of(g));
  qopt_function_result *results = NULL;
  for (int i = 0; i < qopt_num_operands(end); i++)
    arrput(results, ((qopt_function_result){qopt_operand(end, i), NULL,
                                            qopt_result_updates(graph_function(g), i)}));
  return results;
}

/// Frees `results`.
static bool set_results(graph *g, qopt_function_result *results) {
  mlirOperationRemoveAttributeByName(graph_function(g), qopt_str("arg_attrs"));
  qopt_builder b = builder_for(g);
  qopt_function_finish(&b, results, (int)arrlen(results));
  arrfree(results);
  qopt_remove_dead_ops(body_of(g));
  return true;
}

static int count_ops(const graph *g) {
  int count = -1;
  QOPT_EACH_OP(op, body_of(g))
    count++;
  return count;
}

static MlirOperation op_number(const graph *g, int index) {
  MlirOperation op = mlirBlockGetFirstOperation(body_of(g));
  for (; index > 0; index--)
    op = qopt_next_op(op);
  return op;
}

// ---- Edits ----

static int count_results(const graph *g) {
  return qopt_num_operands(mlirBlockGetTerminator(body_of(g)));
}

static bool drop_result(graph *g, int index) {
  if (count_results(g) < 2)
    return false;
  qopt_function_result *results = results_of(g);
  arrdel(results, index);
  return set_results(g, results);
}

static bool return_operand(graph *g, int index) {
  qopt_function_result *results = results_of(g), *result = &results[index / 2];
  MlirOperation op = qopt_producer(result->value);
  MlirValue operand = qopt_present(op) ? qopt_operand(op, index % 2) : QOPT_NO_VALUE;
  if (!qopt_present(operand)) {
    arrfree(results);
    return false;
  }
  *result = (qopt_function_result){operand, NULL, -1};
  return set_results(g, results);
}

static int count_result_operands(const graph *g) {
  return 2 * count_results(g);
}

typedef struct capture {
  MlirOperation op;
  void *data;
} capture;

static qopt_status capture_result(void *user, MlirOperation op, qopt_array *result,
                                  const double *magnitudes) {
  (void)magnitudes;
  const capture *wanted = user;
  if (!qopt_same(op, wanted->op))
    return QOPT_OK;
  memcpy(wanted->data, result->data, qopt_format_bytes(result->format, result->count));
  return qopt_fail(QOPT_UNSUPPORTED, "the rest is not needed");
}

/// The op gives way to an argument that holds what it computed.
static bool make_argument(graph *g, int index) {
  MlirOperation op = op_number(g, index);
  if (qopt_kind(op) == QOPT_OP_SPLAT)
    return false;
  capture wanted = {op, graph_allocate(g, qopt_result(op)).data};
  qopt_evaluator evaluator = graph_evaluator(g);
  evaluator.observe = capture_result;
  evaluator.user = &wanted;
  if (qopt_evaluate_function(&evaluator, graph_function(g), g->inputs, NULL) != QOPT_UNSUPPORTED)
    return false;
  qopt_builder b = builder_for(g);
  qopt_replace_op(op, qopt_function_add_argument(&b, mlirValueGetType(qopt_result(op)), NULL));
  arrput(g->inputs, wanted.data);
  return set_results(g, results_of(g));
}

static bool bypass_op(graph *g, int index) {
  MlirOperation op = op_number(g, index);
  MlirValue operand = qopt_operand(op, 0);
  if (!qopt_present(operand) ||
      !mlirTypeEqual(mlirValueGetType(operand), mlirValueGetType(qopt_result(op))))
    return false;
  qopt_replace_op(op, operand);
  return set_results(g, results_of(g));
}

static int count_arguments(const graph *g) {
  return (int)arrlen(g->inputs);
}

static bool drop_argument(graph *g, int index) {
  if (qopt_present(mlirValueGetFirstUse(graph_argument(g, index))))
    return false;
  qopt_function_result *results = results_of(g);
  for (ptrdiff_t i = 0; i < arrlen(results); i++)
    if (results[i].updates >= index)
      results[i].updates = results[i].updates == index ? -1 : results[i].updates - 1;
  mlirBlockEraseArgument(body_of(g), index);
  arrdel(g->inputs, index);
  return set_results(g, results);
}

// ---- The search ----

static bool try_edit(graph *g, outcome *failure, edit_fn edit, int index) {
  graph candidate = graph_copy(g);
  outcome result = {PASSED};
  if (edit(&candidate, index) && qopt_verify(candidate.module))
    result = run_isolated_trial(&candidate);
  bool still_fails = result.verdict == failure->verdict;
  graph_free(still_fails ? g : &candidate);
  if (still_fails) {
    *g = candidate;
    *failure = result;
  }
  return still_fails;
}

static MlirLogicalResult ignore(MlirDiagnostic diagnostic, void *user) {
  (void)diagnostic, (void)user;
  return mlirLogicalResultSuccess();
}

void shrink(graph *g, outcome *failure) {
  static const struct {
    edit_fn edit;
    int (*count_places)(const graph *g);
  } edits[] = {{drop_result, count_results},
               {return_operand, count_result_operands},
               {make_argument, count_ops},
               {bypass_op, count_ops},
               {drop_argument, count_arguments}};
  mlirContextAttachDiagnosticHandler(g->context->mlir, ignore, NULL, NULL);
  for (int before = -1; before != count_ops(g);) {
    before = count_ops(g);
    for (int e = 0; e < QOPT_COUNT(edits); e++)
      // Counting from the end tries the largest cuts first, and survives them.
      for (int back = 1; back <= edits[e].count_places(g);)
        back += !try_edit(g, failure, edits[e].edit, edits[e].count_places(g) - back);
  }
}
