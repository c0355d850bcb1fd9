// The simple qopt ops as linalg.generic and ops of the tensor dialect.
#include "dialect/constant.h"
#include "passes/export/export.h"

#include <math.h>
#include <mlir-c/AffineExpr.h>
#include <mlir-c/AffineMap.h>
#include <stdlib.h>

// ---- Types and sizes ----

static int64_t written_size(qopt_dim dim) {
  return qopt_dim_is_static(dim) ? dim : mlirShapedTypeGetDynamicSize();
}

static MlirType plain_type(MlirContext mlir, qopt_format format, qopt_shape shape) {
  for (int axis = 0; axis < shape.rank; axis++)
    shape.dims[axis] = written_size(shape.dims[axis]);
  return mlirRankedTensorTypeGet(shape.rank, shape.dims, export_scalar_type(mlir, format),
                                 mlirAttributeGetNull());
}

MlirType export_plain_type(MlirType type) {
  return qopt_type_problem(type)
             ? type
             : plain_type(mlirTypeGetContext(type), qopt_type_format(type), qopt_type_shape(type));
}

static MlirValue index_constant(qopt_builder *b, int64_t value) {
  return export_int(b, mlirIndexTypeGet(b->mlir), value);
}

static MlirValue as_index(qopt_builder *b, MlirValue x) {
  return qopt_build(b, "arith.index_cast", QOPT_OPERANDS(x),
                    QOPT_RESULT(mlirIndexTypeGet(b->mlir)));
}

static MlirValue as_i64(qopt_builder *b, MlirValue index) {
  return qopt_build(b, "arith.index_cast", QOPT_OPERANDS(index),
                    QOPT_RESULT(mlirIntegerTypeGet(b->mlir, 64)));
}

static MlirValue named_size(qopt_builder *b, qopt_dim name) {
  qopt_sizes sizes;
  qopt_function_sizes(mlirBlockGetParentOperation(b->block), &sizes);
  const qopt_size_spec *spec = &sizes.specs[qopt_size_index(&sizes, name)];
  MlirValue size = qopt_build(
      b, "tensor.dim",
      QOPT_OPERANDS(mlirBlockGetArgument(b->block, spec->input), index_constant(b, spec->axis)),
      QOPT_RESULT(mlirIndexTypeGet(b->mlir)));
  if (spec->offset != 0)
    size = export_scalar_op(b, "arith.subi", size, index_constant(b, spec->offset));
  return spec->factor == 1
             ? size
             : export_scalar_op(b, "arith.divui", size, index_constant(b, spec->factor));
}

static MlirValue size_value(qopt_builder *b, qopt_dim dim) {
  qopt_polynomial polynomial = qopt_dim_expand(dim);
  MlirValue sum = QOPT_NO_VALUE;
  for (int t = 0; t < polynomial.num_terms; t++) {
    qopt_term term = polynomial.terms[t];
    MlirValue product = term.coefficient == 1 && term.num_factors
                            ? QOPT_NO_VALUE
                            : index_constant(b, term.coefficient);
    for (int i = 0; i < term.num_factors; i++) {
      qopt_factor factor = term.factors[i];
      MlirValue value = factor.divisor
                            ? export_scalar_op(b, "arith.floordivsi", size_value(b, factor.of),
                                               index_constant(b, factor.divisor))
                            : named_size(b, factor.of);
      product = qopt_present(product) ? export_scalar_op(b, "arith.muli", product, value) : value;
    }
    sum = qopt_present(sum) ? export_scalar_op(b, "arith.addi", sum, product) : product;
  }
  return qopt_present(sum) ? sum : index_constant(b, 0);
}

/// An op's operands: one that may be null, and then those sizes that are dynamic.
typedef struct operand_list {
  MlirValue values[2 + QOPT_MAX_RANK];
  int count;
} operand_list;

/// Returns the attribute that lists the sizes, with a placeholder for each dynamic one.
static MlirAttribute add_sizes(qopt_builder *b, operand_list *list, qopt_shape sizes) {
  for (int i = 0; i < sizes.rank; i++) {
    if (!qopt_dim_is_static(sizes.dims[i]))
      list->values[list->count++] = size_value(b, sizes.dims[i]);
    sizes.dims[i] = written_size(sizes.dims[i]);
  }
  return mlirDenseI64ArrayGet(b->mlir, sizes.rank, sizes.dims);
}

