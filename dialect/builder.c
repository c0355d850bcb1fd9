#include "dialect/builder.h"

#include <math.h>
#include <string.h>

qopt_builder qopt_builder_before(qopt_context *context, MlirOperation op) {
  return (qopt_builder){context, context->mlir, mlirOperationGetLocation(op),
                        mlirOperationGetBlock(op), op};
}

qopt_builder qopt_builder_at_end(qopt_context *context, MlirBlock block, MlirLocation loc) {
  return (qopt_builder){context, context->mlir, loc, block};
}

MlirOperation qopt_insert(qopt_builder *b, MlirOperation op) {
  if (qopt_present(b->rewriter))
    return mlirRewriterBaseInsert(b->rewriter, op);
  mlirBlockInsertOwnedOperationBefore(b->block, b->before, op);
  return op;
}

static void add_attr(MlirOperationState *state, const char *name, MlirAttribute value) {
  if (qopt_present(value))
    mlirOperationStateAddAttributes(state, 1, (MlirNamedAttribute[]){qopt_named(name, value)});
}

MlirOperation qopt_build_op(qopt_builder *b, const qopt_op_spec *spec) {
  MlirOperationState state = mlirOperationStateGet(qopt_str(spec->name), b->loc);
  int32_t *segments = NULL;
  for (int i = 0; i < spec->num_operands; i++) {
    if (qopt_present(spec->operands[i]))
      mlirOperationStateAddOperands(&state, 1, &spec->operands[i]);
    if (spec->has_segments)
      arrput(segments, qopt_present(spec->operands[i]));
  }
  if (spec->has_segments)
    add_attr(&state, "operandSegmentSizes",
             mlirDenseI32ArrayGet(b->mlir, spec->num_operands, segments));
  arrfree(segments);
  if (spec->num_results > 0)
    mlirOperationStateAddResults(&state, spec->num_results, spec->results);
  for (int i = 0; i < QOPT_MAX_OP_ATTRS; i++)
    add_attr(&state, spec->attrs[i].name, spec->attrs[i].value);
  for (int i = 0; i < spec->num_regions; i++)
    mlirOperationStateAddOwnedRegions(&state, 1, (MlirRegion[]){mlirRegionCreate()});
  return qopt_insert(b, mlirOperationCreate(&state));
}

MlirValue qopt_build_like(qopt_builder *b, MlirOperation op, const MlirValue *operands,
                          qopt_shape shape) {
  MlirOperation copy = mlirOperationClone(op);
  for (int i = 0; i < qopt_num_operands(op); i++)
    mlirOperationSetOperand(copy, i, operands[i]);
  mlirValueSetType(qopt_result(copy),
                   qopt_tensor_type(b->mlir, qopt_format_of(qopt_result(op)), shape));
  return qopt_result(qopt_insert(b, copy));
}

MlirBlock qopt_add_block(MlirOperation op, int region, const MlirType *arguments, int count) {
  MlirBlock block = mlirBlockCreate(0, NULL, NULL);
  for (int i = 0; i < count; i++)
    mlirBlockAddArgument(block, arguments[i], mlirOperationGetLocation(op));
  mlirRegionAppendOwnedBlock(mlirOperationGetRegion(op, region), block);
  return block;
}

MlirAttribute qopt_flag_attr(MlirContext mlir, bool is_set) {
  return is_set ? mlirUnitAttrGet(mlir) : mlirAttributeGetNull();
}

static const char *name_of(qopt_op_kind kind) {
  return qopt_op_describe(kind)->name;
}

static MlirType reshaped(qopt_builder *b, MlirValue like, qopt_shape shape) {
  return qopt_tensor_type(b->mlir, qopt_format_of(like), shape);
}

static MlirType retyped(qopt_builder *b, MlirValue like, qopt_format format) {
  return qopt_tensor_type(b->mlir, format, qopt_shape_of(like));
}

// ---- Values ----

static MlirValue splat(qopt_builder *b, qopt_format format, qopt_shape shape, MlirAttribute value) {
  return qopt_build(b, "qopt.splat", QOPT_RESULT(qopt_tensor_type(b->mlir, format, shape)),
                    .attrs = {{"value", value}});
}

