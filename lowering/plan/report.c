// What the report says of each launch.
#include "dialect/function.h"
#include "dialect/kernel.h"
#include "lowering/plan/attributes.h"
#include "lowering/plan/launches.h"

static bool is_copy(MlirOperation op) {
  return qopt_kind(op) == QOPT_OP_CAST &&
         qopt_format_of(qopt_operand(op, 0)) == qopt_format_of(qopt_result(op));
}

/// Views, constants and copies compute nothing, and an expanded quantizer op counts once.
static void list_kernel_ops(MlirOperation kernel, MlirAttribute **names) {
  struct {
    const void *key;
  } *expansions = NULL, seen;
  QOPT_EACH_OP(op, qopt_body(kernel)) {
    qopt_op_class op_class = qopt_class(op);
    if (is_copy(op) || (op_class != QOPT_CLASS_ELEMENTWISE && op_class != QOPT_CLASS_REDUCTION &&
                        qopt_kind(op) != QOPT_OP_GATHER))
      continue;
    seen.key = mlirOperationGetLocation(op).ptr;
    if (qopt_origin_name(op) == qopt_op_name(op) || hmgeti(expansions, seen.key) < 0)
      arrput(*names, qopt_string_attr(mlirOperationGetContext(op), qopt_origin_name(op)));
    hmputs(expansions, seen);
  }
  hmfree(expansions);
}

void qopt_list_reported_ops(MlirOperation op, MlirAttribute **names) {
  if (qopt_kind(op) == QOPT_OP_CALL)
    list_kernel_ops(qopt_callee(op), names);
  else if (!qopt_is_segment(op))
    arrput(*names, qopt_string_attr(mlirOperationGetContext(op), qopt_op_name(op)));
}

json_t *qopt_report_launch(MlirOperation launch, const char *entry) {
  MlirAttribute names = qopt_attr(launch, "ops");
  json_t *ops = json_array();
  for (intptr_t i = 0; i < qopt_list_length(names); i++)
    json_array_append_new(ops,
                          qopt_json_text(qopt_as_string(mlirArrayAttrGetElement(names, i), "")));
  int64_t tasks = qopt_int_of(launch, "tasks", -1); // A formula in dynamic sizes is no number.
  return json_pack("{so so so so so so}", "name", qopt_json_text(qopt_string_of(launch, "name")),
                   "kind", qopt_json_text(qopt_string_of(launch, "kind")), "ops", ops, "impl",
                   qopt_json_text(qopt_string_of(launch, "impl")), "entry", qopt_json_text(entry),
                   "tasks", tasks < 0 ? json_null() : json_integer(tasks));
}
