// qopt.cumsum: running sums along one axis.
#include "lowering/ops/support.h"

#include <math.h>

static bool verify(MlirOperation op) {
  qopt_format format = qopt_format_of(qopt_result(op));
  if (format != QOPT_I64 && format != QOPT_F32 && format != QOPT_F64)
    return qopt_op_error(op, "sums in i64, f32 or f64");
  return qopt_expect_axis(op, qopt_shape_of(qopt_result(op)));
}

static qopt_status evaluate(const qopt_evaluation *e) {
  const qopt_array *source = &e->operands[0];
  int axis = qopt_axis_of(e->op);
  int64_t length = source->shape.dims[axis],
          inner = qopt_shape_span(source->shape, axis + 1, source->shape.rank);
  for (int64_t line = 0; line < source->count / length; line++) {
    double sum = 0, magnitude = 0;
    uint64_t integer = 0;
    for (int64_t i = 0; i < length; i++) {
      int64_t at = (line / inner * length + i) * inner + line % inner;
      if (e->magnitudes) {
        qopt_array_set(e->result, at, sum += qopt_array_get(source, at));
        e->magnitudes[at] = magnitude += fabs(qopt_array_get(source, at));
      } else {
        qopt_code_store(QOPT_I64, e->result->data, at, integer += qopt_array_get_int(source, at));
      }
    }
  }
  return QOPT_OK;
}

static MlirValue decompose(qopt_builder *b, MlirOperation op) {
  qopt_permutation swap = qopt_swap_axes(qopt_shape_of(qopt_result(op)).rank, 0, qopt_axis_of(op));
  MlirValue x = qopt_transpose(b, qopt_operand(op, 0), swap);
  qopt_shape shape = qopt_shape_of(x), line = {1, {shape.dims[0]}};
  x = qopt_reshape(b, x, (qopt_shape){2, {shape.dims[0], qopt_shape_span(shape, 1, shape.rank)}});
  MlirValue ends = qopt_binary_with(b, QOPT_OP_ADDI, qopt_iota(b, line, 0), 1);
  x = export_segment_sums(b, x, qopt_splat_like(b, ends, 0), ends);
  return qopt_transpose(b, qopt_reshape(b, x, shape), swap);
}

static bool plan(qopt_launch *launch, MlirOperation op) {
  launch->kind = "fused";
  launch->impl = qopt_labelf("cumsum.portable");
  launch->tasks = qopt_around_axis(op).dims[0];
  return true;
}

static void emit(qopt_entry_writer *w, MlirOperation op) {
  qopt_emitter *e = &w->e;
  qopt_shape shape = qopt_around_axis(op);
  emit_runtime_call(e, "qopt_cumsum_run", (MlirType){NULL},
                    QOPT_VALUES(emit_tensor_address(w, qopt_result(op)),
                                emit_tensor_address(w, qopt_operand(op, 0)),
                                emit_i64(e, qopt_format_of(qopt_result(op))),
                                emit_dim(e, shape.dims[0]), emit_dim(e, shape.dims[1]),
                                emit_dim(e, shape.dims[2])));
}

const qopt_runtime_op QOPT_CUMSUM_HOOKS = {
    .plural = "running sums",
    .verify = verify,
    .evaluate = evaluate,
    .decompose = decompose,
    .plan = plan,
    .emit = emit,
};