MlirValue qopt_splat(qopt_builder *b, qopt_format format, qopt_shape shape, double value) {
  uint64_t code = qopt_format_encode(format, value, false);
  if (!qopt_format_is_float(format))
    return qopt_splat_int(b, format, shape, qopt_format_decode_int(format, code));
  return splat(b, format, shape, qopt_real_attr(b->mlir, qopt_format_decode(format, code)));
}

MlirValue qopt_splat_int(qopt_builder *b, qopt_format format, qopt_shape shape, int64_t value) {
  if (qopt_format_is_float(format))
    return qopt_splat(b, format, shape, (double)value);
  value = format == QOPT_BOOL ? value != 0 : qopt_format_decode_int(format, value);
  return splat(b, format, shape, qopt_int_attr(b->mlir, value));
}

MlirValue qopt_splat_dim(qopt_builder *b, qopt_format format, qopt_shape shape, qopt_dim value) {
  if (qopt_dim_is_static(value))
    return qopt_splat_int(b, format, shape, value);
  return qopt_cast(b, splat(b, QOPT_I64, shape, qopt_dim_attr(b->mlir, value)), format);
}

MlirValue qopt_splat_like(qopt_builder *b, MlirValue like, double value) {
  return qopt_splat(b, qopt_format_of(like), qopt_shape_of(like), value);
}

MlirValue qopt_iota(qopt_builder *b, qopt_shape shape, int axis) {
  return qopt_build(b, "qopt.iota", QOPT_RESULT(qopt_tensor_type(b->mlir, QOPT_I64, shape)),
                    .attrs = {{"axis", qopt_int_attr(b->mlir, axis)}});
}

// ---- Elementwise ----

MlirValue qopt_unary(qopt_builder *b, qopt_op_kind kind, MlirValue x) {
  return qopt_build(b, name_of(kind), QOPT_OPERANDS(x), QOPT_RESULT(mlirValueGetType(x)));
}

MlirValue qopt_binary(qopt_builder *b, qopt_op_kind kind, MlirValue x, MlirValue y) {
  return qopt_build(b, name_of(kind), QOPT_OPERANDS(x, y), QOPT_RESULT(mlirValueGetType(x)));
}

MlirValue qopt_binary_with(qopt_builder *b, qopt_op_kind kind, MlirValue x, double y) {
  return qopt_binary(b, kind, x, qopt_splat_like(b, x, y));
}

MlirValue qopt_compare(qopt_builder *b, qopt_predicate predicate, MlirValue x, MlirValue y) {
  return qopt_build(b, qopt_format_is_float(qopt_format_of(x)) ? "arith.cmpf" : "arith.cmpi",
                    QOPT_OPERANDS(x, y), QOPT_RESULT(retyped(b, x, QOPT_BOOL)),
                    .attrs = {{"predicate", qopt_int_attr(b->mlir, predicate)}});
}

MlirValue qopt_select(qopt_builder *b, MlirValue condition, MlirValue x, MlirValue y) {
  return qopt_build(b, "arith.select", QOPT_OPERANDS(condition, x, y),
                    QOPT_RESULT(mlirValueGetType(x)));
}

MlirValue qopt_clamp(qopt_builder *b, MlirValue x, double min, double max) {
  qopt_format format = qopt_format_of(x);
  const qopt_format_info *info = qopt_format_describe(format);
  MlirAttribute bounds[2] = {0};
  for (int upper = 0; upper < 2; upper++) {
    double bound = upper ? max : min;
    double none = info->is_float ? (upper ? INFINITY : -INFINITY) : (upper ? info->max : info->min);
    if (upper ? !(bound >= none) : !(bound <= none))
      bounds[upper] = qopt_real_attr(
          b->mlir, qopt_format_decode(format, qopt_format_encode(format, bound, false)));
  }
  if (!qopt_present(bounds[0]) && !qopt_present(bounds[1]))
    return x;
  return qopt_build(b, "qopt.clamp", QOPT_OPERANDS(x), QOPT_RESULT(mlirValueGetType(x)),
                    .attrs = {{"min", bounds[0]}, {"max", bounds[1]}});
}

MlirValue qopt_cast(qopt_builder *b, MlirValue x, qopt_format format) {
  return qopt_cast_with(b, x, format, false, false);
}

