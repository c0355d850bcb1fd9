// qopt.scatter: slices written at indices along one axis.
#include "dialect/formulas.h"
#include "lowering/ops/support.h"
#include "runtime/status.h"

#include <string.h>

static bool verify(MlirOperation op) {
  MlirValue indices = qopt_operand(op, 1), slices = qopt_operand(op, 2);
  qopt_shape shape = qopt_shape_of(qopt_result(op));
  qopt_format format = qopt_format_of(qopt_result(op));
  if (!qopt_expect_axis(op, shape))
    return false;
  if (qopt_format_of(indices) != QOPT_I64 || qopt_shape_of(indices).rank != 1)
    return qopt_op_error(op, "needs 1-D indices in i64");
  if (qopt_format_of(slices) != format || qopt_format_bits(format) == 4)
    return qopt_op_error(op, "needs a target and slices in one format of whole bytes");
  shape.dims[qopt_axis_of(op)] = qopt_count_of(indices);
  return qopt_expect_shape(op, "slices", slices, shape);
}

static qopt_status evaluate(const qopt_evaluation *e) {
  const qopt_array *indices = &e->operands[1], *slices = &e->operands[2];
  qopt_array *result = e->result;
  int axis = qopt_axis_of(e->op);
  int64_t length = result->shape.dims[axis],
          inner = qopt_shape_span(result->shape, axis + 1, result->shape.rank);
  memcpy(result->data, e->operands[0].data, qopt_format_bytes(result->format, result->count));
  for (int64_t i = 0; i < slices->count; i++) {
    int64_t index = qopt_array_get_int(indices, i / inner % indices->count);
    if (index < 0 || index >= length)
      return qopt_fail_range("index", index, length);
    qopt_code_store(result->format, result->data,
                    (i / inner / indices->count * length + index) * inner + i % inner,
                    qopt_code_load(result->format, slices->data, i));
  }
  return QOPT_OK;
}

/// A gather from the target and the slices laid end to end, of the last slice that lands on each
/// place.
static MlirValue decompose(qopt_builder *b, MlirOperation op) {
  MlirValue parts[] = {qopt_operand(op, 0), qopt_operand(op, 2)}, indices = qopt_operand(op, 1);
  int axis = qopt_axis_of(op);
  qopt_shape pairs = {2, {qopt_shape_of(parts[0]).dims[axis], qopt_count_of(indices)}};
  MlirValue places = qopt_iota(b, pairs, 0);
  MlirValue lands = qopt_compare(b, QOPT_CMPI_EQ, places,
                                 qopt_broadcast_to(b, qopt_cast(b, indices, QOPT_I64), pairs));
  MlirValue slices = qopt_binary(b, QOPT_OP_ADDI, qopt_iota(b, pairs, 1),
                                 qopt_splat_dim(b, QOPT_I64, pairs, pairs.dims[0]));
  MlirValue sources = qopt_reduce(b, QOPT_MAX, qopt_select(b, lands, slices, places),
                                  qopt_block_along(2, 1, QOPT_WHOLE_AXIS, 1));
  sources = qopt_binary(b, QOPT_OP_MAXSI, sources, qopt_iota(b, qopt_shape_of(sources), 0));
  return qopt_take(b, qopt_concat(b, parts, 2, axis), axis, sources);
}

static bool plan(qopt_launch *launch, MlirOperation op) {
  bool is_in_place = qopt_share_buffer(launch->buffers, qopt_result(op), qopt_operand(op, 0));
  launch->kind = "copy";
  launch->impl = qopt_labelf("scatter, %s", is_in_place ? "in place" : "into a copy");
  launch->tasks = 1;
  return true;
}

static void emit(qopt_entry_writer *w, MlirOperation op) {
  qopt_emitter *e = &w->e;
  MlirValue result = qopt_result(op), target = qopt_operand(op, 0), indices = qopt_operand(op, 1);
  qopt_shape shape = qopt_around_axis(op);
  qopt_dim slice_bytes =
      qopt_dim_mul(shape.dims[2], (qopt_dim)qopt_format_bytes(qopt_format_of(result), 1));
  emit_check(w, op,
             emit_runtime_call(
                 e, "qopt_scatter_run", e->i32,
                 QOPT_VALUES(emit_tensor_address(w, result), emit_tensor_address(w, target),
                             emit_address_or_null(w, indices),
                             emit_address_or_null(w, qopt_operand(op, 2)),
                             emit_dim(e, shape.dims[0]), emit_dim(e, shape.dims[1]),
                             emit_dim(e, qopt_count_of(indices)), emit_dim(e, slice_bytes))));
}

const qopt_runtime_op QOPT_SCATTER_HOOKS = {
    .plural = "writing at indices",
    .is_exact = true,
    .verify = verify,
    .evaluate = evaluate,
    .decompose = decompose,
    .plan = plan,
    .emit = emit,
};
