#include "dialect/convolution.h"

#include "dialect/formulas.h"

// ---- The op ----

const char *qopt_general_conv_problem(qopt_shape x, qopt_shape weight, qopt_window window,
                                      int64_t groups) {
  enum { MAX_SPREAD_TAPS = 1 << 24 };
  const char *problem = qopt_general_window_problem(window, x);
  if (problem)
    return problem;
  qopt_dim count = qopt_shape_count(weight), spread = 1;
  if (weight.rank != x.rank || count == 0 || !qopt_dim_is_static(count))
    return "its weights need its input's rank, and a static shape that is not empty";
  if (groups < 1 || weight.dims[0] % groups || qopt_last_dim(weight) * groups != qopt_last_dim(x))
    return "its channels do not match its weights and groups";
  for (int i = 0; i < window.rank; i++) {
    if (window.axes[i].size != weight.dims[i + 1])
      return "its window must have the size of its weights";
    spread = qopt_dim_mul(spread, qopt_window_extent(window.axes[i]) + window.axes[i].stride);
  }
  return window.is_transposed && spread > MAX_SPREAD_TAPS
             ? "its window, with its strides and dilations, covers more than 2^24 places"
             : NULL;
}

MlirValue qopt_general_conv(qopt_builder *b, MlirValue x, MlirValue weight, qopt_window window,
                            int64_t groups) {
  qopt_shape shape = qopt_window_shape(window, qopt_shape_of(x));
  shape.dims[shape.rank - 1] = qopt_shape_of(weight).dims[0];
  return qopt_build_sliding(
      b,
      (qopt_op_spec){"qopt.general_conv", QOPT_OPERANDS(x, weight),
                     QOPT_RESULT(qopt_tensor_type(b->mlir, QOPT_F32, shape)),
                     .attrs = {[QOPT_WINDOW_ATTRS] = {"groups", qopt_int_attr(b->mlir, groups)},
                               {"transposed", qopt_flag_attr(b->mlir, window.is_transposed)}}},
      window);
}

// ---- From ordinary convolutions ----

/// `shape` with axes 0 and 1 as one.
static qopt_shape merge_front(qopt_shape shape) {
  qopt_shape merged = {shape.rank - 1, {qopt_shape_span(shape, 0, 2)}};
  for (int axis = 2; axis < shape.rank; axis++)
    merged.dims[axis - 1] = shape.dims[axis];
  return merged;
}

/// Over three axes, it is the sum of one convolution of planes for each tap of the first.
static MlirValue convolve_forwards(qopt_builder *b, MlirValue x, MlirValue weight,
                                   qopt_window window, int64_t groups) {
  if (window.rank <= QOPT_MAX_WINDOW_RANK)
    return qopt_conv_op(b, (qopt_quantized){x}, (qopt_quantized){weight}, window, groups);
  struct qopt_window_axis depth = window.axes[0];
  qopt_shape shape = qopt_window_shape(window, qopt_shape_of(x));
  shape.dims[shape.rank - 1] = qopt_shape_of(weight).dims[0];
  x = qopt_pad(b, x, 1, depth.before, depth.after, qopt_splat(b, QOPT_F32, (qopt_shape){0}, 0));
  MlirValue sum = QOPT_NO_VALUE;
  for (int64_t tap = 0; tap < depth.size; tap++) {
    MlirValue both[] = {qopt_slice(b, x, 1, tap * depth.dilation, shape.dims[1], depth.stride),
                        qopt_slice(b, weight, 1, tap, 1, 1)};
    for (int i = 0; i < 2; i++)
      both[i] = qopt_reshape(b, both[i], merge_front(qopt_shape_of(both[i])));
    MlirValue term = convolve_forwards(b, both[0], both[1],
                                       (qopt_window){2, {window.axes[1], window.axes[2]}}, groups);
    sum = tap ? qopt_binary(b, QOPT_OP_ADDF, sum, term) : term;
  }
  return qopt_reshape(b, sum, shape);
}

