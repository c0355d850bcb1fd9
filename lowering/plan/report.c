// The report's entry for each launch.
#include "dialect/kernel.h"
#include "lowering/emit/entry.h"

#include <string.h>

json_t *qopt_report_launch(qopt_entry_writer *w, const char *name, const char *kind,
                           const char *impl) {
  const qopt_lowered *lowered = w->module->weights.lowered;
  if (lowered->is_timed)
    emit_runtime_call(&w->e, "qopt_stopwatch_lap", (MlirType){NULL},
                      QOPT_VALUES(emit_i64(&w->e, (int64_t)json_array_size(lowered->kernels))));
  json_t *ops = json_array();
  json_array_append_new(lowered->kernels,
                        json_pack("{so ss so ss so}", "name", qopt_json_text(name), "kind", kind,
                                  "ops", ops, "impl", impl, "entry", qopt_json_text(w->name)));
  return ops;
}

static bool is_copy(MlirOperation op) {
  return qopt_kind(op) == QOPT_OP_CAST &&
         qopt_format_of(qopt_operand(op, 0)) == qopt_format_of(qopt_result(op));
}

/// Views, constants and copies compute nothing, and an expanded quantizer op counts once.
void qopt_report_kernel_ops(json_t *ops, MlirOperation call) {
  struct {
    const void *key;
  } *expansions = NULL, seen;
  QOPT_EACH_OP(op, qopt_body(qopt_callee(call))) {
    qopt_op_class op_class = qopt_class(op);
    if (is_copy(op) || (op_class != QOPT_CLASS_ELEMENTWISE && op_class != QOPT_CLASS_REDUCTION &&
                        qopt_kind(op) != QOPT_OP_GATHER))
      continue;
    seen.key = mlirOperationGetLocation(op).ptr;
    if (qopt_origin_name(op) == qopt_op_name(op) || hmgeti(expansions, seen.key) < 0)
      json_array_append_new(ops, json_string(qopt_origin_name(op)));
    hmputs(expansions, seen);
  }
  hmfree(expansions);
}

void qopt_report_fused(qopt_entry_writer *w, MlirOperation call, const char *impl) {
  json_t *ops = json_array();
  qopt_report_kernel_ops(ops, call);
  MlirOperation kernel = qopt_callee(call);
  bool only_gathers = json_array_size(ops) == 1 && qopt_kernel_gathers(kernel);
  const char *kind = only_gathers ? "gather" : json_array_size(ops) ? "fused" : "copy";
  json_array_extend(qopt_report_launch(w, qopt_function_name(kernel), kind, impl), ops);
  json_decref(ops);
}

json_t *qopt_report_product(qopt_entry_writer *w, MlirOperation op, const char *kind,
                            const char *impl, bool is_packed) {
  qopt_label place = qopt_print_location(mlirOperationGetLocation(op));
  qopt_label how = qopt_labelf("%s%s", impl, is_packed ? "" : ", weights packed on each call");
  place.text[strcspn(place.text, " ")] = '\0';
  const char *name = place.text[0] ? place.text : qopt_op_name(op) + strlen("qopt.");
  json_t *ops = qopt_report_launch(w, name, kind, how.text);
  json_array_append_new(ops, json_string(qopt_op_name(op)));
  return ops;
}
