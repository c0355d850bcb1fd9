// Inlining. MLIR's own inliner refuses bodies with IRDL ops, whose dialect cannot say that it is
// safe.
#include "dialect/function.h"
#include "passes/passes.h"
#include "passes/upstream/importer.h"

#include <string.h>

/// Calls that fan out can make a short file stand for any number of ops.
enum { MAX_INLINED_OPS = 1 << 20, MAX_CALL_DEPTH = 256 };

typedef struct inliner {
  MlirOperation *active;  ///< stb_ds array: the functions being worked on, which is recursion.
  MlirOperation *inlined; ///< stb_ds array.
  int64_t num_ops;
} inliner;

static bool contains(const MlirOperation *ops, MlirOperation op) {
  for (ptrdiff_t i = 0; i < arrlen(ops); i++)
    if (qopt_same(ops[i], op))
      return true;
  return false;
}

static void replace_with_body(inliner *in, MlirOperation call, MlirOperation callee) {
  MlirOperation copy = mlirOperationClone(callee);
  MlirBlock body = qopt_body(copy);
  for (int i = 0; i < qopt_num_operands(call); i++)
    mlirValueReplaceAllUsesOfWith(mlirBlockGetArgument(body, i), qopt_operand(call, i));
  MlirOperation end = mlirBlockGetTerminator(body);
  for (int i = 0; i < qopt_num_operands(end); i++)
    mlirValueReplaceAllUsesOfWith(mlirOperationGetResult(call, i), qopt_operand(end, i));
  QOPT_EACH_OP(op, body) {
    if (!qopt_same(op, end))
      mlirOperationMoveBefore(op, call);
    in->num_ops++;
  }
  mlirOperationDestroy(copy);
  mlirOperationDestroy(call);
}

static bool inline_into(inliner *in, MlirOperation function) {
  bool ok = true;
  arrput(in->active, function);
  QOPT_EACH_OP(op, qopt_body(function)) {
    MlirOperation callee = ok && qopt_kind(op) == QOPT_OP_CALL ? qopt_callee(op) : QOPT_NO_OP;
    if (!qopt_present(callee) || !qopt_present(qopt_body(callee)) || !qopt_is_graph(callee) ||
        contains(in->active, callee))
      continue;
    if (in->num_ops > MAX_INLINED_OPS || arrlen(in->active) > MAX_CALL_DEPTH) {
      ok = qopt_op_error(op, "cannot be inlined within the limits of %d ops and %d nested calls",
                         MAX_INLINED_OPS, MAX_CALL_DEPTH);
      break;
    }
    if (!contains(in->inlined, callee)) {
      ok = inline_into(in, callee);
      arrput(in->inlined, callee);
    }
    replace_with_body(in, op, callee);
  }
  (void)arrpop(in->active);
  return ok;
}

static MlirWalkResult find_reference(MlirOperation op, void *state) {
  const char **name = state;
  for (intptr_t i = 0; i < mlirOperationGetNumAttributes(op); i++) {
    MlirAttribute attr = mlirOperationGetAttribute(op, i).attribute;
    if (mlirAttributeIsASymbolRef(attr) &&
        mlirStringRefEqual(mlirSymbolRefAttrGetRootReference(attr), qopt_str(*name))) {
      *name = NULL;
      return MlirWalkResultInterrupt;
    }
  }
  return MlirWalkResultAdvance;
}

bool upstream_is_referenced(MlirOperation module, MlirOperation function) {
  const char *name = qopt_function_name(function);
  mlirOperationWalk(module, find_reference, &name, MlirWalkPreOrder);
  return !name;
}

bool upstream_inline_calls(MlirOperation module) {
  inliner in = {0};
  bool ok = true;
  QOPT_EACH_GRAPH(function, module)
    ok = ok && inline_into(&in, function);
  for (ptrdiff_t i = 0; ok && i < arrlen(in.inlined); i++)
    if (!qopt_is_entry(in.inlined[i]) && !upstream_is_referenced(module, in.inlined[i]))
      mlirOperationDestroy(in.inlined[i]);
  arrfree(in.active);
  arrfree(in.inlined);
  return ok;
}