/// Replaces `axis` of a transposed convolution's weights by [phase, tap], for the expansion below.
/// A place that the dilation skips, or that lies past the window, gets zero.
static MlirValue split_into_phases(qopt_builder *b, MlirValue weight, int axis,
                                   struct qopt_window_axis given, int64_t taps) {
  qopt_shape grid = {2, {given.stride, taps}};
  MlirValue back = qopt_binary_with(b, QOPT_OP_MULI, qopt_iota(b, grid, 1), (double)-given.stride);
  MlirValue place = qopt_binary(b, QOPT_OP_ADDI, back, qopt_iota(b, grid, 0));
  place = qopt_binary_with(b, QOPT_OP_ADDI, place, (double)((taps - 1) * given.stride));
  MlirValue tap = qopt_binary_with(b, QOPT_OP_DIVSI, place, (double)given.dilation);
  MlirValue is_skipped =
      qopt_cast(b, qopt_binary_with(b, QOPT_OP_REMSI, place, (double)given.dilation), QOPT_BOOL);
  MlirValue zero = qopt_splat_like(b, tap, (double)given.size);
  tap = qopt_select(b, is_skipped, zero, qopt_binary(b, QOPT_OP_MINSI, tap, zero));
  weight = qopt_pad(b, weight, axis, 0, 1, qopt_splat(b, QOPT_F32, (qopt_shape){0}, 0));
  return qopt_take(b, weight, axis, tap);
}

/// The results whose places are equal modulo the stride form a phase, and each phase is an ordinary
/// convolution with some of the taps. So one convolution makes all phases as further channels,
/// which are then moved into place.
static MlirValue convolve_backwards(qopt_builder *b, MlirValue x, MlirValue weight,
                                    qopt_window window, int64_t groups) {
  int rank = window.rank, wide = 2 * rank + 2;
  qopt_shape given = qopt_shape_of(weight), split = {wide, {given.dims[0]}};
  qopt_window plain = {rank};
  qopt_permutation phases_first = {wide}, in_place = {wide};
  for (int i = 0; i < rank; i++) {
    struct qopt_window_axis axis = window.axes[i];
    int64_t taps = (qopt_window_extent(axis) + axis.stride - 1) / axis.stride;
    weight = split_into_phases(b, weight, i + 1, axis, taps);
    plain.axes[i] = (struct qopt_window_axis){taps, 1, 1, taps - 1, taps - 1};
    split.dims[2 * i + 1] = axis.stride;
    split.dims[2 * i + 2] = given.dims[i + 1] = taps;
    given.dims[0] = qopt_dim_mul(given.dims[0], axis.stride);
    phases_first.from[i + 1] = 2 * i + 1;
    phases_first.from[rank + i + 1] = 2 * i + 2;
    in_place.from[2 * i + 1] = i + 1;
    in_place.from[2 * i + 2] = rank + i + 2;
  }
  split.dims[wide - 1] = qopt_last_dim(given);
  phases_first.from[wide - 1] = wide - 1;
  in_place.from[wide - 1] = rank + 1;
  weight = qopt_reshape(b, qopt_transpose(b, qopt_reshape(b, weight, split), phases_first), given);

  MlirValue y = convolve_forwards(b, x, weight, plain, groups);
  qopt_shape phases = qopt_shape_of(y), whole = phases,
             kept = qopt_window_shape(window, qopt_shape_of(x));
  phases.dims[rank + 1] = whole.dims[rank + 1] = split.dims[0];
  for (int i = 0; i < rank; i++) {
    phases.dims[phases.rank++] = window.axes[i].stride;
    whole.dims[i + 1] = qopt_dim_mul(whole.dims[i + 1], window.axes[i].stride);
  }
  y = qopt_reshape(b, qopt_transpose(b, qopt_reshape(b, y, phases), in_place), whole);
  for (int i = 0; i < rank; i++)
    y = qopt_slice(b, y, i + 1, window.axes[i].before, kept.dims[i + 1], 1);
  return y;
}

MlirValue qopt_expand_general_conv(qopt_builder *b, MlirOperation conv) {
  qopt_window window = qopt_window_of(conv);
  return (window.is_transposed ? convolve_backwards : convolve_forwards)(
      b, qopt_operand(conv, 0), qopt_operand(conv, 1), window, qopt_int_of(conv, "groups", 1));
}

// ---- Channels first ----

static qopt_window sized_by(qopt_window window, qopt_shape weight) {
  for (int i = 0; i < window.rank && i < QOPT_MAX_GENERAL_WINDOW_RANK; i++)
    window.axes[i].size = weight.dims[i + 2];
  return window;
}