/// With a null `element`, the contents are undefined.
static MlirValue filled(qopt_builder *b, qopt_format format, qopt_shape shape, MlirValue element) {
  operand_list list = {{element}, 1};
  add_sizes(b, &list, shape);
  return qopt_build(b, qopt_present(element) ? "tensor.splat" : "tensor.empty", list.values,
                    list.count, QOPT_RESULT(plain_type(b->mlir, format, shape)));
}

// ---- linalg.generic ----

/// How an operand is indexed: axis i by `loop[i] floordiv block[i]`, or at 0 for a whole axis.
typedef struct subscripts {
  int rank;
  int64_t loop[QOPT_MAX_RANK + 1], block[QOPT_MAX_RANK + 1];
} subscripts;

static subscripts in_order(int rank) {
  subscripts s = {rank};
  for (int axis = 0; axis <= QOPT_MAX_RANK; axis++) {
    s.loop[axis] = axis;
    s.block[axis] = 1;
  }
  return s;
}

static MlirAttribute map_attr(MlirContext mlir, int num_loops, const subscripts *s) {
  MlirAffineExpr results[QOPT_MAX_RANK];
  for (int axis = 0; axis < s->rank; axis++)
    results[axis] =
        s->block[axis] == QOPT_WHOLE_AXIS
            ? mlirAffineConstantExprGet(mlir, 0)
            : mlirAffineFloorDivExprGet(mlirAffineDimExprGet(mlir, s->loop[axis]),
                                        mlirAffineConstantExprGet(mlir, s->block[axis]));
  return mlirAffineMapAttrGet(mlirAffineMapGet(mlir, num_loops, 0, s->rank, results));
}

typedef struct generic_operand {
  MlirValue tensor;
  subscripts at;
} generic_operand;

enum { MAX_GENERIC_OPERANDS = 3 };

/// The last operand is the output, and loops that do not index it are reductions. The builder that
/// this returns appends to the body, whose arguments are the operands' elements.
static qopt_builder begin_generic(qopt_builder *b, int num_loops, const generic_operand *operands,
                                  int count) {
  MlirValue tensors[MAX_GENERIC_OPERANDS];
  MlirType elements[MAX_GENERIC_OPERANDS];
  MlirAttribute maps[MAX_GENERIC_OPERANDS], iterators[QOPT_MAX_RANK + 1];
  for (int i = 0; i < count; i++) {
    tensors[i] = operands[i].tensor;
    elements[i] = export_scalar_type(b->mlir, qopt_format_of(tensors[i]));
    maps[i] = map_attr(b->mlir, num_loops, &operands[i].at);
  }
  const generic_operand *output = &operands[count - 1];
  for (int loop = 0; loop < num_loops; loop++)
    iterators[loop] = mlirAttributeParseGet(b->mlir, qopt_str("#linalg.iterator_type<reduction>"));
  for (int axis = 0; axis < output->at.rank; axis++)
    iterators[output->at.loop[axis]] =
        mlirAttributeParseGet(b->mlir, qopt_str("#linalg.iterator_type<parallel>"));
  MlirOperation op = qopt_build_op(
      b,
      &(qopt_op_spec){"linalg.generic", tensors, count,
                      QOPT_RESULT(mlirValueGetType(output->tensor)), .num_regions = 1,
                      .attrs = {{"indexing_maps", mlirArrayAttrGet(b->mlir, count, maps)},
                                {"iterator_types", mlirArrayAttrGet(b->mlir, num_loops, iterators)},
                                {"operandSegmentSizes",
                                 mlirDenseI32ArrayGet(b->mlir, 2, (int32_t[]){count - 1, 1})}}});
  return qopt_builder_at_end(b->context, qopt_add_block(op, 0, elements, count), b->loc);
}

static MlirValue element(const qopt_builder *body, int operand) {
  return mlirBlockGetArgument(body->block, operand);
}

static MlirValue end_generic(qopt_builder *body, MlirValue x) {
  qopt_build_op(body, &(qopt_op_spec){"linalg.yield", &x, 1});
  return qopt_result(mlirBlockGetParentOperation(body->block));
}

/// A loop for each axis of the op's result. `input.tensor` may be null.
static qopt_builder begin_map(qopt_builder *b, MlirOperation op, generic_operand input) {
  qopt_shape shape = qopt_shape_of(qopt_result(op));
  generic_operand operands[] = {
      input,
      {filled(b, qopt_format_of(qopt_result(op)), shape, QOPT_NO_VALUE), in_order(shape.rank)}};
  bool has_input = qopt_present(input.tensor);
  return begin_generic(b, shape.rank, operands + !has_input, 1 + has_input);
}

