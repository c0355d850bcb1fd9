// qopt-fold-constants: what depends on constants alone is computed now, on the reference evaluator,
// unless the result would take more memory than what it is made from. So weights stay narrow.
#include "dialect/access.h"
#include "dialect/constant.h"
#include "dialect/reference.h"
#include "passes/cleanup.h"
#include "passes/match.h"
#include "passes/passes.h"

#include <stdlib.h>

enum { FREE_BYTES = 64 };

typedef struct known {
  const void *key; ///< A value computed from constants alone.
  size_t source_bytes;
  bool is_needed; ///< Something that runs at each call reads it,
  bool is_weight; ///< perhaps as a linear's weight, which can be packed only if it is a constant.
  bool is_codes;  ///< Of a weight, as opposed to its scales.
  qopt_array array;
  bool owns_data;
} known;

typedef struct folder {
  qopt_context *context;
  known *values; ///< stb_ds map.
  const void **evaluated;
} folder;

static size_t bytes_of(MlirValue value) {
  return qopt_format_bytes(qopt_format_of(value), qopt_count_of(value));
}

static void note_if_constant(folder *f, MlirOperation op) {
  if (!qopt_is_pure(op) || qopt_class(op) == QOPT_CLASS_LIBRARY || !qopt_is_static_op(op))
    return;
  known fresh = {qopt_result(op).ptr,
                 qopt_kind(op) == QOPT_OP_CONSTANT ? bytes_of(qopt_result(op)) : 0};
  for (int i = 0; i < qopt_num_operands(op); i++) {
    const known *operand = hmgetp_null(f->values, qopt_operand(op, i).ptr);
    if (!operand)
      return;
    bool adds = qopt_kind(op) == QOPT_OP_CONCAT;
    fresh.source_bytes = adds ? fresh.source_bytes + operand->source_bytes
                         : operand->source_bytes > fresh.source_bytes ? operand->source_bytes
                                                                      : fresh.source_bytes;
  }
  hmputs(f->values, fresh);
}

/// Sets `*array` to elements that last until `forget`.
static bool evaluate(folder *f, MlirValue value, qopt_array *array) {
  known *entry = hmgetp(f->values, value.ptr);
  MlirOperation op = qopt_producer(value);
  qopt_evaluator evaluator = {f->context};
  qopt_array *operands = NULL;
  bool ok = true;
  for (int i = 0; ok && !entry->array.data && i < qopt_num_operands(op); i++)
    ok = evaluate(f, qopt_operand(op, i), arraddnptr(operands, 1));
  if (ok && !entry->array.data) {
    qopt_op_kind kind = qopt_kind(op);
    entry->owns_data =
        kind != QOPT_OP_CONSTANT && kind != QOPT_OP_RESHAPE && kind != QOPT_OP_BITCAST;
    if (entry->owns_data)
      ok = qopt_evaluate_op(&evaluator, op, operands, &entry->array) == QOPT_OK ||
           qopt_error_at(mlirOperationGetLocation(op), "%s", qopt_last_error());
    else
      entry->array =
          qopt_array_for(&evaluator, value,
                         operands ? operands[0].data : (void *)qopt_constant_data(f->context, op));
    ok = ok && entry->array.data;
    arrput(f->evaluated, value.ptr);
  }
  arrfree(operands);
  *array = entry->array;
  return ok;
}

/// Frees what has been evaluated, except `kept`.
static void forget(folder *f, const void *kept) {
  for (ptrdiff_t i = 0; i < arrlen(f->evaluated); i++) {
    known *entry = hmgetp(f->values, f->evaluated[i]);
    if (entry->owns_data && entry->array.data != kept)
      free(entry->array.data);
    entry->array.data = NULL;
  }
  arrsetlen(f->evaluated, 0);
}

static bool fold(folder *f, MlirOperation op) {
  qopt_array array;
  bool ok = evaluate(f, qopt_result(op), &array);
  forget(f, ok ? array.data : NULL);
  qopt_builder b = qopt_builder_before(f->context, op);
  if (ok)
    mlirValueReplaceAllUsesOfWith(
        qopt_result(op), qopt_constant_adopt(&b, array.format, array.shape, array.data, "folded"));
  return ok;
}

/// Whether strides cannot express the reshape, because it merges axes that a view has reordered.
static bool copies(MlirOperation reshape) {
  MlirValue source = qopt_operand(reshape, 0), result = qopt_result(reshape);
  return !qopt_same(qopt_layout_of(source).base, source) &&
         qopt_same(qopt_layout_of(result).base, result);
}

static bool is_worth_folding(MlirOperation op, const known *entry) {
  qopt_op_kind kind = qopt_kind(op);
  if (kind == QOPT_OP_RESHAPE && entry->is_codes && copies(op))
    return true;
  // Other reshapes and bitcasts cost nothing, and packing reads a weight through its strides.
  if (qopt_class(op) == QOPT_CLASS_SOURCE ? kind != QOPT_OP_IOTA || !entry->is_weight
                                          : kind == QOPT_OP_RESHAPE || kind == QOPT_OP_BITCAST)
    return false;
  if (entry->is_weight)
    return !entry->is_codes || qopt_same(qopt_layout_of(qopt_result(op)).base, qopt_result(op)) ||
           kind == QOPT_OP_BROADCAST;
  size_t bytes = bytes_of(qopt_result(op));
  return kind != QOPT_OP_BROADCAST &&
         (bytes <= entry->source_bytes || (bytes <= FREE_BYTES && kind != QOPT_OP_DEQUANTIZE));
}

static void need_operands(folder *f, MlirOperation op, const known *user) {
  qopt_quantized weight =
      qopt_is_product(op) ? qopt_quantized_of(op, QOPT_ROLE_SECOND) : (qopt_quantized){0};
  for (int i = 0; i < qopt_num_operands(op); i++) {
    MlirValue value = qopt_operand(op, i);
    known *operand = hmgetp_null(f->values, value.ptr);
    if (!operand)
      continue;
    operand->is_needed = true;
    operand->is_codes |=
        user ? user->is_codes && qopt_kind(op) != QOPT_OP_BITCAST : qopt_same(value, weight.codes);
    operand->is_weight |= user ? user->is_weight
                               : qopt_same(value, weight.codes) || qopt_same(value, weight.scale) ||
                                     qopt_same(value, weight.zero_point);
  }
}

static bool fold_function(qopt_context *context, MlirBlock body) {
  folder f = {context};
  MlirOperation *ops = qopt_list_ops(body);
  for (ptrdiff_t i = 0; i < arrlen(ops); i++)
    note_if_constant(&f, ops[i]);
  bool ok = true;
  for (ptrdiff_t i = arrlen(ops) - 1; i >= 0 && ok; i--) {
    const known *entry =
        qopt_is_pure(ops[i]) ? hmgetp_null(f.values, qopt_result(ops[i]).ptr) : NULL;
    if (entry && entry->is_needed && is_worth_folding(ops[i], entry))
      ok = fold(&f, ops[i]);
    else if (!entry || entry->is_needed)
      need_operands(&f, ops[i], entry);
  }
  arrfree(ops);
  arrfree(f.evaluated);
  hmfree(f.values);
  qopt_remove_dead_ops(body);
  return ok;
}

bool qopt_pass_fold_constants(qopt_context *context, MlirOperation module) {
  bool ok = true;
  if (qopt_rewrite_is_enabled(context, "fold-constants"))
    QOPT_EACH_GRAPH(function, module)
      ok = ok && fold_function(context, qopt_body(function));
  return ok;
}
