// qopt-import: brings upstream MLIR to the ops that qopt compiles, and names its dynamic sizes.
// An op that has no equivalent stays as it is, on operands of the types that it had.
#include "dialect/function.h"
#include "passes/cleanup.h"
#include "passes/passes.h"
#include "passes/upstream/importer.h"

#include <mlir-c/Dialect/Quant.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

// ---- Meanings ----

MlirValue upstream_decline(upstream_importer *im, const char *format, ...) {
  va_list args;
  va_start(args, format);
  if (!im->reason.text[0])
    vsnprintf(im->reason.text, sizeof im->reason.text, format, args);
  va_end(args);
  return QOPT_NO_VALUE;
}

static bool has_bare_size(MlirType type) {
  return mlirTypeIsARankedTensor(type) && !mlirShapedTypeHasStaticShape(type) &&
         !qopt_present(mlirRankedTensorTypeGetEncoding(type));
}

static bool is_quantized(MlirType type) {
  return mlirTypeIsARankedTensor(type) &&
         mlirTypeIsAQuantizedType(mlirShapedTypeGetElementType(type));
}

/// Whether qopt's ops can take a value of this type as it is.
static bool is_usable(const upstream_importer *im, MlirType type) {
  return !qopt_type_problem(type) && (im->has_unnamed_size || !has_bare_size(type));
}

MlirValue upstream_tensor(upstream_importer *im, MlirValue old) {
  MlirType type = mlirValueGetType(old);
  if (hmgeti(im->tensors, old.ptr) >= 0)
    return hmget(im->tensors, old.ptr);
  if (hmgeti(im->sizes, old.ptr) >= 0)
    return qopt_splat_dim(&im->b, upstream_format(type), (qopt_shape){0},
                          hmget(im->sizes, old.ptr));
  if (is_usable(im, type))
    return old;
  return upstream_decline(im, "qopt cannot follow where its %s comes from",
                          qopt_print_type(type).text);
}

bool upstream_equate(upstream_importer *im, qopt_dim a, qopt_dim b) {
  if (qopt_equate(im->equations, a, b))
    return true;
  upstream_decline(im, "cannot show that the lengths %s and %s are equal", qopt_print_dim(a).text,
                   qopt_print_dim(b).text);
  return false;
}

// ---- Between old types and new ----

static MlirType with_element(MlirType tensor, MlirType element) {
  int64_t lengths[QOPT_MAX_RANK], rank = mlirShapedTypeGetRank(tensor);
  for (int axis = 0; axis < rank; axis++)
    lengths[axis] = mlirShapedTypeGetDimSize(tensor, axis);
  return mlirRankedTensorTypeGet(rank, lengths, element, mlirRankedTensorTypeGetEncoding(tensor));
}

static MlirValue convert_back(qopt_builder *b, MlirValue value, MlirType type) {
  if (!is_quantized(type))
    return mlirTypeEqual(mlirValueGetType(value), type)
               ? value
               : qopt_build(b, "tensor.cast", QOPT_OPERANDS(value), QOPT_RESULT(type));
  MlirType storage = mlirQuantizedTypeGetStorageType(mlirShapedTypeGetElementType(type));
  value = qopt_bitcast(b, value, qopt_type_format(storage));
  value = convert_back(b, value, with_element(type, storage));
  return qopt_build(b, "quant.scast", QOPT_OPERANDS(value), QOPT_RESULT(type));
}

/// Quantized types become their storage, and each bare `?` a size of its own.
static MlirType argument_type(const upstream_importer *im, MlirType old, int index) {
  qopt_format format = upstream_format(old);
  if (!mlirTypeIsARankedTensor(old) || mlirShapedTypeGetRank(old) > QOPT_MAX_RANK || !format ||
      (!is_quantized(old) && !qopt_type_format(old)))
    return old;
  MlirType stored = with_element(old, qopt_element_type(im->b.mlir, format));
  if (qopt_type_problem(stored))
    return old;
  if (!has_bare_size(old) || im->has_unnamed_size)
    return stored;
  qopt_shape shape = qopt_type_shape(stored);
  for (int axis = 0; axis < shape.rank; axis++)
    if (!qopt_dim_is_static(shape.dims[axis]))
      shape.dims[axis] = qopt_equations_apply(
          im->equations, qopt_dim_parse(im->b.mlir, qopt_labelf("arg%d_%d", index, axis).text));
  return qopt_tensor_type(im->b.mlir, format, shape);
}

