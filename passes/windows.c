#include "passes/windows.h"

#include "dialect/formulas.h"

static MlirValue pad(qopt_builder *b, MlirValue x, qopt_window window, double filler) {
  MlirValue number = qopt_splat(b, qopt_format_of(x), (qopt_shape){0}, filler);
  for (int i = window.rank - 1; i >= 0; i--)
    x = qopt_pad(b, x, i + 1, window.axes[i].before, window.axes[i].after, number);
  return x;
}

/// What lies under tap number `tap` of the window's axis `i`, for each place of the result.
static MlirValue under_tap(qopt_builder *b, MlirValue padded, MlirOperation op, int i,
                           int64_t tap) {
  struct qopt_window_axis axis = qopt_window_of(op).axes[i];
  return qopt_slice(b, padded, i + 1, tap * axis.dilation,
                    qopt_shape_of(qopt_result(op)).dims[i + 1], axis.stride);
}

MlirValue qopt_expand_pool(qopt_builder *b, MlirOperation pool) {
  qopt_window window = qopt_window_of(pool);
  qopt_reduce_kind kind = qopt_reduce_kind_of(pool);
  MlirValue x = qopt_operand(pool, 0);
  qopt_format format = qopt_format_of(x);
  bool is_float = qopt_format_is_float(format);
  qopt_format wide = qopt_format_bits(format) < 32 ? (is_float ? QOPT_F32 : QOPT_I32) : format;
  qopt_op_kind combine = kind == QOPT_SUM ? QOPT_OP_ADDF
                         : is_float       ? QOPT_OP_MAXIMUMF
                                          : QOPT_OP_MAXSI;
  x = pad(b, x, window, kind == QOPT_SUM ? 0 : qopt_lowest_number(format));
  for (int i = window.rank - 1; i >= 0; i--) {
    struct qopt_window_axis axis = window.axes[i];
    qopt_dim places = qopt_shape_of(qopt_result(pool)).dims[i + 1];
    enum { MANY_TAPS = 4 };
    if (axis.size >= MANY_TAPS && axis.dilation == 1 && (axis.stride == axis.size || places == 1)) {
      x = qopt_slice(b, x, i + 1, 0, qopt_dim_mul(places, axis.size), 1);
      x = qopt_reduce(b, kind, qopt_cast(b, x, wide),
                      qopt_block_along(window.rank + 2, i + 1, axis.size, 1));
      continue;
    }
    MlirValue total = qopt_cast(b, under_tap(b, x, pool, i, 0), wide);
    for (int64_t tap = 1; tap < axis.size; tap++)
      total = qopt_binary(b, combine, total, qopt_cast(b, under_tap(b, x, pool, i, tap), wide));
    x = total;
  }
  return qopt_cast(b, x, format);
}

static MlirValue operand_of(qopt_builder *b, MlirOperation conv, qopt_role role) {
  qopt_quantized q = qopt_quantized_of(conv, role);
  return qopt_present(q.scale) ? qopt_dequantize(b, q, QOPT_F32) : q.codes;
}

/// For each tap in the weights' order, what lies under it in f32. An stb_ds array.
static MlirValue *list_taps(qopt_builder *b, MlirOperation conv, MlirValue x) {
  qopt_window window = qopt_window_of(conv);
  MlirValue *taps = NULL, padded = pad(b, x, window, 0);
  for (int64_t y = 0; y < window.axes[0].size; y++) {
    MlirValue line = under_tap(b, padded, conv, 0, y);
    for (int64_t at = 0; at < (window.rank > 1 ? window.axes[1].size : 1); at++)
      arrput(taps,
             qopt_cast(b, window.rank > 1 ? under_tap(b, line, conv, 1, at) : line, QOPT_F32));
  }
  return taps;
}

/// The weights as [O, K], in f32.
static MlirValue weight_matrix(qopt_builder *b, MlirOperation conv) {
  MlirValue weight = qopt_cast(b, operand_of(b, conv, QOPT_ROLE_SECOND), QOPT_F32);
  qopt_shape shape = qopt_shape_of(weight);
  return qopt_reshape(b, weight,
                      (qopt_shape){2, {shape.dims[0], qopt_shape_span(shape, 1, shape.rank)}});
}

static MlirValue expand_depthwise(qopt_builder *b, MlirOperation conv) {
  MlirValue x = operand_of(b, conv, QOPT_ROLE_FIRST), weights = weight_matrix(b, conv);
  qopt_shape shape = qopt_shape_of(x), result = qopt_shape_of(qopt_result(conv));
  int last = shape.rank - 1;
  qopt_block repeats = qopt_block_along(shape.rank, last, result.dims[last] / shape.dims[last], 1);
  shape.dims[last] = result.dims[last];
  MlirValue *taps = list_taps(b, conv, qopt_broadcast_blocks(b, x, shape, repeats));
  MlirValue sum = QOPT_NO_VALUE;
  for (ptrdiff_t i = 0; i < arrlen(taps); i++) {
    MlirValue factors =
        qopt_broadcast_blocks(b, qopt_slice(b, weights, 1, i, 1, 1), result,
                              qopt_block_along(result.rank, last, 1, QOPT_WHOLE_AXIS));
    MlirValue term = qopt_binary(b, QOPT_OP_MULF, taps[i], factors);
    sum = i ? qopt_binary(b, QOPT_OP_ADDF, sum, term) : term;
  }
  arrfree(taps);
  return sum;
}

MlirValue qopt_expand_groups(qopt_builder *b, MlirOperation conv) {
  qopt_shape shape = qopt_shape_of(qopt_quantized_of(conv, QOPT_ROLE_SECOND).codes);
  int64_t groups = qopt_int_of(conv, "groups", 1);
  int64_t depth = qopt_last_dim(shape), filters = shape.dims[0] / groups;
  if (depth == 1)
    return expand_depthwise(b, conv);
  MlirValue x = operand_of(b, conv, QOPT_ROLE_FIRST), w = operand_of(b, conv, QOPT_ROLE_SECOND);
  MlirValue *parts = NULL;
  for (int64_t group = 0; group < groups; group++) {
    qopt_quantized input = {qopt_slice(b, x, shape.rank - 1, group * depth, depth, 1)};
    qopt_quantized weight = {qopt_slice(b, w, 0, group * filters, filters, 1)};
    arrput(parts, qopt_conv_op(b, input, weight, qopt_window_of(conv), 1));
  }
  MlirValue joined = qopt_concat(b, parts, (int)groups, shape.rank - 1);
  arrfree(parts);
  return joined;
}

MlirValue qopt_expand_conv(qopt_builder *b, MlirOperation conv) {
  MlirValue *taps = list_taps(b, conv, operand_of(b, conv, QOPT_ROLE_FIRST));
  MlirValue rows =
      qopt_concat(b, taps, (int)arrlen(taps), qopt_shape_of(qopt_result(conv)).rank - 1);
  arrfree(taps);
  return qopt_matmul_op(b, rows, qopt_transpose_matrix(b, weight_matrix(b, conv)));
}
