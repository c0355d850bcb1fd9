// ONNX graphs compute their shapes with ordinary operators. Those are imported like any others,
// and this reads a length back out of the IR that they became.
#include "dialect/constant.h"
#include "import/onnx/lengths.h"

#include <math.h>

/// How many ops one element may depend on.
enum { MAX_STEPS = 1000 };

typedef struct reader {
  onnx_node *node;
  int steps;
} reader;

static qopt_dim read_element(reader *r, MlirValue x, int64_t index);

static qopt_dim compare(int64_t predicate, qopt_dim x, qopt_dim y) {
  bool is_less = qopt_dim_at_most(qopt_dim_add(x, 1), y), at_most = qopt_dim_at_most(x, y);
  bool is_more = qopt_dim_at_most(qopt_dim_add(y, 1), x), at_least = qopt_dim_at_most(y, x);
  // What shows each predicate to be true, and what shows it to be false.
  const bool proofs[][2] = {
      [QOPT_CMPI_EQ] = {x == y, is_less || is_more}, [QOPT_CMPI_NE] = {is_less || is_more, x == y},
      [QOPT_CMPI_LT] = {is_less, at_least},          [QOPT_CMPI_LE] = {at_most, is_more},
      [QOPT_CMPI_GT] = {is_more, at_most},           [QOPT_CMPI_GE] = {at_least, is_less}};
  if (predicate > QOPT_CMPI_GE || (!proofs[predicate][0] && !proofs[predicate][1]))
    return QOPT_DIM_INVALID;
  return proofs[predicate][0];
}

static qopt_dim divide(qopt_dim x, qopt_dim y) {
  if (qopt_dim_is_static(x) && qopt_dim_is_static(y))
    return y == 0 ? QOPT_DIM_INVALID : x / y;
  return y > 0 && qopt_dim_is_static(y) && qopt_dim_at_most(0, x) ? qopt_dim_floor_div(x, y)
                                                                  : qopt_dim_exact_div(x, y);
}

static qopt_dim clamp(MlirOperation op, qopt_dim x) {
  qopt_dim low = (qopt_dim)fmax(qopt_real_of(op, "min", -INFINITY), (double)-ONNX_HUGE);
  qopt_dim high = (qopt_dim)fmin(qopt_real_of(op, "max", INFINITY), (double)ONNX_HUGE);
  if (qopt_dim_is_static(x))
    return x < low ? low : x > high ? high : x;
  return high == ONNX_HUGE && qopt_dim_at_most(low, x) ? x : QOPT_DIM_INVALID;
}

static qopt_dim compute(reader *r, MlirOperation op, int64_t index) {
  qopt_op_kind kind = qopt_kind(op);
  qopt_dim x = read_element(r, qopt_operand(op, 0), index);
  if (x == QOPT_DIM_INVALID)
    return x;
  if (kind == QOPT_OP_SELECT)
    return read_element(r, qopt_operand(op, x ? 1 : 2), index);
  if (kind == QOPT_OP_CAST) {
    qopt_format format = qopt_format_of(qopt_result(op));
    if (format == QOPT_BOOL)
      return compare(QOPT_CMPI_NE, x, 0);
    if (!qopt_dim_is_static(x) && format == QOPT_I32)
      onnx_assume(r->node, qopt_dim_sub(INT32_MAX, x), false);
    return qopt_dim_is_static(x)            ? qopt_format_decode_int(format, x)
           : qopt_format_bits(format) >= 32 ? x
                                            : QOPT_DIM_INVALID;
  }
  if (kind == QOPT_OP_ABSI && (qopt_dim_at_most(0, x) || qopt_dim_at_most(x, 0)))
    return qopt_dim_at_most(0, x) ? x : qopt_dim_mul(x, -1);
  if (kind == QOPT_OP_CLAMP)
    return clamp(op, x);
  qopt_dim y = read_element(r, qopt_operand(op, 1), index);
  switch (y == QOPT_DIM_INVALID ? QOPT_OP_UNKNOWN : kind) {
  case QOPT_OP_ADDI:
    return qopt_dim_add(x, y);
  case QOPT_OP_SUBI:
    return qopt_dim_sub(x, y);
  case QOPT_OP_MULI:
    return qopt_dim_mul(x, y);
  case QOPT_OP_DIVSI:
    return divide(x, y);
  case QOPT_OP_REMSI:
    return qopt_dim_sub(x, qopt_dim_mul(divide(x, y), y));
  case QOPT_OP_ANDI:
  case QOPT_OP_ORI:
  case QOPT_OP_XORI:
    if (!qopt_dim_is_static(x) || !qopt_dim_is_static(y))
      return QOPT_DIM_INVALID;
    return kind == QOPT_OP_ANDI ? x & y : kind == QOPT_OP_ORI ? x | y : x ^ y;
  case QOPT_OP_CMPI:
    return compare(qopt_int_of(op, "predicate", 0), x, y);
  case QOPT_OP_MAXSI:
  case QOPT_OP_MINSI:
    if (!qopt_dim_at_most(x, y) && !qopt_dim_at_most(y, x))
      return QOPT_DIM_INVALID;
    return qopt_dim_at_most(x, y) == (kind == QOPT_OP_MINSI) ? x : y;
  default:
    return QOPT_DIM_INVALID;
  }
}