static MlirValue loop_index(qopt_builder *body, int loop) {
  return qopt_build(body, "linalg.index", QOPT_RESULT(mlirIndexTypeGet(body->mlir)),
                    .attrs = {{"dim", qopt_int_attr(body->mlir, loop)}});
}

// ---- Values ----

static MlirValue splat(qopt_builder *b, MlirOperation op) {
  qopt_format format = qopt_format_of(qopt_result(op));
  MlirAttribute value = qopt_attr(op, "value");
  MlirValue x =
      !qopt_is_number_attr(value) ? as_i64(b, size_value(b, qopt_as_dim(value)))
      : format == QOPT_I64
          ? export_int(b, export_scalar_type(b->mlir, format), (int64_t)qopt_splat_code(op))
          : export_number(b, format, qopt_format_decode(format, qopt_splat_code(op)));
  return filled(b, format, qopt_shape_of(qopt_result(op)), x);
}

/// Upstream has its own layouts for bools and for formats narrower than a byte.
static MlirValue constant(qopt_builder *b, MlirOperation op) {
  MlirValue old = qopt_result(op);
  qopt_format format = qopt_format_of(old);
  MlirType type = export_plain_type(mlirValueGetType(old));
  if (qopt_format_is_arithmetic(format) && format != QOPT_BOOL)
    return old;
  const void *data = qopt_constant_data(b->context, op);
  int64_t count = qopt_count_of(old);
  void *widened = data ? calloc(count + 1, format == QOPT_BOOL ? sizeof(int) : 2) : NULL;
  if (!widened)
    return QOPT_NO_VALUE;
  qopt_format stored = format == QOPT_BOOL ? QOPT_I32 : format == QOPT_U16 ? format : QOPT_U8;
  for (int64_t i = 0; i < count; i++)
    qopt_code_store(stored, widened, i, qopt_code_load(format, data, i));
  MlirAttribute value =
      format == QOPT_BOOL
          ? mlirDenseElementsAttrBoolGet(type, count, widened)
          : mlirDenseElementsAttrRawBufferGet(type, qopt_format_bytes(stored, count), widened);
  free(widened);
  return qopt_build(b, "arith.constant", QOPT_RESULT(type), .attrs = {{"value", value}});
}

// ---- Views ----

/// The reassociation between one axis and `rank` axes, or between none and one.
static MlirAttribute one_group(MlirContext mlir, int rank) {
  MlirAttribute axes[QOPT_MAX_RANK];
  for (int axis = 0; axis < rank; axis++)
    axes[axis] = qopt_int_attr(mlir, axis);
  return mlirArrayAttrGet(mlir, rank > 0, (MlirAttribute[]){mlirArrayAttrGet(mlir, rank, axes)});
}

/// Between a shape and its flat form, in either direction.
static MlirValue regroup(qopt_builder *b, MlirValue x, qopt_shape from, qopt_shape to) {
  if (from.rank == to.rank)
    return x;
  operand_list list = {{x}, 1};
  bool expands = to.rank > from.rank;
  MlirAttribute sizes = expands ? add_sizes(b, &list, to) : mlirAttributeGetNull();
  int grouped = from.rank * to.rank; // One of them is 1.
  return qopt_build(
      b, expands ? "tensor.expand_shape" : "tensor.collapse_shape", list.values, list.count,
      QOPT_RESULT(plain_type(b->mlir, qopt_format_of(x), to)),
      .attrs = {{"reassociation", one_group(b->mlir, grouped)}, {"static_output_shape", sizes}});
}

static MlirValue reshape(qopt_builder *b, MlirValue x, qopt_shape from, qopt_shape to) {
  qopt_shape flat = {1, {qopt_shape_count(to)}};
  if (flat.dims[0] == 0)
    return filled(b, qopt_format_of(x), to, QOPT_NO_VALUE);
  return qopt_shape_equal(from, to) ? x : regroup(b, regroup(b, x, from, flat), flat, to);
}

static MlirValue slice(qopt_builder *b, MlirOperation op) {
  qopt_shape sizes = qopt_shape_of(qopt_result(op)), offsets = {sizes.rank}, strides = offsets;
  for (int axis = 0; axis < sizes.rank; axis++)
    strides.dims[axis] = axis == qopt_axis_of(op) ? qopt_int_of(op, "step", 1) : 1;
  offsets.dims[qopt_axis_of(op)] = qopt_as_dim(qopt_attr(op, "start"));
  operand_list list = {{qopt_operand(op, 0)}, 1};
  MlirAttribute offsets_attr = add_sizes(b, &list, offsets);
  int num_offsets = list.count - 1;
  MlirAttribute sizes_attr = add_sizes(b, &list, sizes);
  int32_t segments[] = {1, num_offsets, list.count - 1 - num_offsets, 0};
  return qopt_build(b, "tensor.extract_slice", list.values, list.count,
                    QOPT_RESULT(export_plain_type(mlirValueGetType(qopt_result(op)))),
                    .attrs = {{"static_offsets", offsets_attr},
                              {"static_sizes", sizes_attr},
                              {"static_strides", add_sizes(b, &list, strides)},
                              {"operandSegmentSizes", mlirDenseI32ArrayGet(b->mlir, 4, segments)}});
}

