#include "test/fuzz/graph.h"

#include "dialect/constant.h"

#include <stdlib.h>

graph graph_copy(const graph *g) {
  graph copy = *g;
  qopt_context_retain(g->context);
  copy.module = mlirOperationClone(g->module);
  copy.inputs = NULL;
  for (ptrdiff_t i = 0; i < arrlen(g->inputs); i++)
    arrput(copy.inputs, g->inputs[i]);
  return copy;
}

void graph_free(graph *g) {
  mlirOperationDestroy(g->module);
  arrfree(g->inputs);
  qopt_context_release(g->context);
}

MlirOperation graph_function(const graph *g) {
  return mlirBlockGetFirstOperation(qopt_body(g->module));
}

MlirValue graph_argument(const graph *g, int index) {
  return mlirBlockGetArgument(qopt_body(graph_function(g)), index);
}

int64_t graph_length(const graph *g, qopt_dim dim) {
  return qopt_dim_evaluate(dim, g->sizes.names, g->size_values, g->sizes.count);
}

qopt_evaluator graph_evaluator(const graph *g) {
  return (qopt_evaluator){g->context, &g->sizes, g->size_values};
}

qopt_array graph_array(const graph *g, MlirValue value, void *data) {
  qopt_evaluator evaluator = graph_evaluator(g);
  return qopt_array_for(&evaluator, value, data);
}

qopt_array graph_allocate(const graph *g, MlirValue value) {
  qopt_array array = graph_array(g, value, NULL);
  size_t bytes = qopt_format_bytes(array.format, array.count);
  array.data = qopt_context_own(g->context, calloc(bytes + 1, 1), free);
  return array;
}

char *graph_print(const graph *g) {
  char *text = NULL;
  mlirOperationPrint(g->module, qopt_append_text, &text);
  arrput(text, '\0');
  return text;
}

/// Adds a function that returns the inputs, so that the test needs no other file.
static void add_inputs_function(const graph *g) {
  MlirOperation function = graph_function(g);
  qopt_builder in_module =
      qopt_builder_at_end(g->context, qopt_body(g->module), mlirOperationGetLocation(function));
  qopt_builder b = qopt_function_begin(&in_module, "inputs");
  qopt_function_result *results = NULL;
  for (int i = 0; i < arrlen(g->inputs); i++) {
    qopt_array input = graph_array(g, graph_argument(g, i), g->inputs[i]);
    MlirValue constant = qopt_constant(&b, input.format, input.shape, input.data, "input");
    arrput(results, ((qopt_function_result){constant, NULL, -1}));
  }
  qopt_function_finish(&b, results, (int)arrlen(results));
  arrfree(results);
}

static void write_file_options(const graph *g, const char *option, FILE *file) {
  for (int i = 0; i < arrlen(g->inputs); i++)
    fprintf(file, " --%s %%t.%d.npy", option, i);
  fputc('\n', file);
}

void graph_write_test(const graph *g, FILE *file) {
  graph test = graph_copy(g);
  if (arrlen(g->inputs) > 0) {
    add_inputs_function(&test);
    fputs("// RUN: qopt-run %s --entry inputs --reference", file);
    write_file_options(g, "output", file);
  }
  const char *cap = getenv("QOPT_MAX_ISA");
  if (g->gpu)
    fprintf(file, "// RUN: %%standin qopt-run %%s --check --gpu %s", g->gpu);
  else
    fprintf(file, "// RUN: env QOPT_MAX_ISA=%s qopt-run %%s --check --cpu %s --threads %d",
            cap ? cap : "", qopt_isa_name(g->cpu), g->threads);
  write_file_options(g, "input", file);
  char *text = graph_print(&test);
  fputs(text, file);
  arrfree(text);
  graph_free(&test);
}
