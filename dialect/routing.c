#include "dialect/routing.h"

#include "dialect/constant.h"

/// To a format that the runtime's kernels take, with no change of value.
static MlirValue widen(qopt_builder *b, MlirValue x) {
  qopt_format format = qopt_format_of(x);
  return qopt_cast(b, x,
                   !qopt_format_is_float(format) ? QOPT_I64
                   : format == QOPT_F64          ? QOPT_F64
                                                 : QOPT_F32);
}

MlirValue qopt_argsort(qopt_builder *b, MlirValue x, int axis, qopt_dim count, bool descends) {
  qopt_shape shape = qopt_shape_of(x);
  shape.dims[axis] = count;
  return qopt_build(b, "qopt.argsort", QOPT_OPERANDS(widen(b, x)),
                    QOPT_RESULT(qopt_tensor_type(b->mlir, QOPT_I64, shape)),
                    .attrs = {{"axis", qopt_int_attr(b->mlir, axis)},
                              {"descending", qopt_flag_attr(b->mlir, descends)}});
}

MlirValue qopt_scatter_reduce(qopt_builder *b, qopt_reduce_kind kind, MlirValue target,
                              MlirValue indices, MlirValue slices, int axis) {
  MlirValue wide = widen(b, target);
  indices = qopt_cast(b, indices, QOPT_I64);
  slices = widen(b, slices);
  wide = qopt_build(b, "qopt.scatter_reduce", QOPT_OPERANDS(wide, indices, slices),
                    QOPT_RESULT(mlirValueGetType(wide)),
                    .attrs = {{"axis", qopt_int_attr(b->mlir, axis)},
                              {"kind", qopt_string_attr(b->mlir, qopt_reduce_kind_name(kind))}});
  return qopt_cast(b, wide, qopt_format_of(target));
}

static MlirValue flatten(qopt_builder *b, MlirValue x) {
  return qopt_reshape(b, x, (qopt_shape){1, {qopt_count_of(x)}});
}

MlirValue qopt_flat_places(qopt_builder *b, qopt_shape shape, MlirValue indices, int axis) {
  MlirValue places = qopt_iota(b, (qopt_shape){1, {qopt_shape_count(shape)}}, 0);
  places = qopt_reshape(b, places, shape);
  for (int other = 0; other < shape.rank; other++)
    if (other != axis)
      places = qopt_slice(b, places, other, 0, qopt_shape_of(indices).dims[other], 1);
  return flatten(b, qopt_gather(b, places, indices, axis));
}

MlirValue qopt_checked_indices(qopt_builder *b, MlirValue indices, qopt_dim limit) {
  return qopt_reshape(b, qopt_flat_places(b, (qopt_shape){1, {limit}}, flatten(b, indices), 0),
                      qopt_shape_of(indices));
}

MlirValue qopt_count_each(qopt_builder *b, MlirValue x, qopt_dim limit) {
  x = qopt_cast(b, flatten(b, x), QOPT_I64);
  MlirValue is_counted = qopt_compare(b, QOPT_CMPI_UNSIGNED_LT, x,
                                      qopt_splat_dim(b, QOPT_I64, qopt_shape_of(x), limit));
  MlirValue places = qopt_select(b, is_counted, x, qopt_splat_like(b, x, 0));
  return qopt_scatter_reduce(b, QOPT_SUM, qopt_splat(b, QOPT_I64, (qopt_shape){1, {limit}}, 0),
                             places, is_counted, 0);
}

MlirValue qopt_counted_by(MlirValue counts) {
  MlirOperation sums = qopt_produced_by(counts, QOPT_OP_SCATTER_REDUCE);
  if (!qopt_present(sums) || qopt_reduce_kind_of(sums) != QOPT_SUM ||
      !qopt_is_splat_of(qopt_operand(sums, 0), 0))
    return QOPT_NO_VALUE;
  MlirOperation places = qopt_produced_by(qopt_operand(sums, 1), QOPT_OP_SELECT);
  MlirOperation ones = qopt_produced_by(qopt_operand(sums, 2), QOPT_OP_CAST);
  if (!qopt_present(places) || !qopt_present(ones) ||
      !qopt_same(qopt_operand(places, 0), qopt_operand(ones, 0)))
    return QOPT_NO_VALUE;
  MlirOperation test = qopt_produced_by(qopt_operand(ones, 0), QOPT_OP_CMPI);
  MlirValue x = qopt_operand(places, 1);
  bool tests_range = qopt_present(test) && qopt_same(qopt_operand(test, 0), x) &&
                     qopt_int_of(test, "predicate", 0) == QOPT_CMPI_UNSIGNED_LT &&
                     qopt_is_splat_of(qopt_operand(test, 1), (double)qopt_count_of(counts));
  return tests_range ? x : QOPT_NO_VALUE;
}

bool qopt_is_never_negative(MlirValue value) {
  MlirOperation op = qopt_producer(value);
  double number;
  switch (qopt_kind(op)) {
  case QOPT_OP_ARGSORT:
    return true;
  case QOPT_OP_IOTA:
    return qopt_format_of(value) == QOPT_I64;
  case QOPT_OP_SPLAT:
    return qopt_match_splat(value, &number) && number >= 0;
  case QOPT_OP_SCATTER:
    return qopt_is_never_negative(qopt_operand(op, 0)) &&
           qopt_is_never_negative(qopt_operand(op, 2));
  case QOPT_OP_RESHAPE:
  case QOPT_OP_GATHER:
    return qopt_is_never_negative(qopt_operand(op, 0));
  case QOPT_OP_DIVSI:
    return qopt_match_splat(qopt_operand(op, 1), &number) && number > 0 &&
           qopt_is_never_negative(qopt_operand(op, 0));
  default:
    return false;
  }
}