/// The element of the op's operand `part` that has these coordinates.
static qopt_dim read_at(reader *r, MlirOperation op, int part, const int64_t *at) {
  qopt_shape shape = qopt_shape_of(qopt_operand(op, part));
  int64_t index = 0;
  for (int axis = 0; axis < shape.rank; axis++) {
    if (at[axis] < 0 || at[axis] >= shape.dims[axis] || !qopt_dim_is_static(shape.dims[axis]))
      return QOPT_DIM_INVALID;
    index = index * shape.dims[axis] + at[axis];
  }
  return read_element(r, qopt_operand(op, part), index);
}

static qopt_dim look_through(reader *r, MlirOperation op, int64_t index) {
  qopt_shape shape = qopt_shape_of(qopt_result(op));
  int64_t at[QOPT_MAX_RANK] = {0}, from[QOPT_MAX_RANK] = {0};
  for (int64_t axis = shape.rank - 1, rest = index; axis >= 0; rest /= shape.dims[axis--])
    from[axis] = at[axis] = rest % shape.dims[axis];
  int along = qopt_axis_of(op), part = 0;
  switch (qopt_kind(op)) {
  case QOPT_OP_IOTA:
    return at[along];
  case QOPT_OP_BROADCAST:
    for (int axis = 0; axis < shape.rank; axis++)
      from[axis] /= qopt_block_length(qopt_block_of(op), shape, axis);
    break;
  case QOPT_OP_TRANSPOSE:
    for (int axis = 0; axis < shape.rank; axis++)
      from[qopt_permutation_of(op).from[axis]] = at[axis];
    break;
  case QOPT_OP_SLICE:
    from[along] = qopt_dim_add(qopt_as_dim(qopt_attr(op, "start")),
                               qopt_dim_mul(at[along], qopt_int_of(op, "step", 1)));
    break;
  case QOPT_OP_GATHER:
    from[along] = read_element(r, qopt_operand(op, 1), index);
    break;
  case QOPT_OP_CONCAT:
    while (from[along] >= qopt_shape_of(qopt_operand(op, part)).dims[along])
      from[along] -= qopt_shape_of(qopt_operand(op, part++)).dims[along];
    break;
  default:
    return QOPT_DIM_INVALID;
  }
  return read_at(r, op, part, from);
}

static qopt_dim read_element(reader *r, MlirValue x, int64_t index) {
  MlirOperation op = qopt_producer(x);
  if (!qopt_present(op) || ++r->steps > MAX_STEPS || qopt_format_is_float(qopt_format_of(x)) ||
      !qopt_has_static_shape(x))
    return QOPT_DIM_INVALID;
  qopt_format format = qopt_format_of(x);
  MlirAttribute value = qopt_attr(op, "value");
  switch (qopt_kind(op)) {
  case QOPT_OP_SPLAT:
    return qopt_is_number_attr(value) ? onnx_as_length(qopt_as_int(value, 0)) : qopt_as_dim(value);
  case QOPT_OP_CONSTANT: {
    const void *data = qopt_constant_data(r->node->b->context, op);
    return data
               ? onnx_as_length(qopt_format_decode_int(format, qopt_code_load(format, data, index)))
               : QOPT_DIM_INVALID;
  }
  case QOPT_OP_RESHAPE:
    return read_element(r, qopt_operand(op, 0), index);
  default:
    return qopt_class(op) == QOPT_CLASS_ELEMENTWISE ? compute(r, op, index)
                                                    : look_through(r, op, index);
  }
}

qopt_dim onnx_known_element(onnx_node *n, MlirValue x, int64_t index) {
  return read_element(&(reader){n}, x, index);
}

bool onnx_known_real(onnx_node *n, MlirValue x, int64_t index, double *number) {
  while (qopt_kind(qopt_producer(x)) == QOPT_OP_RESHAPE)
    x = qopt_operand(qopt_producer(x), 0);
  MlirOperation op = qopt_producer(x);
  if (qopt_match_splat(x, number))
    return true;
  if (qopt_kind(op) == QOPT_OP_CONSTANT) {
    const void *data = qopt_constant_data(n->b->context, op);
    *number = data ? qopt_format_load(qopt_format_of(x), data, index) : 0;
    return data != NULL;
  }
  if (qopt_kind(op) != QOPT_OP_CONCAT || qopt_shape_of(x).rank != 1 || !qopt_has_static_shape(x))
    return false;
  int part = 0;
  while (index >= qopt_count_of(qopt_operand(op, part)))
    index -= qopt_count_of(qopt_operand(op, part++));
  // Parts that are concats themselves are not followed, which bounds the recursion.
  return !qopt_present(
             qopt_produced_by(qopt_skip_reshapes(qopt_operand(op, part)), QOPT_OP_CONCAT)) &&
         onnx_known_real(n, qopt_operand(op, part), index, number);
}

qopt_dim onnx_known_whole_number(onnx_node *n, MlirValue x) {
  const qopt_dim largest_in_f32 = 1 << 24;
  double real;
  if (onnx_known_real(n, x, 0, &real))
    return real == trunc(real) && fabs(real) <= (double)largest_in_f32 ? (qopt_dim)real
                                                                       : QOPT_DIM_INVALID;
  MlirOperation cast = qopt_produced_by(qopt_skip_reshapes(x), QOPT_OP_CAST);
  qopt_dim number = qopt_present(cast) && qopt_format_bits(qopt_format_of(x)) >= 32
                        ? onnx_known_element(n, qopt_operand(cast, 0), 0)
                        : QOPT_DIM_INVALID;
  if (number != QOPT_DIM_INVALID)
    onnx_assume(n, qopt_dim_sub(largest_in_f32, number), false);
  return number;
}
