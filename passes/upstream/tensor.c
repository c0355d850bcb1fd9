// The tensor dialect.
#include "dialect/formulas.h"
#include "passes/upstream/importer.h"
#include "runtime/status.h"

// ---- Sizes ----

/// Reads an op's sizes, of which the dynamic ones are its operands from `next` on.
typedef struct size_reader {
  upstream_importer *im;
  MlirOperation op;
  int next;
  bool failed;
} size_reader;

static qopt_dim read_size(size_reader *r, int64_t written) {
  qopt_dim size = written == mlirShapedTypeGetDynamicSize()
                      ? upstream_size(r->im, qopt_operand(r->op, r->next++))
                      : written;
  r->failed |= size < 0 || size == QOPT_DIM_INVALID;
  return size;
}

static qopt_shape read_list(size_reader *r, const char *name) {
  qopt_shape sizes = {0};
  sizes.rank = qopt_as_ints(qopt_attr(r->op, name), sizes.dims, QOPT_MAX_RANK);
  for (int i = 0; i < sizes.rank; i++)
    sizes.dims[i] = read_size(r, sizes.dims[i]);
  return sizes;
}

static MlirType result_type(MlirOperation op) {
  return mlirValueGetType(qopt_result(op));
}

// ---- Ops: `x` is the meaning of the first operand ----

/// tensor.empty has no `x`, and may hold anything.
static MlirValue fill(upstream_importer *im, MlirOperation op, MlirValue x) {
  size_reader r = {im, op, qopt_present(x)};
  qopt_shape shape = {(int)mlirShapedTypeGetRank(result_type(op))};
  for (int axis = 0; axis < shape.rank; axis++)
    shape.dims[axis] = read_size(&r, mlirShapedTypeGetDimSize(result_type(op), axis));
  if (r.failed)
    return QOPT_NO_VALUE;
  return qopt_present(x) ? qopt_broadcast_to(&im->b, x, shape)
                         : qopt_splat(&im->b, upstream_format(result_type(op)), shape, 0);
}

static MlirValue cast(upstream_importer *im, MlirOperation op, MlirValue x) {
  qopt_shape shape = qopt_shape_of(x);
  for (int axis = 0; axis < shape.rank; axis++)
    if (mlirShapedTypeIsStaticDim(result_type(op), axis) &&
        !upstream_equate(im, shape.dims[axis], mlirShapedTypeGetDimSize(result_type(op), axis)))
      return QOPT_NO_VALUE;
  return qopt_bitcast(&im->b, x, upstream_format(result_type(op)));
}

static MlirValue reshape_to(upstream_importer *im, MlirValue x, qopt_shape shape) {
  return upstream_equate(im, qopt_shape_count(shape), qopt_count_of(x))
             ? qopt_reshape(&im->b, x, shape)
             : QOPT_NO_VALUE;
}

/// How many axes of the higher rank make up axis `group` of the lower.
static int group_length(MlirOperation op, int group) {
  return (int)mlirArrayAttrGetNumElements(
      mlirArrayAttrGetElement(qopt_attr(op, "reassociation"), group));
}

static MlirValue collapse_shape(upstream_importer *im, MlirOperation op, MlirValue x) {
  qopt_shape shape = {(int)mlirShapedTypeGetRank(result_type(op))};
  for (int axis = 0, begin = 0; axis < shape.rank; begin += group_length(op, axis++))
    shape.dims[axis] = qopt_shape_span(qopt_shape_of(x), begin, begin + group_length(op, axis));
  return reshape_to(im, x, shape);
}

