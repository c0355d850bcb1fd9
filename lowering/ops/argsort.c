// qopt.argsort: the places of the smallest or largest elements along one axis.
#include "lowering/ops/support.h"
#include "runtime/status.h"

#include <math.h>

static bool verify(MlirOperation op) {
  qopt_format format = qopt_format_of(qopt_operand(op, 0));
  qopt_shape shape = qopt_shape_of(qopt_operand(op, 0)), kept = qopt_shape_of(qopt_result(op));
  if ((format != QOPT_I64 && format != QOPT_F32 && format != QOPT_F64) ||
      qopt_format_of(qopt_result(op)) != QOPT_I64)
    return qopt_op_error(op, "sorts i64, f32 or f64, and gives i64");
  if (!qopt_expect_axis(op, shape))
    return false;
  int axis = qopt_axis_of(op);
  if (kept.rank == shape.rank &&
      !qopt_dim_at_most(qopt_dim_add(shape.dims[axis], 1), kept.dims[axis]))
    shape.dims[axis] = kept.dims[axis];
  return qopt_expect_shape(op, "result", qopt_result(op), shape);
}

static bool is_less(const qopt_array *source, int64_t a, int64_t b) {
  if (source->format == QOPT_I64)
    return qopt_array_get_int(source, a) < qopt_array_get_int(source, b);
  double x = qopt_array_get(source, a), y = qopt_array_get(source, b);
  return x < y || (isnan(y) && !isnan(x));
}

/// An element's place in the result is the number of elements that come before it.
static qopt_status evaluate(const qopt_evaluation *e) {
  const qopt_array *source = &e->operands[0];
  int axis = qopt_axis_of(e->op);
  bool descends = qopt_has_attr(e->op, "descending");
  int64_t length = source->shape.dims[axis], kept = e->result->shape.dims[axis],
          inner = qopt_shape_span(source->shape, axis + 1, source->shape.rank);
  if (kept > length)
    return qopt_fail_range("count", kept, length + 1);
  for (int64_t at = 0; at < source->count; at++) {
    int64_t index = at / inner % length, place = 0;
    for (int64_t i = 0; i < length && place < kept; i++) {
      int64_t other = at + (i - index) * inner;
      int64_t low = descends ? at : other, high = descends ? other : at;
      place += i < index ? !is_less(source, high, low) : is_less(source, low, high);
    }
    if (place < kept)
      qopt_code_store(QOPT_I64, e->result->data,
                      (at / inner / length * kept + place) * inner + at % inner, index);
  }
  return QOPT_OK;
}

static MlirValue less(qopt_builder *b, MlirValue x, MlirValue y) {
  if (qopt_format_of(x) == QOPT_I64)
    return qopt_compare(b, QOPT_CMPI_LT, x, y);
  MlirValue only_y_is_nan = qopt_binary(b, QOPT_OP_ANDI, qopt_compare(b, QOPT_CMPF_EQ, x, x),
                                        qopt_compare(b, QOPT_CMPF_NE, y, y));
  return qopt_binary(b, QOPT_OP_ORI, qopt_compare(b, QOPT_CMPF_LT, x, y), only_y_is_nan);
}

/// Compares all pairs, as the evaluator does.
static MlirValue decompose(qopt_builder *b, MlirOperation op) {
  MlirValue x = qopt_operand(op, 0);
  qopt_shape kept = qopt_around_axis(op);
  qopt_dim length = qopt_shape_of(x).dims[qopt_axis_of(op)];
  qopt_shape pairs = {4, {kept.dims[0], length, length, kept.dims[2]}};
  qopt_block across = qopt_block_along(4, 2, QOPT_WHOLE_AXIS, 1),
             down = qopt_block_along(4, 1, QOPT_WHOLE_AXIS, 1);
  MlirValue own = qopt_broadcast_blocks(b, x, pairs, across),
            other = qopt_broadcast_blocks(b, x, pairs, down);
  bool descends = qopt_has_attr(op, "descending");
  MlirValue low = descends ? own : other, high = descends ? other : own;
  MlirValue is_earlier =
      qopt_compare(b, QOPT_CMPI_LT, qopt_iota(b, pairs, 2), qopt_iota(b, pairs, 1));
  MlirValue comes_first = qopt_select(
      b, is_earlier, qopt_binary_with(b, QOPT_OP_XORI, less(b, high, low), 1), less(b, low, high));
  MlirValue places = qopt_reduce(b, QOPT_SUM, qopt_cast(b, comes_first, QOPT_I64), across);

  pairs.dims[2] = kept.dims[1];
  MlirValue lands = qopt_compare(b, QOPT_CMPI_EQ, qopt_broadcast_blocks(b, places, pairs, across),
                                 qopt_iota(b, pairs, 2));
  MlirValue indices = qopt_iota(b, pairs, 1);
  indices = qopt_select(b, lands, indices, qopt_splat_like(b, indices, 0));
  return qopt_reshape(b, qopt_reduce(b, QOPT_SUM, indices, down), qopt_shape_of(qopt_result(op)));
}

static bool plan(qopt_launch *launch, MlirOperation op) {
  qopt_shape shape = qopt_around_axis(op);
  launch->kind = "fused";
  launch->impl = qopt_labelf("argsort.portable");
  launch->tasks = qopt_dim_mul(shape.dims[0], shape.dims[2]);
  return true;
}

static void emit(qopt_entry_writer *w, MlirOperation op) {
  qopt_emitter *e = &w->e;
  MlirValue source = qopt_operand(op, 0);
  qopt_shape kept = qopt_around_axis(op);
  emit_check(
      w, op,
      emit_runtime_call(
          e, "qopt_argsort_run", e->i32,
          QOPT_VALUES(emit_tensor_address(w, qopt_result(op)), emit_address_or_null(w, source),
                      emit_i64(e, qopt_format_of(source)),
                      emit_i64(e, qopt_has_attr(op, "descending")), emit_dim(e, kept.dims[0]),
                      emit_dim(e, qopt_shape_of(source).dims[qopt_axis_of(op)]),
                      emit_dim(e, kept.dims[2]), emit_dim(e, kept.dims[1]))));
}

const qopt_runtime_op QOPT_ARGSORT_HOOKS = {
    .plural = "sorting",
    .is_exact = true,
    .verify = verify,
    .evaluate = evaluate,
    .decompose = decompose,
    .plan = plan,
    .emit = emit,
};
