// qopt-expand: every qopt op becomes linalg, tensor and arith, for a host that generates its own
// code. Types lose their sizes' names, and unsigned integers become signless ones.
#include "passes/export/export.h"
#include "passes/cleanup.h"
#include "passes/passes.h"

#include <string.h>

static void decompose(qopt_context *context, MlirOperation function) {
  for (bool has_changed = true; has_changed;) {
    has_changed = false;
    QOPT_EACH_OP(op, qopt_body(function)) {
      qopt_builder b = qopt_builder_before(context, op);
      MlirValue simpler = export_decompose(&b, op);
      has_changed |= qopt_present(simpler);
      if (qopt_present(simpler))
        qopt_replace_op(op, simpler);
    }
  }
}

/// Every size must be one that a tensor.dim of an argument gives.
static bool has_own_sizes(MlirOperation op, const qopt_sizes *sizes, qopt_dim dim) {
  qopt_polynomial polynomial = qopt_dim_expand(dim);
  for (int t = 0; t < polynomial.num_terms; t++) {
    for (int i = 0; i < polynomial.terms[t].num_factors; i++) {
      qopt_factor factor = polynomial.terms[t].factors[i];
      int index = qopt_size_index(sizes, factor.of);
      if (factor.divisor && !has_own_sizes(op, sizes, factor.of))
        return false;
      if (!factor.divisor && (index < 0 || sizes->specs[index].input < 0))
        return qopt_op_error(op, "cannot be expanded: no argument's shape gives the size '%s'",
                             qopt_print_dim(factor.of).text);
    }
  }
  return true;
}

static bool is_qopt_op(MlirOperation op) {
  return strncmp(qopt_op_name(op), "qopt.", strlen("qopt.")) == 0;
}

static bool check_sizes(MlirOperation function) {
  qopt_sizes sizes;
  qopt_function_sizes(function, &sizes);
  bool ok = true;
  QOPT_EACH_OP(op, qopt_body(function)) {
    if (!is_qopt_op(op) || qopt_kind(op) == QOPT_OP_UNKNOWN)
      continue;
    qopt_shape shape = qopt_shape_of(qopt_result(op));
    for (int axis = 0; axis < shape.rank; axis++)
      ok = ok && has_own_sizes(op, &sizes, shape.dims[axis]);
    ok = ok && has_own_sizes(op, &sizes, qopt_as_dim(qopt_attr(op, "start"))) &&
         has_own_sizes(op, &sizes, qopt_as_dim(qopt_attr(op, "value")));
  }
  return ok;
}

// ---- Types ----

static bool is_plain(MlirValue value) {
  return mlirTypeEqual(mlirValueGetType(value), export_plain_type(mlirValueGetType(value)));
}

static void make_plain(MlirValue value) {
  mlirValueSetType(value, export_plain_type(mlirValueGetType(value)));
}

static void make_results_plain(MlirOperation op) {
  for (intptr_t i = 0; i < mlirOperationGetNumResults(op); i++)
    make_plain(mlirOperationGetResult(op, i));
}

static MlirValue cast_to_own_type(qopt_builder *b, MlirValue value) {
  bool is_unsigned = !qopt_same(qopt_element_type(b->mlir, qopt_format_of(value)),
                                export_scalar_type(b->mlir, qopt_format_of(value)));
  return qopt_build(b, is_unsigned ? "tensor.bitcast" : "tensor.cast", QOPT_OPERANDS(value),
                    QOPT_RESULT(mlirValueGetType(value)));
}