static MlirValue expand_shape(upstream_importer *im, MlirOperation op, MlirValue x) {
  qopt_shape from = qopt_shape_of(x);
  qopt_shape shape = read_list(&(size_reader){im, op, 1}, "static_output_shape");
  for (int group = 0, begin = 0; group < from.rank; begin += group_length(op, group++)) {
    // One dynamic length in a group follows from the others, however the op computes it.
    int end = begin + group_length(op, group), dynamic = -1, num_dynamic = 0;
    for (int axis = begin; axis < end; axis++) {
      if (mlirShapedTypeIsDynamicDim(result_type(op), axis)) {
        dynamic = axis;
        num_dynamic++;
      }
    }
    if (num_dynamic == 1) {
      shape.dims[dynamic] = 1;
      qopt_dim others = qopt_shape_span(shape, begin, end);
      if (!qopt_equate_multiple(im->equations, from.dims[group], others))
        return upstream_decline(im, "cannot show that %s divides %s", qopt_print_dim(others).text,
                                qopt_print_dim(from.dims[group]).text);
      shape.dims[dynamic] = qopt_dim_exact_div(from.dims[group], others);
    }
    if (!upstream_equate(im, qopt_shape_span(shape, begin, end), from.dims[group]))
      return QOPT_NO_VALUE;
  }
  return reshape_to(im, x, shape);
}

static MlirValue reshape(upstream_importer *im, MlirOperation op, MlirValue x) {
  MlirOperation list = qopt_producer(qopt_operand(op, 1));
  qopt_shape shape = {(int)mlirShapedTypeGetRank(result_type(op))};
  for (int axis = 0; axis < shape.rank; axis++) {
    if (mlirShapedTypeIsStaticDim(result_type(op), axis))
      shape.dims[axis] = mlirShapedTypeGetDimSize(result_type(op), axis);
    else if (upstream_is(list, "tensor.from_elements"))
      shape.dims[axis] = upstream_size(im, qopt_operand(list, axis));
    else
      return upstream_decline(im, "its shape does not come from a tensor.from_elements");
  }
  return reshape_to(im, x, shape);
}

static MlirValue extract_slice(upstream_importer *im, MlirOperation op, MlirValue x) {
  size_reader r = {im, op, 1};
  qopt_shape offsets = read_list(&r, "static_offsets"), sizes = read_list(&r, "static_sizes");
  qopt_shape strides = read_list(&r, "static_strides"), shape = {0};
  MlirType type = result_type(op);
  for (int axis = 0; axis < sizes.rank; axis++) {
    if (r.failed || strides.dims[axis] < 1 || !qopt_dim_is_static(strides.dims[axis]))
      return upstream_decline(im, "its strides must be static and positive");
    x = qopt_slice(&im->b, x, axis, offsets.dims[axis], sizes.dims[axis], strides.dims[axis]);
    // The result may leave out axes of length 1.
    if (shape.rank < mlirShapedTypeGetRank(type) &&
        mlirDenseI64ArrayGetElement(qopt_attr(op, "static_sizes"), axis) ==
            mlirShapedTypeGetDimSize(type, shape.rank))
      shape.dims[shape.rank++] = sizes.dims[axis];
  }
  return reshape_to(im, x, shape);
}

/// Puts `stride - 1` copies of `filler` after each element along the axis.
static MlirValue spread_out(qopt_builder *b, MlirValue x, int axis, int64_t stride,
                            MlirValue filler) {
  qopt_shape shape = qopt_shape_of(x);
  qopt_shape split = {
      3, {qopt_shape_span(shape, 0, axis + 1), 1, qopt_shape_span(shape, axis + 1, shape.rank)}};
  shape.dims[axis] = qopt_dim_mul(shape.dims[axis], stride);
  return stride == 1
             ? x
             : qopt_reshape(b, qopt_pad(b, qopt_reshape(b, x, split), 1, 0, stride - 1, filler),
                            shape);
}

