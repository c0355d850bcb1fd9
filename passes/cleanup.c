#include "passes/cleanup.h"

#include "passes/passes.h"

#include <string.h>

bool qopt_is_graph(MlirOperation function) {
  MlirBlock body = qopt_body(function);
  return !qopt_has_attr(function, "qopt.kernel") && !qopt_has_attr(function, "qopt.fused") &&
         !qopt_present(mlirBlockGetNextInRegion(body)) &&
         qopt_kind(mlirBlockGetTerminator(body)) == QOPT_OP_RETURN;
}

bool qopt_is_pure(MlirOperation op) {
  return qopt_op_describe(qopt_kind(op))->op_class != QOPT_CLASS_OTHER;
}

void qopt_remove_dead_ops(MlirBlock block) {
  MlirOperation *ops = qopt_list_ops(block);
  for (ptrdiff_t i = arrlen(ops) - 1; i >= 0; i--)
    if (qopt_is_unused(ops[i]) && qopt_is_pure(ops[i]))
      mlirOperationDestroy(ops[i]);
  arrfree(ops);
}

/// MLIR interns all that identifies a pure op, so a list of pointers says which op it is.
static void identify(MlirOperation op, const void ***words) {
  arrsetlen(*words, 0);
  arrput(*words, mlirOperationGetName(op).ptr);
  arrput(*words, mlirValueGetType(qopt_result(op)).ptr);
  for (int i = 0; i < qopt_num_operands(op); i++)
    arrput(*words, qopt_operand(op, i).ptr);
  for (intptr_t i = 0; i < mlirOperationGetNumAttributes(op); i++) {
    MlirNamedAttribute attr = mlirOperationGetAttribute(op, i);
    arrput(*words, attr.name.ptr);
    arrput(*words, attr.attribute.ptr);
  }
}

bool qopt_merge_equal_ops(MlirBlock block) {
  struct {
    size_t key;
    MlirOperation value;
  } *seen = NULL;
  const void **words = NULL, **other = NULL;
  bool merged = false;
  QOPT_EACH_OP(op, block) {
    if (!qopt_is_pure(op))
      continue;
    identify(op, &words);
    size_t bytes = arrlenu(words) * sizeof *words, hash = stbds_hash_bytes(words, bytes, 0);
    MlirOperation earlier = hmget(seen, hash);
    if (qopt_present(earlier))
      identify(earlier, &other);
    if (qopt_present(earlier) && arrlen(other) == arrlen(words) && !memcmp(words, other, bytes)) {
      qopt_replace_op(op, qopt_result(earlier));
      merged = true;
    } else {
      hmput(seen, hash, op);
    }
  }
  hmfree(seen);
  arrfree(words);
  arrfree(other);
  return merged;
}

bool qopt_pass_dce(qopt_context *context, MlirOperation module) {
  (void)context;
  QOPT_EACH_GRAPH(function, module)
    qopt_remove_dead_ops(qopt_body(function));
  return true;
}

bool qopt_pass_cse(qopt_context *context, MlirOperation module) {
  QOPT_EACH_GRAPH(function, module)
    qopt_merge_equal_ops(qopt_body(function));
  return qopt_pass_dce(context, module);
}
