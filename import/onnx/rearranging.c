// Operators that pad, repeat, mask or reorder a tensor, in a way that its shape alone decides.
#include "dialect/formulas.h"
#include "import/onnx/lengths.h"
#include "import/onnx/operators.h"

#include <math.h>
#include <string.h>

static const qopt_shape scalar = {0};

// ---- Padding ----

static MlirValue with_length(onnx_node *n, qopt_op_kind kind, MlirValue x, qopt_dim length) {
  return qopt_binary(n->b, kind, x, qopt_splat_dim(n->b, QOPT_I64, qopt_shape_of(x), length));
}

/// The `count` elements from `first` on, which lie outside the axis.
static MlirValue margin(onnx_node *n, MlirValue x, int axis, qopt_dim first, qopt_dim count,
                        const char *mode) {
  qopt_builder *b = n->b;
  qopt_dim length = qopt_shape_of(x).dims[axis], last = qopt_dim_sub(length, 1);
  qopt_shape line = {1, {count}};
  MlirValue at = with_length(n, QOPT_OP_ADDI, qopt_iota(b, line, 0), first);
  if (strcmp(mode, "edge") == 0)
    return qopt_take(b, x, axis,
                     with_length(n, QOPT_OP_MINSI, qopt_clamp(b, at, 0, INFINITY), last));
  bool wraps = strcmp(mode, "wrap") == 0;
  if (!wraps && strcmp(mode, "reflect") != 0)
    onnx_reject(n, "it has no mode '%s'", mode);
  MlirValue period = qopt_splat_dim(b, QOPT_I64, line, wraps ? length : qopt_dim_mul(last, 2));
  period = qopt_clamp(b, period, 1, INFINITY);
  at = qopt_binary(b, QOPT_OP_ADDI, qopt_binary(b, QOPT_OP_REMSI, at, period), period);
  at = qopt_binary(b, QOPT_OP_REMSI, at, period);
  if (!wraps)
    at = qopt_binary(b, QOPT_OP_MINSI, at, qopt_binary(b, QOPT_OP_SUBI, period, at));
  return qopt_take(b, x, axis, at);
}

static MlirValue pad_axis(onnx_node *n, MlirValue x, int axis, qopt_dim before, qopt_dim after) {
  qopt_label mode = onnx_string(n, "mode", "constant");
  if (strcmp(mode.text, "constant") == 0) {
    MlirValue value = onnx_has_input(n, 2)
                          ? onnx_narrow(n, onnx_reshape(n, onnx_input(n, 2), scalar))
                          : qopt_splat(n->b, qopt_format_of(x), scalar, onnx_real(n, "value", 0));
    return qopt_pad(n->b, x, axis, before, after, value);
  }
  qopt_dim length = qopt_shape_of(x).dims[axis];
  if (length == 0 && (before || after))
    onnx_reject(n, "an empty axis has nothing to pad it with");
  MlirValue parts[] = {margin(n, x, axis, qopt_dim_mul(before, -1), before, mode.text), x,
                       margin(n, x, axis, length, after, mode.text)};
  return onnx_concat(n, parts, 3, axis);
}

/// How many elements a pad removes. It then adds none.
static qopt_dim take_crop(onnx_node *n, qopt_dim *pad) {
  qopt_dim crop = qopt_dim_at_most(*pad, 0) ? qopt_dim_mul(*pad, -1) : 0;
  *pad = qopt_dim_add(*pad, crop);
  onnx_assume(n, *pad, false);
  return crop;
}

static MlirValue pad(onnx_node *n) {
  MlirValue x = onnx_input(n, 0);
  int rank = qopt_shape_of(x).rank;
  onnx_list pads = onnx_integers(n, "pads", 1), axes = onnx_integers(n, NULL, 3);
  int count = axes.count ? axes.count : rank;
  if (pads.count != 2 * count)
    onnx_reject(n, "it needs two pads for each axis");
  for (int i = 0; i < count; i++) {
    int axis = onnx_axis(n, axes.count ? axes.at[i] : i, rank);
    qopt_dim front = take_crop(n, &pads.at[i]), back = take_crop(n, &pads.at[count + i]);
    qopt_shape shape = qopt_shape_of(x);
    qopt_dim kept = qopt_dim_sub(shape.dims[axis], qopt_dim_add(front, back));
    if (kept < 0)
      onnx_refuse(n, "its negative pads remove more than the axis has");
    shape.dims[axis] = qopt_dim_add(kept, qopt_dim_add(pads.at[i], pads.at[count + i]));
    onnx_shape(n, (onnx_list){rank, shape.dims});
    x = pad_axis(n, qopt_slice(n->b, x, axis, front, kept, 1), axis, pads.at[i],
                 pads.at[count + i]);
  }
  return x;
}