/// `x` and a mask for it are both spread out to the destination's shape.
static MlirValue insert_slice(upstream_importer *im, MlirOperation op, MlirValue x) {
  qopt_builder *b = &im->b;
  size_reader r = {im, op, 2};
  MlirValue target = upstream_tensor(im, qopt_operand(op, 1));
  qopt_shape offsets = read_list(&r, "static_offsets"), sizes = read_list(&r, "static_sizes");
  qopt_shape strides = read_list(&r, "static_strides");
  x = qopt_present(target) && !r.failed ? reshape_to(im, x, sizes) : QOPT_NO_VALUE;
  if (!qopt_present(x))
    return x;
  MlirValue parts[] = {x, qopt_splat(b, QOPT_BOOL, sizes, 1)};
  for (int axis = 0; axis < sizes.rank; axis++) {
    qopt_dim stride = strides.dims[axis];
    if (stride < 1 || !qopt_dim_is_static(stride))
      return upstream_decline(im, "its strides must be static and positive");
    qopt_dim span = qopt_dim_sub(qopt_dim_mul(sizes.dims[axis], stride), stride - 1);
    qopt_dim rest =
        qopt_dim_sub(qopt_shape_of(target).dims[axis], qopt_dim_add(offsets.dims[axis], span));
    if (span < 0 || rest < 0 || rest == QOPT_DIM_INVALID)
      return upstream_decline(im, "its slice is empty, or does not fit");
    for (int i = 0; i < 2; i++) {
      MlirValue zero = qopt_splat(b, qopt_format_of(parts[i]), (qopt_shape){0}, 0);
      parts[i] = qopt_slice(b, spread_out(b, parts[i], axis, stride, zero), axis, 0, span, 1);
      parts[i] = qopt_pad(b, parts[i], axis, offsets.dims[axis], rest, zero);
    }
  }
  return upstream_is_uniformly(target, 0) ? parts[0] : qopt_select(b, parts[1], parts[0], target);
}

static MlirValue pad(upstream_importer *im, MlirOperation op, MlirValue x) {
  size_reader r = {im, op, 1};
  qopt_shape low = read_list(&r, "static_low"), high = read_list(&r, "static_high");
  MlirValue old = qopt_operand(mlirBlockGetTerminator(qopt_body(op)), 0);
  MlirValue value = upstream_is(qopt_producer(old), "arith.constant")
                        ? upstream_elementwise(im, qopt_producer(old))
                        : upstream_tensor(im, old);
  if (r.failed || !qopt_present(value))
    return QOPT_NO_VALUE;
  for (int axis = 0; axis < low.rank; axis++)
    x = qopt_pad(&im->b, x, axis, low.dims[axis], high.dims[axis], value);
  return x;
}

/// A tensor.concat, or a tensor.from_elements, which is one of scalars.
static MlirValue concat(upstream_importer *im, MlirOperation op, MlirValue x) {
  bool has_scalars = qopt_shape_of(x).rank == 0, ok = true;
  int along = has_scalars ? 0 : qopt_axis_of(op);
  MlirValue *parts = NULL;
  for (int i = 0; ok && i < qopt_num_operands(op); i++) {
    MlirValue part = upstream_tensor(im, qopt_operand(op, i));
    ok = qopt_present(part);
    for (int axis = 0; ok && axis < qopt_shape_of(x).rank; axis++)
      ok = axis == along ||
           upstream_equate(im, qopt_shape_of(x).dims[axis], qopt_shape_of(part).dims[axis]);
    arrput(parts, ok && has_scalars ? qopt_reshape(&im->b, part, (qopt_shape){1, {1}}) : part);
  }
  x = ok ? qopt_concat(&im->b, parts, (int)arrlen(parts), along) : QOPT_NO_VALUE;
  arrfree(parts);
  return ok && has_scalars ? reshape_to(im, x, qopt_type_shape(result_type(op))) : x;
}

/// Whether the last axis is read whole along the last loop, and no other index varies with that.
static bool reads_rows(upstream_importer *im, MlirOperation op, qopt_shape shape) {
  for (int axis = shape.rank - 1; axis >= 0; axis--) {
    MlirValue index = upstream_tensor(im, qopt_operand(op, axis + 1));
    qopt_shape loops = qopt_present(index) ? qopt_shape_of(index) : (qopt_shape){0};
    MlirOperation iota = qopt_present(index) ? qopt_produced_by(index, QOPT_OP_IOTA) : QOPT_NO_OP;
    if (axis < shape.rank - 1 ? qopt_last_dim(loops) != 1
                              : !qopt_present(iota) || qopt_axis_of(iota) != loops.rank - 1 ||
                                    qopt_last_dim(loops) != shape.dims[axis])
      return false;
  }
  return shape.rank > 1 &&
         (!qopt_present(im->asserted) || qopt_last_dim(qopt_shape_of(im->asserted)) == 1);
}