/// The old users get a cast back to the old type, which is then imported like any other op.
static void retype_arguments(upstream_importer *im, MlirBlock body) {
  im->b = qopt_builder_before(im->b.context, mlirBlockGetFirstOperation(body));
  for (int i = 0; i < mlirBlockGetNumArguments(body); i++) {
    MlirValue argument = mlirBlockGetArgument(body, i);
    MlirType old = mlirValueGetType(argument), type = argument_type(im, old, i);
    if (mlirTypeEqual(old, type))
      continue;
    mlirValueReplaceAllUsesOfWith(
        argument, convert_back(&im->b, mlirBlockInsertArgument(body, i, type, im->b.loc), old));
    mlirBlockEraseArgument(body, i + 1);
  }
}

static void retype_function(upstream_importer *im, MlirOperation function) {
  MlirBlock body = qopt_body(function);
  MlirOperation end = mlirBlockGetTerminator(body);
  intptr_t num_inputs = mlirBlockGetNumArguments(body);
  MlirType *types = NULL;
  for (intptr_t i = 0; i < num_inputs; i++)
    arrput(types, mlirValueGetType(mlirBlockGetArgument(body, i)));
  for (int i = 0; i < qopt_num_operands(end); i++) {
    MlirValue old = qopt_operand(end, i);
    if (mlirTypeIsATensor(mlirValueGetType(old)) && hmgeti(im->tensors, old.ptr) >= 0)
      mlirOperationSetOperand(end, i, hmget(im->tensors, old.ptr));
    arrput(types, mlirValueGetType(qopt_operand(end, i)));
  }
  qopt_set_attr(
      function, "function_type",
      mlirTypeAttrGet(mlirFunctionTypeGet(im->b.mlir, num_inputs, types, qopt_num_operands(end),
                                          types ? types + num_inputs : NULL)));
  arrfree(types);
}

// ---- Ops ----

static bool in_dialect(MlirOperation op, const char *prefix) {
  return strncmp(qopt_op_name(op), prefix, strlen(prefix)) == 0;
}

static bool needs_no_change(upstream_importer *im, MlirOperation op) {
  if (in_dialect(op, "qopt."))
    return true;
  for (int i = 0; i < qopt_num_operands(op); i++) {
    MlirValue old = qopt_operand(op, i), now = hmget(im->tensors, old.ptr);
    if (qopt_present(now) && !mlirTypeEqual(mlirValueGetType(old), mlirValueGetType(now)))
      return false;
  }
  return qopt_kind(op) != QOPT_OP_UNKNOWN;
}

static bool import_op(upstream_importer *im, MlirOperation op) {
  if (in_dialect(op, "linalg."))
    return upstream_linalg_op(im, op);
  if (upstream_is(op, "cf.assert"))
    return upstream_assert(im, op);
  if (mlirOperationGetNumResults(op) != 1)
    return false;
  if (upstream_compute_size(im, op))
    return true;
  MlirValue value = in_dialect(op, "tensor.")  ? upstream_tensor_op(im, op)
                    : in_dialect(op, "quant.") ? upstream_quant_op(im, op)
                    : in_dialect(op, "arith.") || in_dialect(op, "math.")
                        ? upstream_elementwise(im, op)
                        : QOPT_NO_VALUE;
  if (!qopt_present(value) && upstream_is(op, "affine.apply"))
    return upstream_size(im, qopt_result(op)) != QOPT_DIM_INVALID;
  if (qopt_present(value))
    hmput(im->tensors, qopt_result(op).ptr, value);
  return qopt_present(value);
}

