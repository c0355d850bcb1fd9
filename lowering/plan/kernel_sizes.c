// The dynamic sizes that a kernel takes as parameters.
#include "lowering/plan/schedule.h"

void qopt_note_sizes(qopt_sizes *sizes, qopt_dim dim) {
  qopt_polynomial polynomial = qopt_dim_expand(dim);
  for (int t = 0; t < polynomial.num_terms; t++) {
    for (int i = 0; i < polynomial.terms[t].num_factors; i++) {
      qopt_factor factor = polynomial.terms[t].factors[i];
      if (factor.divisor)
        qopt_note_sizes(sizes, factor.of);
      else if (qopt_size_index(sizes, factor.of) < 0 && sizes->count < QOPT_MAX_SIZES)
        sizes->names[sizes->count++] = factor.of;
    }
  }
}

static void note_value_sizes(qopt_sizes *sizes, MlirValue value) {
  qopt_shape shape = qopt_shape_of(value);
  for (int axis = 0; axis < shape.rank; axis++)
    qopt_note_sizes(sizes, shape.dims[axis]);
}

void qopt_schedule_sizes(MlirOperation kernel, const qopt_schedule *schedule, qopt_sizes *sizes) {
  MlirBlock body = qopt_body(kernel);
  QOPT_EACH_OP(op, body) {
    for (int i = 0; i < qopt_num_operands(op); i++)
      note_value_sizes(sizes, qopt_operand(op, i));
    qopt_op_kind kind = qopt_kind(op);
    if (kind == QOPT_OP_SPLAT || kind == QOPT_OP_SLICE)
      qopt_note_sizes(sizes, qopt_as_dim(qopt_attr(op, kind == QOPT_OP_SPLAT ? "value" : "start")));
    for (int axis = 0; kind == QOPT_OP_STRIDED && axis < qopt_shape_of(qopt_result(op)).rank;
         axis++)
      qopt_note_sizes(sizes, qopt_as_dim(mlirArrayAttrGetElement(qopt_attr(op, "strides"), axis)));
  }
  for (ptrdiff_t i = 0; i < arrlen(schedule->homes); i++) {
    const qopt_home *home = &schedule->homes[i];
    for (int axis = 0; home->is_strided && axis < home->map.count; axis++)
      qopt_note_sizes(sizes, home->map.axes[axis].stride);
  }
}