/// In a linalg body the indices vary with the loops, and this is a gather. Where an assertion
/// before it does not hold, it gets an index that fails the call.
static MlirValue extract(upstream_importer *im, MlirOperation op, MlirValue x) {
  qopt_builder *b = &im->b;
  qopt_shape shape = qopt_shape_of(x);
  if (shape.rank == 0)
    return x;
  int indexed = shape.rank - reads_rows(im, op, shape);
  MlirValue flat = qopt_splat_int(b, QOPT_I64, (qopt_shape){0}, 0);
  for (int axis = 0; axis < indexed; axis++) {
    MlirValue terms[] = {flat, qopt_splat_dim(b, QOPT_I64, (qopt_shape){0}, shape.dims[axis]),
                         upstream_tensor(im, qopt_operand(op, axis + 1))};
    if (!upstream_align(im, terms, QOPT_COUNT(terms)))
      return QOPT_NO_VALUE;
    flat = axis == 0 ? terms[2]
                     : qopt_binary(b, QOPT_OP_ADDI,
                                   qopt_binary(b, QOPT_OP_MULI, terms[0], terms[1]), terms[2]);
  }
  if (qopt_present(im->asserted)) {
    MlirValue both[] = {im->asserted, flat};
    if (!upstream_align(im, both, 2))
      return QOPT_NO_VALUE;
    flat = qopt_select(b, both[0], both[1], qopt_splat_like(b, both[1], -1));
    im->asserted = QOPT_NO_VALUE;
  }
  qopt_shape result = qopt_shape_of(flat), rows = {1, {qopt_shape_span(shape, 0, indexed)}};
  if (indexed < shape.rank) {
    rows.dims[rows.rank++] = qopt_last_dim(shape);
    result =
        result.rank ? result : qopt_shape_of(upstream_tensor(im, qopt_operand(op, shape.rank)));
    result.dims[result.rank - 1] = qopt_last_dim(shape);
  }
  return qopt_reshape(b, qopt_take(b, qopt_reshape(b, x, rows), 0, flat), result);
}

MlirValue upstream_tensor_op(upstream_importer *im, MlirOperation op) {
  static const struct {
    const char *name;
    MlirValue (*convert)(upstream_importer *im, MlirOperation op, MlirValue x);
  } converters[] = {
      {"tensor.bitcast", cast},
      {"tensor.cast", cast},
      {"tensor.collapse_shape", collapse_shape},
      {"tensor.concat", concat},
      {"tensor.expand_shape", expand_shape},
      {"tensor.extract", extract},
      {"tensor.extract_slice", extract_slice},
      {"tensor.from_elements", concat},
      {"tensor.insert_slice", insert_slice},
      {"tensor.pad", pad},
      {"tensor.reshape", reshape},
      {"tensor.splat", fill},
  };
  MlirType type = result_type(op);
  if (!upstream_format(type) ||
      (mlirTypeIsATensor(type) && mlirShapedTypeGetRank(type) > QOPT_MAX_RANK))
    return upstream_decline(im, "qopt has no type like %s", qopt_print_type(type).text);
  if (upstream_is(op, "tensor.empty"))
    return fill(im, op, QOPT_NO_VALUE);
  for (int i = 0; i < QOPT_COUNT(converters) && qopt_num_operands(op) > 0; i++) {
    if (upstream_is(op, converters[i].name)) {
      MlirValue x = upstream_tensor(im, qopt_operand(op, 0));
      return qopt_present(x) ? converters[i].convert(im, op, x) : x;
    }
  }
  return upstream_decline(im, "qopt has nothing like %s", qopt_op_name(op));
}