/// A transposed window without its negative padding.
static qopt_window only_cutting(qopt_window window) {
  for (int i = 0; window.is_transposed && i < window.rank && i < QOPT_MAX_GENERAL_WINDOW_RANK;
       i++) {
    window.axes[i].before = window.axes[i].before > 0 ? window.axes[i].before : 0;
    window.axes[i].after = window.axes[i].after > 0 ? window.axes[i].after : 0;
  }
  return window;
}

/// A transposed convolution's weights, [C, O / groups, ...], as [O, C / groups, ...].
static qopt_shape by_filter(qopt_shape weight, int64_t groups) {
  qopt_dim channels = weight.dims[0];
  weight.dims[0] = qopt_dim_mul(weight.dims[1], groups);
  weight.dims[1] = channels / groups;
  return weight;
}

const char *qopt_convolve_problem(qopt_shape x, qopt_shape weight, qopt_window window,
                                  int64_t groups) {
  enum { MAX_GROUPS = 1 << 16 };
  if (groups < 1 || groups > MAX_GROUPS || (window.is_transposed && weight.dims[0] != x.dims[1]))
    return "its channels do not match its weights and groups";
  if (window.is_transposed && !qopt_dim_is_static(weight.dims[0]))
    return "its weights need a static shape";
  weight = window.is_transposed ? by_filter(weight, groups) : weight;
  return qopt_general_conv_problem(qopt_channels_last_shape(x), qopt_channels_last_shape(weight),
                                   only_cutting(sized_by(window, weight)), groups);
}

MlirValue qopt_convolve(qopt_builder *b, MlirValue x, MlirValue weight, MlirValue bias,
                        qopt_window window, int64_t groups) {
  qopt_shape given = qopt_shape_of(weight);
  qopt_permutation to_last = qopt_channels_last(given.rank);
  if (window.is_transposed) {
    qopt_shape split = {
        4, {groups, given.dims[0] / groups, given.dims[1], qopt_shape_span(given, 2, given.rank)}};
    weight = qopt_transpose(b, qopt_reshape(b, weight, split), qopt_swap_axes(4, 1, 2));
    weight = qopt_reshape(b, weight, by_filter(given, groups));
  }
  x = qopt_transpose(b, x, to_last);
  weight = qopt_transpose(b, weight, to_last);
  qopt_window cutting = only_cutting(sized_by(window, given));
  MlirValue sum =
      window.is_transposed || window.rank > QOPT_MAX_WINDOW_RANK
          ? qopt_general_conv(b, qopt_cast(b, x, QOPT_F32), qopt_cast(b, weight, QOPT_F32), cutting,
                              groups)
          : qopt_conv_op(b, (qopt_quantized){x}, (qopt_quantized){weight}, cutting, groups);
  sum = qopt_transpose(b, sum, qopt_invert_permutation(to_last));
  for (int i = 0; window.is_transposed && i < window.rank; i++)
    sum = qopt_pad(b, sum, i + 2, cutting.axes[i].before - window.axes[i].before,
                   cutting.axes[i].after - window.axes[i].after,
                   qopt_splat(b, QOPT_F32, (qopt_shape){0}, 0));
  if (!qopt_present(bias))
    return sum;
  qopt_shape shape = qopt_shape_of(sum);
  return qopt_binary(b, QOPT_OP_ADDF, sum,
                     qopt_broadcast_blocks(b, qopt_cast(b, bias, QOPT_F32), shape,
                                           qopt_block_along(shape.rank, 1, 1, QOPT_WHOLE_AXIS)));
}

// ---- Integers ----

/// What lies under one tap of the window, for each place of the result.
static MlirValue under_tap(qopt_builder *b, MlirValue padded, qopt_window window, qopt_shape places,
                           int64_t tap) {
  for (int i = window.rank - 1; i >= 0; tap /= window.axes[i--].size) {
    struct qopt_window_axis axis = window.axes[i];
    padded = qopt_slice(b, padded, i + 1, tap % axis.size * axis.dilation, places.dims[i + 1],
                        axis.stride);
  }
  return padded;
}

static MlirValue centred(qopt_builder *b, qopt_offset_codes x) {
  MlirValue wide = qopt_cast(b, x.codes, QOPT_I32);
  return qopt_present(x.zero_point)
             ? qopt_binary_broadcast(b, QOPT_OP_SUBI, wide, qopt_cast(b, x.zero_point, QOPT_I32))
             : wide;
}