static MlirValue rearrange(qopt_builder *b, MlirOperation op) {
  generic_operand input = {qopt_operand(op, 0), in_order(qopt_shape_of(qopt_result(op)).rank)};
  for (int axis = 0; axis < input.at.rank; axis++) {
    if (qopt_kind(op) == QOPT_OP_TRANSPOSE)
      input.at.loop[qopt_permutation_of(op).from[axis]] = axis;
    else
      input.at.block[axis] = qopt_block_of(op).size[axis];
  }
  qopt_builder body = begin_map(b, op, input);
  return end_generic(&body, element(&body, 0));
}

static MlirValue extract(qopt_builder *b, const MlirValue *tensor_and_indices, int count) {
  return qopt_build(b, "tensor.extract", tensor_and_indices, count,
                    QOPT_RESULT(export_scalar_type(b->mlir, qopt_format_of(*tensor_and_indices))));
}

static MlirValue gather(qopt_builder *b, MlirOperation op) {
  int rank = qopt_shape_of(qopt_result(op)).rank;
  qopt_builder body = begin_map(b, op, (generic_operand){qopt_operand(op, 1), in_order(rank)});
  MlirValue operands[1 + QOPT_MAX_RANK] = {qopt_operand(op, 0)};
  for (int axis = 0; axis < rank; axis++)
    operands[1 + axis] =
        axis == qopt_axis_of(op) ? as_index(&body, element(&body, 0)) : loop_index(&body, axis);
  return end_generic(&body, extract(&body, operands, 1 + rank));
}

// ---- Sums ----

/// Exports a reduction over whole axes.
static MlirValue reduce(qopt_builder *b, MlirOperation op) {
  static const char *const combiners[][3] = {
      [QOPT_SUM] = {"arith.addi", "arith.addf"},
      [QOPT_MAX] = {"arith.maxsi", "arith.maximumf", "arith.ori"},
      [QOPT_MIN] = {"arith.minsi", "arith.minimumf", "arith.andi"},
      [QOPT_ABSMAX] = {NULL, "arith.maximumf"}};
  MlirValue x = qopt_operand(op, 0);
  qopt_reduce_kind kind = qopt_reduce_kind_of(op);
  qopt_format format = qopt_format_of(x);
  const qopt_format_info *info = qopt_format_describe(format);
  double identity = kind == QOPT_MAX   ? (info->is_float ? -INFINITY : info->min)
                    : kind == QOPT_MIN ? (info->is_float ? INFINITY : info->max)
                                       : 0;
  qopt_shape from = qopt_shape_of(x), kept = {0};
  qopt_block block = qopt_block_canonical(qopt_block_of(op), from);
  generic_operand operands[] = {{x, in_order(from.rank)}, {.at = in_order(0)}};
  for (int axis = 0; axis < from.rank; axis++) {
    if (block.size[axis] == 1) {
      operands[1].at.loop[operands[1].at.rank++] = axis;
      kept.dims[kept.rank++] = from.dims[axis];
    }
  }
  operands[1].tensor = filled(b, format, kept, export_number(b, format, identity));
  qopt_builder body = begin_generic(b, from.rank, operands, 2);
  MlirValue term = element(&body, 0);
  if (kind == QOPT_ABSMAX)
    term = export_scalar_op(&body, "math.absf", term, QOPT_NO_VALUE);
  const char *combiner = combiners[kind][format == QOPT_BOOL ? 2 : info->is_float];
  x = end_generic(&body, export_scalar_op(&body, combiner, element(&body, 1), term));
  return reshape(b, x, kept, qopt_shape_of(qopt_result(op)));
}