// ---- The others ----

static MlirValue tile(onnx_node *n) {
  MlirValue x = onnx_input(n, 0);
  qopt_shape shape = qopt_shape_of(x);
  onnx_list repeats = onnx_integers(n, NULL, 1);
  if (repeats.count != shape.rank)
    onnx_reject(n, "it needs one number for each axis");
  for (int axis = 0; axis < shape.rank; axis++) {
    qopt_dim spans[] = {qopt_shape_span(shape, 0, axis), repeats.at[axis],
                        qopt_shape_span(shape, axis, shape.rank)};
    qopt_shape copies = onnx_shape(n, (onnx_list){3, spans});
    x = qopt_reshape(n->b, x, (qopt_shape){3, {spans[0], 1, spans[2]}});
    shape.dims[axis] = qopt_dim_mul(shape.dims[axis], repeats.at[axis]);
    x = qopt_reshape(n->b, qopt_broadcast_to(n->b, x, copies), shape);
  }
  return x;
}

static MlirValue triangle(onnx_node *n) {
  qopt_builder *b = n->b;
  MlirValue x = onnx_input(n, 0);
  qopt_shape shape = qopt_shape_of(x);
  int rows = onnx_axis(n, -2, shape.rank);
  MlirValue diagonal =
      qopt_binary(b, QOPT_OP_SUBI, qopt_iota(b, shape, rows + 1), qopt_iota(b, shape, rows));
  MlirValue edge = onnx_has_input(n, 1) ? onnx_reshape(n, onnx_input(n, 1), scalar)
                                        : qopt_splat(b, QOPT_I64, scalar, 0);
  MlirValue is_kept =
      qopt_compare(b, onnx_int(n, "upper", 1) ? QOPT_CMPI_GE : QOPT_CMPI_LE, diagonal,
                   qopt_broadcast_to(b, qopt_cast(b, edge, QOPT_I64), shape));
  return qopt_select(b, is_kept, x, qopt_splat_like(b, x, 0));
}

/// The variant says whether it moves channels into the image, or else the reverse.
static MlirValue shuffle_pixels(onnx_node *n) {
  MlirValue x = onnx_input(n, 0);
  qopt_shape from = qopt_shape_of(x);
  int64_t size = onnx_int(n, "blocksize", 0);
  if (from.rank != 4 || size < 1 || size > UINT16_MAX)
    onnx_reject(n, "it needs four axes and a positive blocksize");
  qopt_dim batch = from.dims[0];
  qopt_dim channels = n->variant ? qopt_dim_exact_div(from.dims[1], size * size) : from.dims[1];
  for (int axis = 2; !n->variant && axis < 4; axis++)
    qopt_equate_multiple(&n->model->equations, from.dims[axis], size);
  qopt_dim height = qopt_dim_exact_div(from.dims[2], n->variant ? 1 : size);
  qopt_dim width = qopt_dim_exact_div(from.dims[3], n->variant ? 1 : size);
  if (channels == QOPT_DIM_INVALID || height == QOPT_DIM_INVALID || width == QOPT_DIM_INVALID)
    onnx_refuse(n, "cannot show that its blocksize divides its lengths");

  bool has_channels_first = strcmp(onnx_string(n, "mode", "DCR").text, "CRD") == 0;
  qopt_permutation to_space = has_channels_first ? (qopt_permutation){6, {0, 1, 4, 2, 5, 3}}
                                                 : (qopt_permutation){6, {0, 3, 4, 1, 5, 2}};
  qopt_shape space = {6, {batch, channels, height, size, width, size}}, depth = space;
  for (int axis = 0; axis < space.rank; axis++)
    depth.dims[to_space.from[axis]] = space.dims[axis];
  x = qopt_transpose(n->b, qopt_reshape(n->b, x, n->variant ? depth : space),
                     n->variant ? to_space : qopt_invert_permutation(to_space));
  qopt_shape shape = {4, {batch, qopt_dim_mul(channels, size * size), height, width}};
  if (n->variant)
    shape =
        (qopt_shape){4, {batch, channels, qopt_dim_mul(height, size), qopt_dim_mul(width, size)}};
  return qopt_reshape(n->b, x, shape);
}

const onnx_operator onnx_rearranging[] = {
    {"DepthToSpace", shuffle_pixels, true},
    {"Pad", pad},
    {"SpaceToDepth", shuffle_pixels},
    {"Tile", tile},
    {"Trilu", triangle},
    {NULL},
};