/// An op of another dialect keeps its types, between casts from and to the plain ones.
static void keep_types(qopt_context *context, MlirOperation op) {
  qopt_builder before = qopt_builder_before(context, op);
  qopt_builder after = qopt_builder_before(context, qopt_next_op(op));
  for (int i = 0; i < qopt_num_operands(op); i++)
    if (!is_plain(qopt_operand(op, i)))
      mlirOperationSetOperand(op, i, cast_to_own_type(&before, qopt_operand(op, i)));
  for (intptr_t i = 0; i < mlirOperationGetNumResults(op); i++) {
    MlirValue result = mlirOperationGetResult(op, i);
    if (is_plain(result))
      continue;
    MlirValue cast = cast_to_own_type(&after, result);
    mlirValueReplaceAllUsesExcept(result, cast, 1, (MlirOperation[]){qopt_producer(cast)});
    make_plain(cast);
  }
}

static void make_signature_plain(MlirOperation function) {
  MlirType old = mlirTypeAttrGetValue(qopt_attr(function, "function_type")), *types = NULL;
  intptr_t num_inputs = mlirFunctionTypeGetNumInputs(old);
  intptr_t num_results = mlirFunctionTypeGetNumResults(old);
  for (intptr_t i = 0; i < num_inputs + num_results; i++)
    arrput(types,
           export_plain_type(i < num_inputs ? mlirFunctionTypeGetInput(old, i)
                                            : mlirFunctionTypeGetResult(old, i - num_inputs)));
  qopt_set_attr(
      function, "function_type",
      mlirTypeAttrGet(mlirFunctionTypeGet(mlirTypeGetContext(old), num_inputs, types, num_results,
                                          types ? types + num_inputs : NULL)));
  for (intptr_t i = 0; i < num_inputs; i++)
    make_plain(mlirBlockGetArgument(qopt_body(function), i));
  arrfree(types);
}

// ---- Ops ----

static bool follows_its_operands(MlirOperation op) {
  if (qopt_kind(op) == QOPT_OP_CALL)
    return qopt_present(qopt_body(qopt_callee(op))) && qopt_is_graph(qopt_callee(op));
  return qopt_kind(op) == QOPT_OP_RETURN || strcmp(qopt_op_name(op), "tensor.cast") == 0 ||
         strcmp(qopt_op_name(op), "tensor.dim") == 0;
}

/// Users come first, so that each op still finds the formats and sizes in its operands' types.
static bool expand(qopt_context *context, MlirOperation function) {
  qopt_remove_dead_ops(qopt_body(function));
  MlirOperation *ops = qopt_list_ops(qopt_body(function));
  bool ok = true;
  for (ptrdiff_t i = arrlen(ops) - 1; ok && i >= 0; i--) {
    if (follows_its_operands(ops[i])) {
      make_results_plain(ops[i]);
    } else if (!qopt_is_pure(ops[i])) {
      keep_types(context, ops[i]);
    } else {
      qopt_builder b = qopt_builder_before(context, ops[i]);
      MlirValue value = export_op(&b, ops[i]);
      if (!qopt_present(value))
        ok = qopt_op_error(ops[i], "cannot be expanded");
      else if (qopt_same(value, qopt_result(ops[i])))
        make_results_plain(ops[i]);
      else
        qopt_replace_op(ops[i], value);
    }
  }
  arrfree(ops);
  make_signature_plain(function);
  return ok;
}

static MlirWalkResult refuse_leftover(MlirOperation op, void *ok) {
  if (!is_qopt_op(op))
    return MlirWalkResultAdvance;
  *(bool *)ok = qopt_op_error(op, "can be expanded only at the top level of a function that has "
                                  "one block and has not been fused");
  return MlirWalkResultInterrupt;
}

bool qopt_pass_expand(qopt_context *context, MlirOperation module) {
  if (!qopt_pass_resolve_autocast(context, module))
    return false;
  QOPT_EACH_GRAPH(function, module) {
    if (!check_sizes(function))
      return false;
    decompose(context, function);
  }
  bool ok = qopt_pass_expand_quantizers(context, module);
  QOPT_EACH_GRAPH(function, module) {
    decompose(context, function); // Scale rules reduce blocks too.
    ok = ok && expand(context, function);
  }
  if (ok)
    mlirOperationWalk(module, refuse_leftover, &ok, MlirWalkPreOrder);
  return ok;
}
