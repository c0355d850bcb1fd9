// The tensor dialect, and the scalar arithmetic that computes its ops' sizes.
#include "dialect/formulas.h"
#include "passes/upstream/importer.h"
#include "runtime/status.h"

// ---- Sizes ----

static qopt_dim known_size(upstream_importer *im, MlirValue old) {
  return hmgeti(im->sizes, old.ptr) >= 0 ? hmget(im->sizes, old.ptr) : QOPT_DIM_INVALID;
}

static qopt_dim axis_length(upstream_importer *im, MlirValue tensor, qopt_dim axis) {
  tensor = upstream_tensor(im, tensor);
  return qopt_present(tensor) && axis >= 0 && axis < qopt_shape_of(tensor).rank
             ? qopt_shape_of(tensor).dims[axis]
             : QOPT_DIM_INVALID;
}

static qopt_dim compute_size(upstream_importer *im, MlirOperation op) {
  qopt_dim x = known_size(im, qopt_operand(op, 0)), y = known_size(im, qopt_operand(op, 1));
  if (upstream_is(op, "arith.constant"))
    return qopt_as_dim(qopt_attr(op, "value"));
  if (upstream_is(op, "tensor.dim"))
    return axis_length(im, qopt_operand(op, 0), y);
  if (upstream_is(op, "arith.index_cast"))
    return x;
  if (x == QOPT_DIM_INVALID || y == QOPT_DIM_INVALID)
    return QOPT_DIM_INVALID;
  if (upstream_is(op, "arith.addi"))
    return qopt_dim_add(x, y);
  if (upstream_is(op, "arith.subi"))
    return qopt_dim_sub(x, y);
  if (upstream_is(op, "arith.muli"))
    return qopt_dim_mul(x, y);

  // The divisions differ only on negative numbers.
  if (!qopt_dim_at_most(0, x) || y <= 0)
    return QOPT_DIM_INVALID;
  if (upstream_is(op, "arith.divsi") || upstream_is(op, "arith.divui") ||
      upstream_is(op, "arith.floordivsi"))
    return qopt_dim_is_static(y) ? qopt_dim_floor_div(x, y) : qopt_dim_exact_div(x, y);
  bool rounds_up = upstream_is(op, "arith.ceildivsi") || upstream_is(op, "arith.ceildivui");
  return rounds_up && qopt_dim_is_static(y) ? qopt_dim_ceil_div(x, y) : QOPT_DIM_INVALID;
}

bool upstream_compute_size(upstream_importer *im, MlirOperation op) {
  MlirType type = mlirValueGetType(qopt_result(op));
  qopt_dim size = !mlirTypeIsATensor(type) && upstream_format(type) == QOPT_I64
                      ? compute_size(im, op)
                      : QOPT_DIM_INVALID;
  if (size != QOPT_DIM_INVALID)
    hmput(im->sizes, qopt_result(op).ptr, size);
  return size != QOPT_DIM_INVALID;
}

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

/// In a linalg body the indices vary with the loops, and this is a gather.
static MlirValue extract(upstream_importer *im, MlirOperation op, MlirValue x) {
  qopt_builder *b = &im->b;
  qopt_shape shape = qopt_shape_of(x);
  MlirValue flat = qopt_splat_int(b, QOPT_I64, (qopt_shape){0}, 0);
  for (int axis = 0; axis < shape.rank; axis++) {
    MlirValue terms[] = {flat, qopt_splat_dim(b, QOPT_I64, (qopt_shape){0}, shape.dims[axis]),
                         upstream_tensor(im, qopt_operand(op, axis + 1))};
    if (!upstream_align(im, terms, QOPT_COUNT(terms)))
      return QOPT_NO_VALUE;
    flat = axis == 0 ? terms[2]
                     : qopt_binary(b, QOPT_OP_ADDI,
                                   qopt_binary(b, QOPT_OP_MULI, terms[0], terms[1]), terms[2]);
  }
  if (shape.rank == 0)
    return x;
  x = qopt_reshape(b, x, (qopt_shape){1, {qopt_shape_count(shape)}});
  return qopt_reshape(b, qopt_take(b, x, 0, flat), qopt_shape_of(flat));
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