MlirValue qopt_cast_with(qopt_builder *b, MlirValue x, qopt_format format, bool saturate,
                         bool wrap_nan) {
  if (qopt_format_of(x) == format)
    return x;
  return qopt_build(b, "qopt.cast", QOPT_OPERANDS(x), QOPT_RESULT(retyped(b, x, format)),
                    .attrs = {{"saturate", qopt_flag_attr(b->mlir, saturate)},
                              {"wrap_nan", qopt_flag_attr(b->mlir, wrap_nan)}});
}

MlirValue qopt_bitcast(qopt_builder *b, MlirValue x, qopt_format format) {
  if (qopt_format_of(x) == format)
    return x;
  qopt_shape shape = qopt_shape_of(x);
  if (shape.rank > 0) {
    qopt_dim bytes = qopt_dim_mul(qopt_last_dim(shape), qopt_format_bytes(qopt_format_of(x), 2));
    shape.dims[shape.rank - 1] = qopt_dim_exact_div(bytes, qopt_format_bytes(format, 2));
  }
  return qopt_build(b, "qopt.bitcast", QOPT_OPERANDS(x),
                    QOPT_RESULT(qopt_tensor_type(b->mlir, format, shape)));
}

// ---- Views ----

MlirValue qopt_reshape(qopt_builder *b, MlirValue x, qopt_shape shape) {
  if (qopt_shape_equal(qopt_shape_of(x), shape))
    return x;
  return qopt_build(b, "qopt.reshape", QOPT_OPERANDS(x), QOPT_RESULT(reshaped(b, x, shape)));
}

static MlirAttribute block_attr(qopt_builder *b, qopt_block block) {
  return mlirDenseI64ArrayGet(b->mlir, block.rank, block.size);
}

MlirValue qopt_broadcast_blocks(qopt_builder *b, MlirValue x, qopt_shape shape, qopt_block block) {
  block = qopt_block_canonical(block, shape);
  x = qopt_reshape(b, x, qopt_blocks_in(shape, block));
  if (qopt_shape_equal(qopt_shape_of(x), shape))
    return x;
  return qopt_build(b, "qopt.broadcast", QOPT_OPERANDS(x), QOPT_RESULT(reshaped(b, x, shape)),
                    .attrs = {{"block", block_attr(b, block)}});
}

MlirValue qopt_broadcast_to(qopt_builder *b, MlirValue x, qopt_shape shape) {
  qopt_shape from = qopt_shape_of(x);
  qopt_block block = qopt_whole_tensor(shape.rank);
  for (int axis = 1; axis <= from.rank && axis <= shape.rank; axis++)
    block.size[shape.rank - axis] = from.dims[from.rank - axis] == 1 ? QOPT_WHOLE_AXIS : 1;
  return qopt_broadcast_blocks(b, x, shape, block);
}

MlirValue qopt_transpose(qopt_builder *b, MlirValue x, qopt_permutation permutation) {
  qopt_shape from = qopt_shape_of(x), shape = from;
  bool moves_data = false;
  for (int64_t axis = 0, previous = -1; axis < from.rank; axis++) {
    shape.dims[axis] = from.dims[permutation.from[axis]];
    if (shape.dims[axis] != 1) {
      moves_data |= permutation.from[axis] < previous;
      previous = permutation.from[axis];
    }
  }
  if (!moves_data)
    return qopt_reshape(b, x, shape);
  return qopt_build(
      b, "qopt.transpose", QOPT_OPERANDS(x), QOPT_RESULT(reshaped(b, x, shape)),
      .attrs = {{"permutation", mlirDenseI64ArrayGet(b->mlir, from.rank, permutation.from)}});
}

MlirValue qopt_transpose_matrix(qopt_builder *b, MlirValue x) {
  int rank = qopt_shape_of(x).rank;
  return qopt_transpose(b, x, qopt_swap_axes(rank, rank - 2, rank - 1));
}