/// Removes an imported op. Scalars and empty tensors stay for as long as another op needs them.
static void retire(upstream_importer *im, MlirOperation op) {
  im->b = qopt_builder_before(im->b.context, op);
  for (intptr_t i = 0; i < mlirOperationGetNumResults(op); i++) {
    MlirValue old = mlirOperationGetResult(op, i);
    MlirType type = mlirValueGetType(old);
    if (qopt_present(mlirValueGetFirstUse(old)) && qopt_present(hmget(im->tensors, old.ptr)) &&
        mlirTypeIsATensor(type) && !upstream_is(op, "tensor.empty"))
      mlirValueReplaceAllUsesOfWith(old, convert_back(&im->b, hmget(im->tensors, old.ptr), type));
  }
  if (qopt_is_unused(op))
    mlirOperationDestroy(op);
}

/// False if it has learnt something about the sizes, and so must start over on a fresh copy.
static bool import_function(upstream_importer *im, MlirOperation function, bool keeps_signature) {
  MlirBlock body = qopt_body(function);
  if (!keeps_signature)
    retype_arguments(im, body);
  MlirOperation *imported = NULL;
  QOPT_EACH_OP(op, body) {
    if (needs_no_change(im, op))
      continue;
    im->b = qopt_builder_before(im->b.context, op);
    im->reason.text[0] = '\0';
    if (import_op(im, op))
      arrput(imported, op);
    else if (im->equations->has_grown && !keeps_signature)
      break;
    else if (im->reason.text[0])
      qopt_note_declined(im->b.context, "import", op, "%s: %s", qopt_op_name(op), im->reason.text);
  }
  bool is_done = !im->equations->has_grown || keeps_signature;
  if (is_done && !keeps_signature)
    retype_function(im, function);
  for (ptrdiff_t i = arrlen(imported) - 1; is_done && i >= 0; i--)
    retire(im, imported[i]);
  if (is_done)
    qopt_remove_dead_ops(body);
  arrfree(imported);
  hmfree(im->tensors);
  hmfree(im->sizes);
  return is_done;
}

// ---- Functions ----

static bool uses_bare_size(MlirOperation op) {
  bool found =
      mlirOperationGetNumResults(op) > 0 && has_bare_size(mlirValueGetType(qopt_result(op)));
  for (int i = 0; i < qopt_num_operands(op); i++)
    found |= has_bare_size(mlirValueGetType(qopt_operand(op, i)));
  return found;
}

static void import_graph(qopt_context *context, MlirOperation module, MlirOperation function) {
  bool has_unnamed_size = false, has_work = false;
  MlirBlock body = qopt_body(function);
  QOPT_EACH_OP(op, body) {
    has_unnamed_size |= in_dialect(op, "qopt.") && uses_bare_size(op);
    has_work |= qopt_kind(op) == QOPT_OP_UNKNOWN;
  }
  for (intptr_t i = 0; i < mlirBlockGetNumArguments(body); i++) {
    MlirType type = mlirValueGetType(mlirBlockGetArgument(body, i));
    has_work |= is_quantized(type) || (has_bare_size(type) && !has_unnamed_size);
  }
  if (!has_work)
    return;

  bool keeps_signature = upstream_is_referenced(module, function);
  qopt_equations equations = {0};
  for (;; equations.has_grown = false) {
    MlirOperation copy = mlirOperationClone(function);
    json_t *earlier_notes = json_copy(context->rewrites);
    upstream_importer im = {{context, context->mlir}, &equations, has_unnamed_size};
    bool is_done = import_function(&im, copy, keeps_signature);
    if (!is_done) { // What this attempt declined, the next may take.
      json_object_clear(context->rewrites);
      json_object_update(context->rewrites, earlier_notes);
    }
    json_decref(earlier_notes);
    if (is_done) {
      mlirBlockInsertOwnedOperationBefore(qopt_body(module), function, copy);
      break;
    }
    mlirOperationDestroy(copy);
  }
  mlirOperationDestroy(function);
  arrfree(equations.substitutions);
}

bool qopt_pass_import(qopt_context *context, MlirOperation module) {
  if (!upstream_inline_calls(module))
    return false;
  QOPT_EACH_GRAPH(function, module)
    import_graph(context, module, function);
  return true;
}
