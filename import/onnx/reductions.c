// Reductions and softmax. Floats are computed in f32 or wider, and rounded at the end.
#include "dialect/formulas.h"
#include "import/onnx/operators.h"

#include <math.h>

static bool is_float(MlirValue x) {
  return qopt_format_is_float(qopt_format_of(x));
}

static qopt_block block_of(unsigned axes, int rank) {
  qopt_block block = {rank};
  for (int axis = 0; axis < rank; axis++)
    block.size[axis] = axes >> axis & 1 ? QOPT_WHOLE_AXIS : 1;
  return block;
}

qopt_block onnx_trailing_axes(onnx_node *n, MlirValue x, int64_t first) {
  int rank = qopt_shape_of(x).rank;
  return block_of(~0U << onnx_axis(n, first, rank), rank);
}

MlirValue onnx_mean(onnx_node *n, MlirValue x, qopt_block block) {
  qopt_dim count = 1;
  for (int axis = 0; axis < block.rank; axis++)
    count = qopt_dim_mul(count, qopt_block_length(block, qopt_shape_of(x), axis));
  MlirValue sum = qopt_reduce(n->b, QOPT_SUM, x, block);
  return qopt_binary(n->b, is_float(x) ? QOPT_OP_DIVF : QOPT_OP_DIVSI, sum,
                     qopt_splat_dim(n->b, qopt_format_of(x), qopt_shape_of(sum), count));
}

static MlirValue times(onnx_node *n, MlirValue x, MlirValue y) {
  return qopt_binary(n->b, is_float(x) ? QOPT_OP_MULF : QOPT_OP_MULI, x, y);
}

// ---- Reductions ----

enum { MEAN = QOPT_REDUCE_UNKNOWN, SQUARES, L1, PRODUCT, L2, LOG_SUM, LOG_SUM_EXP };

/// Multiplies one half of an axis by the other until one element is left.
static MlirValue product(onnx_node *n, MlirValue x, qopt_block block) {
  qopt_builder *b = n->b;
  MlirValue one = qopt_splat(b, qopt_format_of(x), (qopt_shape){0}, 1);
  for (int axis = 0; axis < block.rank; axis++) {
    qopt_dim length = qopt_block_length(block, qopt_shape_of(x), axis);
    if (!qopt_dim_is_static(length))
      onnx_refuse(n, "it needs static lengths on the axes that it reduces");
    x = length == 0 ? qopt_pad(b, x, axis, 0, 1, one) : x;
    for (; length > 1; length = (length + 1) / 2) {
      int64_t half = (length + 1) / 2;
      MlirValue upper = qopt_slice(b, x, axis, half, length - half, 1);
      x = times(n, qopt_slice(b, x, axis, 0, half, 1),
                qopt_pad(b, upper, axis, 0, length % 2, one));
    }
  }
  return x;
}

/// An infinite maximum is not subtracted, since that would give NaN.
static MlirValue log_sum_exp(onnx_node *n, MlirValue x, qopt_block block) {
  qopt_builder *b = n->b;
  MlirValue peak = qopt_reduce(b, QOPT_MAX, x, block);
  peak = qopt_select(b, onnx_is_below(n, qopt_unary(b, QOPT_OP_ABSF, peak), INFINITY), peak,
                     qopt_splat_like(b, peak, 0));
  MlirValue terms = qopt_unary(b, QOPT_OP_EXP, qopt_binary_broadcast(b, QOPT_OP_SUBF, x, peak));
  return qopt_binary(b, QOPT_OP_ADDF,
                     qopt_unary(b, QOPT_OP_LOG, qopt_reduce(b, QOPT_SUM, terms, block)), peak);
}

static MlirValue reduce_blocks(onnx_node *n, int kind, MlirValue x, qopt_block block) {
  qopt_builder *b = n->b;
  switch (kind) {
  case MEAN:
    return onnx_mean(n, x, block);
  case SQUARES:
    return qopt_reduce(b, QOPT_SUM, times(n, x, x), block);
  case L1:
    return qopt_reduce(b, QOPT_SUM, qopt_unary(b, is_float(x) ? QOPT_OP_ABSF : QOPT_OP_ABSI, x),
                       block);
  case PRODUCT:
    return product(n, x, block);
  case L2:
    return qopt_unary(b, QOPT_OP_SQRT, reduce_blocks(n, SQUARES, x, block));
  case LOG_SUM:
    return qopt_unary(b, QOPT_OP_LOG, qopt_reduce(b, QOPT_SUM, x, block));
  case LOG_SUM_EXP:
    return log_sum_exp(n, x, block);
  default:
    return qopt_reduce(b, kind, x, block);
  }
}