/// Each filter reads one channel. `weight` is [taps, O].
static MlirValue sum_taps(qopt_builder *b, qopt_offset_codes x, qopt_offset_codes weight,
                          qopt_window window, qopt_shape shape) {
  int last = shape.rank - 1;
  qopt_block repeats = qopt_block_along(
      shape.rank, last, shape.dims[last] / qopt_last_dim(qopt_shape_of(x.codes)), 1);
  MlirValue factors = centred(b, weight), sum = QOPT_NO_VALUE;
  for (int64_t tap = 0; tap < qopt_window_taps(window); tap++) {
    MlirValue term =
        qopt_broadcast_blocks(b, under_tap(b, x.codes, window, shape, tap), shape, repeats);
    term =
        qopt_binary_broadcast(b, QOPT_OP_MULI, centred(b, (qopt_offset_codes){term, x.zero_point}),
                              qopt_slice(b, factors, 0, tap, 1, 1));
    sum = tap ? qopt_binary(b, QOPT_OP_ADDI, sum, term) : term;
  }
  return sum;
}

/// Lays each window out as a row, and multiplies the rows by `weight`, [taps * C, O].
static MlirValue multiply_windows(qopt_builder *b, qopt_offset_codes x, qopt_offset_codes weight,
                                  qopt_window window, qopt_shape places) {
  MlirValue *taps = NULL;
  for (int64_t tap = 0; tap < qopt_window_taps(window); tap++)
    arrput(taps, under_tap(b, x.codes, window, places, tap));
  MlirValue rows = qopt_concat(b, taps, (int)arrlen(taps), places.rank - 1);
  arrfree(taps);
  return qopt_integer_matmul(b, rows, x.zero_point, weight.codes, weight.zero_point);
}

MlirValue qopt_convolve_integers(qopt_builder *b, qopt_offset_codes x, qopt_offset_codes weight,
                                 qopt_window window, int64_t groups) {
  qopt_shape given = qopt_shape_of(weight.codes), scalar = {0};
  int last = given.rank - 1;
  int64_t filters = given.dims[0] / groups, depth = given.dims[1];
  qopt_permutation to_last = qopt_channels_last(given.rank);
  qopt_format format = qopt_format_of(x.codes);
  x.codes = qopt_transpose(b, x.codes, to_last);
  x.zero_point = qopt_present(x.zero_point) ? qopt_reshape(b, x.zero_point, scalar) : x.zero_point;
  for (int i = 0; i < window.rank; i++)
    window.axes[i].size = given.dims[i + 2];
  qopt_shape shape = qopt_window_shape(window, qopt_shape_of(x.codes));
  shape.dims[last] = given.dims[0];
  MlirValue filler = qopt_present(x.zero_point) ? qopt_cast(b, x.zero_point, format)
                                                : qopt_splat(b, format, scalar, 0);
  for (int i = window.rank - 1; i >= 0; i--)
    x.codes = qopt_pad(b, x.codes, i + 1, window.axes[i].before, window.axes[i].after, filler);
  weight.codes =
      qopt_reshape(b, qopt_transpose(b, weight.codes, to_last),
                   (qopt_shape){2, {given.dims[0], qopt_shape_span(given, 1, given.rank)}});
  weight.codes = qopt_transpose_matrix(b, weight.codes);
  bool has_zero_for_each = qopt_present(weight.zero_point) && qopt_count_of(weight.zero_point) > 1;
  if (qopt_present(weight.zero_point))
    weight.zero_point =
        qopt_reshape(b, weight.zero_point, (qopt_shape){has_zero_for_each, {given.dims[0]}});
  if (depth == 1 && groups > 1)
    return qopt_transpose(b, sum_taps(b, x, weight, window, shape),
                          qopt_invert_permutation(to_last));

  MlirValue *parts = NULL;
  for (int64_t group = 0; group < groups; group++) {
    qopt_offset_codes image = {qopt_slice(b, x.codes, last, group * depth, depth, 1), x.zero_point};
    qopt_offset_codes columns = {qopt_slice(b, weight.codes, 1, group * filters, filters, 1),
                                 weight.zero_point};
    if (has_zero_for_each)
      columns.zero_point = qopt_slice(b, weight.zero_point, 0, group * filters, filters, 1);
    arrput(parts, multiply_windows(b, image, columns, window, shape));
  }
  MlirValue sums = qopt_concat(b, parts, (int)groups, last);
  arrfree(parts);
  return qopt_transpose(b, sums, qopt_invert_permutation(to_last));
}