static MlirValue matmul(qopt_builder *b, MlirOperation op) {
  MlirValue lhs = qopt_operand(op, 0), rhs = qopt_operand(op, 1);
  qopt_format format = qopt_format_of(qopt_result(op));
  qopt_shape shape = qopt_shape_of(qopt_result(op));
  int rank = shape.rank, rhs_rank = qopt_shape_of(rhs).rank;
  generic_operand operands[] = {
      {lhs, in_order(rank)},
      {rhs, in_order(rhs_rank)},
      {filled(b, format, shape, export_number(b, format, 0)), in_order(rank)}};
  operands[0].at.loop[rank - 1] = operands[1].at.loop[rhs_rank - 2] = rank;
  operands[1].at.loop[rhs_rank - 1] = rank - 1;
  qopt_builder body = begin_generic(b, rank + 1, operands, 3);
  MlirValue x = export_cast(&body, element(&body, 0), qopt_format_of(lhs), format);
  MlirValue y = export_cast(&body, element(&body, 1), qopt_format_of(rhs), format);
  MlirValue product =
      export_scalar_op(&body, format == QOPT_F32 ? "arith.mulf" : "arith.muli", x, y);
  return end_generic(&body,
                     export_scalar_op(&body, format == QOPT_F32 ? "arith.addf" : "arith.addi",
                                      element(&body, 2), product));
}

static MlirValue retyped(qopt_builder *b, MlirValue x, MlirType type) {
  return qopt_build(b, "tensor.cast", QOPT_OPERANDS(x), QOPT_RESULT(type));
}

MlirValue export_segment_sums(qopt_builder *b, MlirValue rows, MlirValue begins, MlirValue ends) {
  qopt_format format = qopt_format_of(rows);
  qopt_shape shape = {2, {qopt_count_of(begins), qopt_last_dim(qopt_shape_of(rows))}};
  for (MlirValue **each = (MlirValue *[]){&rows, &begins, &ends, NULL}; *each; each++)
    **each = retyped(b, **each, export_plain_type(mlirValueGetType(**each)));
  generic_operand operands[] = {{begins, in_order(1)},
                                {ends, in_order(1)},
                                {filled(b, format, shape, QOPT_NO_VALUE), in_order(2)}};
  qopt_builder body = begin_generic(b, 2, operands, 3);
  MlirValue column = loop_index(&body, 1), begin = as_index(&body, element(&body, 0));
  MlirValue end = as_index(&body, element(&body, 1)), step = index_constant(&body, 1);
  MlirType types[] = {mlirIndexTypeGet(b->mlir), export_scalar_type(b->mlir, format)};
  MlirOperation loop = qopt_build_op(
      &body,
      &(qopt_op_spec){"scf.for", QOPT_OPERANDS(begin, end, step, export_number(&body, format, 0)),
                      QOPT_RESULT(types[1]), .num_regions = 1});
  qopt_builder inner = qopt_builder_at_end(b->context, qopt_add_block(loop, 0, types, 2), b->loc);
  MlirValue term = extract(&inner, (MlirValue[]){rows, element(&inner, 0), column}, 3);
  MlirValue sum = export_scalar_op(
      &inner, qopt_format_is_float(format) ? "arith.addf" : "arith.addi", element(&inner, 1), term);
  qopt_build_op(&inner, &(qopt_op_spec){"scf.yield", &sum, 1});
  return retyped(b, end_generic(&body, qopt_result(loop)),
                 qopt_tensor_type(b->mlir, format, shape));
}

MlirValue export_op(qopt_builder *b, MlirOperation op) {
  MlirValue x = qopt_operand(op, 0);
  qopt_shape shape = qopt_shape_of(qopt_result(op));
  qopt_builder body;
  switch (qopt_kind(op)) {
  case QOPT_OP_CONSTANT:
    return constant(b, op);
  case QOPT_OP_SPLAT:
    return splat(b, op);
  case QOPT_OP_IOTA:
    body = begin_map(b, op, (generic_operand){0});
    return end_generic(&body, as_i64(&body, loop_index(&body, qopt_axis_of(op))));
  case QOPT_OP_CAST:
  case QOPT_OP_BITCAST:
  case QOPT_OP_CLAMP:
    body = begin_map(b, op, (generic_operand){x, in_order(shape.rank)});
    return end_generic(&body, export_element(&body, op, element(&body, 0)));
  case QOPT_OP_RESHAPE:
    return reshape(b, x, qopt_shape_of(x), shape);
  case QOPT_OP_BROADCAST:
  case QOPT_OP_TRANSPOSE:
    return rearrange(b, op);
  case QOPT_OP_SLICE:
    return slice(b, op);
  case QOPT_OP_STRIDED:
    return x;
  case QOPT_OP_GATHER:
    return gather(b, op);
  case QOPT_OP_REDUCE:
    return reduce(b, op);
  case QOPT_OP_MATMUL:
    return matmul(b, op);
  default:
    return qopt_result(op);
  }
}