/// Leaves out the reduced axes, unless the node keeps them.
static MlirValue without_axes(onnx_node *n, MlirValue x, unsigned axes) {
  qopt_shape from = qopt_shape_of(x), shape = {0};
  for (int axis = 0; axis < from.rank; axis++)
    if (!(axes >> axis & 1) || onnx_int(n, "keepdims", 1))
      shape.dims[shape.rank++] = from.dims[axis];
  return qopt_reshape(n->b, x, shape);
}

static unsigned reduced_axes(onnx_node *n, int rank, int input) {
  unsigned axes = onnx_axis_set(n, onnx_integers(n, "axes", input), rank);
  return axes || onnx_int(n, "noop_with_empty_axes", 0) ? axes : ~0U;
}

/// The first input, in a format that reductions compute in.
static MlirValue summable_input(onnx_node *n) {
  MlirValue x = onnx_input(n, 0);
  if (is_float(x))
    return onnx_wide_input(n, 0);
  return qopt_format_of(x) == QOPT_I64 ? x : qopt_cast(n->b, x, QOPT_I32);
}

/// The variant is a qopt_reduce_kind, or one of the kinds above.
static MlirValue reduce(onnx_node *n) {
  MlirValue x = summable_input(n);
  bool needs_floats = n->variant == L2 || n->variant == LOG_SUM || n->variant == LOG_SUM_EXP;
  if (!is_float(x) && (needs_floats || n->variant == MEAN))
    x = qopt_cast(n->b, x, needs_floats ? QOPT_F64 : QOPT_I64);
  int rank = qopt_shape_of(x).rank;
  unsigned axes = reduced_axes(n, rank, 1);
  x = reduce_blocks(n, n->variant, x, block_of(axes, rank));
  // The maximum of no elements is the lowest number of the input's own format, not of i32.
  const qopt_format_info *range = qopt_format_describe(qopt_format_of(onnx_input(n, 0)));
  if (!range->is_float && (n->variant == QOPT_MAX || n->variant == QOPT_MIN))
    x = qopt_clamp(n->b, x, range->min, range->max);
  return without_axes(n, onnx_narrow(n, x), axes);
}

static MlirValue qlinear_mean(onnx_node *n) {
  MlirValue x = onnx_dequantized_input(n, 0, 1);
  int rank = qopt_shape_of(x).rank;
  unsigned axes = reduced_axes(n, rank, -1);
  return onnx_quantized_output(n, without_axes(n, onnx_mean(n, x, block_of(axes, rank)), axes), 3);
}

/// The variant is QOPT_MAX or QOPT_MIN. A NaN counts as the extreme, as in NumPy.
static MlirValue find_extreme(onnx_node *n) {
  qopt_builder *b = n->b;
  MlirValue x = summable_input(n);
  qopt_shape shape = qopt_shape_of(x);
  int axis = onnx_axis(n, onnx_int(n, "axis", 0), shape.rank);
  qopt_block line = block_of(1U << axis, shape.rank);
  MlirValue extreme = qopt_broadcast_to(b, qopt_reduce(b, n->variant, x, line), shape);
  MlirValue hits = qopt_compare(b, is_float(x) ? QOPT_CMPF_EQ : QOPT_CMPI_EQ, x, extreme);
  if (is_float(x))
    hits = qopt_binary(b, QOPT_OP_ORI, hits, qopt_compare(b, QOPT_CMPF_UNORDERED, x, x));
  bool takes_last = onnx_int(n, "select_last_index", 0);
  MlirValue miss = qopt_splat_dim(b, QOPT_I64, shape, takes_last ? -1 : shape.dims[axis]);
  MlirValue places = qopt_select(b, hits, qopt_iota(b, shape, axis), miss);
  return without_axes(n, qopt_reduce(b, takes_last ? QOPT_MAX : QOPT_MIN, places, line),
                      1U << axis);
}