MlirValue qopt_slice(qopt_builder *b, MlirValue x, int axis, qopt_dim start, qopt_dim length,
                     int64_t step) {
  qopt_shape shape = qopt_shape_of(x);
  if (start == 0 && step == 1 && length == shape.dims[axis])
    return x;
  shape.dims[axis] = length;
  return qopt_build(
      b, "qopt.slice", QOPT_OPERANDS(x), QOPT_RESULT(reshaped(b, x, shape)),
      .attrs = {{"axis", qopt_int_attr(b->mlir, axis)},
                {"start", qopt_dim_attr(b->mlir, start)},
                {"step", step == 1 ? mlirAttributeGetNull() : qopt_int_attr(b->mlir, step)}});
}

MlirValue qopt_concat(qopt_builder *b, const MlirValue *parts, int count, int axis) {
  if (count == 1)
    return parts[0];
  qopt_shape shape = qopt_shape_of(parts[0]);
  for (int i = 1; i < count; i++)
    shape.dims[axis] = qopt_dim_add(shape.dims[axis], qopt_shape_of(parts[i]).dims[axis]);
  return qopt_build(b, "tensor.concat", parts, count, QOPT_RESULT(reshaped(b, parts[0], shape)),
                    .attrs = {{"dim", qopt_int_attr(b->mlir, axis)}});
}

MlirValue qopt_strided(qopt_builder *b, MlirValue argument, const qopt_dim *strides) {
  qopt_shape shape = qopt_shape_of(argument);
  MlirAttribute attrs[QOPT_MAX_RANK];
  bool is_dense = true;
  for (int axis = 0; axis < shape.rank; axis++) {
    attrs[axis] = qopt_dim_attr(b->mlir, strides[axis]);
    is_dense &=
        shape.dims[axis] == 1 || strides[axis] == qopt_shape_span(shape, axis + 1, shape.rank);
  }
  if (is_dense || qopt_shape_count(shape) == 0)
    return argument;
  return qopt_build(b, "qopt.strided", QOPT_OPERANDS(argument),
                    QOPT_RESULT(mlirValueGetType(argument)),
                    .attrs = {{"strides", mlirArrayAttrGet(b->mlir, shape.rank, attrs)}});
}

MlirValue qopt_gather(qopt_builder *b, MlirValue source, MlirValue indices, int axis) {
  return qopt_build(b, "qopt.gather", QOPT_OPERANDS(source, indices),
                    QOPT_RESULT(reshaped(b, source, qopt_shape_of(indices))),
                    .attrs = {{"axis", qopt_int_attr(b->mlir, axis)}});
}

MlirValue qopt_scatter(qopt_builder *b, MlirValue target, MlirValue indices, MlirValue slices,
                       int axis) {
  return qopt_build(
      b, "qopt.scatter", QOPT_OPERANDS(target, qopt_cast(b, indices, QOPT_I64), slices),
      QOPT_RESULT(mlirValueGetType(target)), .attrs = {{"axis", qopt_int_attr(b->mlir, axis)}});
}

// ---- Reductions ----

MlirValue qopt_cumsum(qopt_builder *b, MlirValue x, int axis) {
  return qopt_build(b, "qopt.cumsum", QOPT_OPERANDS(x), QOPT_RESULT(mlirValueGetType(x)),
                    .attrs = {{"axis", qopt_int_attr(b->mlir, axis)}});
}

MlirValue qopt_reduce(qopt_builder *b, qopt_reduce_kind kind, MlirValue x, qopt_block block) {
  qopt_shape shape = qopt_shape_of(x);
  block = qopt_block_canonical(block, shape);
  return qopt_build(b, "qopt.reduce", QOPT_OPERANDS(x),
                    QOPT_RESULT(reshaped(b, x, qopt_blocks_in(shape, block))),
                    .attrs = {{"kind", qopt_string_attr(b->mlir, qopt_reduce_kind_name(kind))},
                              {"block", block_attr(b, block)}});
}

MlirValue qopt_matmul_op(qopt_builder *b, MlirValue lhs, MlirValue rhs) {
  qopt_shape shape = qopt_shape_of(lhs);
  shape.dims[shape.rank - 1] = qopt_last_dim(qopt_shape_of(rhs));
  qopt_format format = qopt_format_is_float(qopt_format_of(lhs)) ? QOPT_F32 : QOPT_I32;
  return qopt_build(b, "qopt.matmul", QOPT_OPERANDS(lhs, rhs),
                    QOPT_RESULT(qopt_tensor_type(b->mlir, format, shape)));
}
