// qopt.scatter_reduce: slices combined with those at indices along one axis.
#include "lowering/ops/support.h"
#include "runtime/status.h"

#include <math.h>
#include <string.h>

static bool verify(MlirOperation op) {
  qopt_format format = qopt_format_of(qopt_result(op));
  if ((format != QOPT_I64 && format != QOPT_F32 && format != QOPT_F64) ||
      qopt_reduce_kind_of(op) > QOPT_MIN)
    return qopt_op_error(op, "takes the sum, max or min in i64, f32 or f64");
  return QOPT_SCATTER_HOOKS.verify(op);
}

static void combine(qopt_reduce_kind kind, qopt_array *result, int64_t at, const qopt_array *slices,
                    int64_t from) {
  if (result->format == QOPT_I64) {
    int64_t old = qopt_array_get_int(result, at), x = qopt_array_get_int(slices, from);
    int64_t best = (kind == QOPT_MAX ? x > old : x < old) ? x : old;
    qopt_code_store(QOPT_I64, result->data, at,
                    kind == QOPT_SUM ? (uint64_t)old + x : (uint64_t)best);
    return;
  }
  double old = qopt_array_get(result, at), x = qopt_array_get(slices, from);
  if (kind == QOPT_SUM)
    qopt_array_set(result, at, old + x);
  else if (isnan(x) || (kind == QOPT_MAX ? x > old : x < old))
    qopt_array_set(result, at, x);
}

static qopt_status evaluate(const qopt_evaluation *e) {
  const qopt_array *indices = &e->operands[1], *slices = &e->operands[2];
  qopt_array *result = e->result;
  qopt_reduce_kind kind = qopt_reduce_kind_of(e->op);
  int axis = qopt_axis_of(e->op);
  int64_t length = result->shape.dims[axis],
          inner = qopt_shape_span(result->shape, axis + 1, result->shape.rank);
  memcpy(result->data, e->operands[0].data, qopt_format_bytes(result->format, result->count));
  for (int64_t i = 0; i < slices->count; i++) {
    int64_t index = qopt_array_get_int(indices, i / inner % indices->count);
    if (index < 0 || index >= length)
      return qopt_fail_range("index", index, length);
    combine(kind, result, (i / inner / indices->count * length + index) * inner + i % inner, slices,
            i);
  }
  return QOPT_OK;
}

/// Each place reduces its old value and all slices. Those that land elsewhere change nothing.
static MlirValue decompose(qopt_builder *b, MlirOperation op) {
  MlirValue target = qopt_operand(op, 0), indices = qopt_operand(op, 1);
  qopt_reduce_kind kind = qopt_reduce_kind_of(op);
  qopt_shape shape = qopt_around_axis(op);
  qopt_shape pairs = {4, {shape.dims[0], shape.dims[1], qopt_count_of(indices), shape.dims[2]}};
  qopt_block across = qopt_block_along(4, 2, QOPT_WHOLE_AXIS, 1);
  MlirValue lands = qopt_compare(
      b, QOPT_CMPI_EQ, qopt_iota(b, pairs, 1),
      qopt_broadcast_blocks(b, indices, pairs, qopt_block_along(4, 2, 1, QOPT_WHOLE_AXIS)));
  MlirValue slices = qopt_broadcast_blocks(b, qopt_operand(op, 2), pairs,
                                           qopt_block_along(4, 1, QOPT_WHOLE_AXIS, 1));
  MlirValue others = kind == QOPT_SUM ? qopt_splat_like(b, slices, 0)
                                      : qopt_broadcast_blocks(b, target, pairs, across);
  MlirValue terms[] = {qopt_reshape(b, target, qopt_blocks_in(pairs, across)),
                       qopt_select(b, lands, slices, others)};
  return qopt_reshape(b, qopt_reduce(b, kind, qopt_concat(b, terms, 2, 2), across),
                      qopt_shape_of(target));
}

static bool plan(qopt_launch *launch, MlirOperation op) {
  launch->kind = "fused";
  launch->impl = qopt_labelf("scatter-%s.portable", qopt_string_of(op, "kind"));
  launch->tasks = QOPT_DIM_INVALID;
  return true;
}

static void emit(qopt_entry_writer *w, MlirOperation op) {
  static const qopt_combiner combiners[] = {
      [QOPT_SUM] = QOPT_COMBINE_SUM, [QOPT_MAX] = QOPT_COMBINE_MAX, [QOPT_MIN] = QOPT_COMBINE_MIN};
  qopt_emitter *e = &w->e;
  MlirValue result = qopt_result(op), indices = qopt_operand(op, 1);
  qopt_shape shape = qopt_around_axis(op);
  emit_check(
      w, op,
      emit_runtime_call(
          e, "qopt_scatter_reduce_run", e->i32,
          QOPT_VALUES(
              emit_tensor_address(w, result), emit_tensor_address(w, qopt_operand(op, 0)),
              emit_address_or_null(w, indices), emit_address_or_null(w, qopt_operand(op, 2)),
              emit_i64(e, qopt_format_of(result)), emit_i64(e, combiners[qopt_reduce_kind_of(op)]),
              emit_dim(e, shape.dims[0]), emit_dim(e, shape.dims[1]), emit_dim(e, shape.dims[2]),
              emit_dim(e, qopt_count_of(indices)))));
}

const qopt_runtime_op QOPT_SCATTER_REDUCE_HOOKS = {
    .plural = "reducing at indices",
    .is_exact = true,
    .verify = verify,
    .evaluate = evaluate,
    .decompose = decompose,
    .plan = plan,
    .emit = emit,
};