/// The variant is the kind of reduction.
static MlirValue global_pool(onnx_node *n) {
  MlirValue x = onnx_wide_input(n, 0);
  return onnx_narrow(n, reduce_blocks(n, n->variant, x, onnx_trailing_axes(n, x, 2)));
}

static MlirValue qlinear_global_pool(onnx_node *n) {
  MlirValue x = onnx_dequantized_input(n, 0, 1);
  qopt_block image = onnx_trailing_axes(n, x, 2);
  if (onnx_int(n, "channels_last", 0)) {
    image.size[1] = QOPT_WHOLE_AXIS;
    image.size[image.rank - 1] = 1;
  }
  return onnx_quantized_output(n, onnx_mean(n, x, image), 3);
}

// ---- Softmax ----

/// Before opset 13 it covers every axis from the given one on.
static qopt_block softmax_block(onnx_node *n, MlirValue x, int64_t opset, int64_t axis) {
  int rank = qopt_shape_of(x).rank;
  return opset < 13 ? onnx_trailing_axes(n, x, axis)
                    : block_of(1U << onnx_axis(n, axis, rank), rank);
}

/// The variant says whether it gives logarithms.
static MlirValue softmax(onnx_node *n) {
  qopt_builder *b = n->b;
  MlirValue x = onnx_wide_input(n, 0);
  int64_t opset = n->model->opset;
  qopt_block block = softmax_block(n, x, opset, onnx_int(n, "axis", opset < 13 ? 1 : -1));
  if (!n->variant)
    return onnx_narrow(n, qopt_softmax(b, x, block));
  x = qopt_binary_broadcast(b, QOPT_OP_SUBF, x, qopt_reduce(b, QOPT_MAX, x, block));
  // The maximum's own term of 1 is left out of the sum, where it would absorb the small ones.
  MlirValue zero = qopt_splat_like(b, x, 0), is_peak = qopt_compare(b, QOPT_CMPF_EQ, x, zero);
  MlirValue peaks = qopt_reduce(b, QOPT_SUM, qopt_cast(b, is_peak, qopt_format_of(x)), block);
  MlirValue rest = qopt_select(b, is_peak, zero, qopt_unary(b, QOPT_OP_EXP, x));
  rest = qopt_binary(b, QOPT_OP_ADDF, qopt_reduce(b, QOPT_SUM, rest, block),
                     qopt_binary_with(b, QOPT_OP_SUBF, peaks, 1));
  return onnx_narrow(n,
                     qopt_binary_broadcast(b, QOPT_OP_SUBF, x, qopt_unary(b, QOPT_OP_LOG1P, rest)));
}

static MlirValue qlinear_softmax(onnx_node *n) {
  MlirValue x = onnx_dequantized_input(n, 0, 1);
  qopt_block block = softmax_block(n, x, onnx_int(n, "opset", 13), onnx_int(n, "axis", -1));
  return onnx_quantized_output(n, qopt_softmax(n->b, x, block), 3);
}

const onnx_operator onnx_reductions[] = {
    {"ArgMax", find_extreme, QOPT_MAX},
    {"ArgMin", find_extreme, QOPT_MIN},
    {"GlobalAveragePool", global_pool, MEAN},
    {"GlobalMaxPool", global_pool, QOPT_MAX},
    {"LogSoftmax", softmax, true},
    {"ReduceL1", reduce, L1},
    {"ReduceL2", reduce, L2},
    {"ReduceLogSum", reduce, LOG_SUM},
    {"ReduceLogSumExp", reduce, LOG_SUM_EXP},
    {"ReduceMax", reduce, QOPT_MAX},
    {"ReduceMean", reduce, MEAN},
    {"ReduceMin", reduce, QOPT_MIN},
    {"ReduceProd", reduce, PRODUCT},
    {"ReduceSum", reduce, QOPT_SUM},
    {"ReduceSumSquare", reduce, SQUARES},
    {"Softmax", softmax},
    {"com.microsoft.QLinearGlobalAveragePool", qlinear_global_pool},
    {"com.microsoft.QLinearReduceMean", qlinear_mean},
    {"com.microsoft.QLinearSoftmax", qlinear_softmax},
    {NULL},
};
