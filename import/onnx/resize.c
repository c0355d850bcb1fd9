// Resize and Upsample, one axis after another. Coordinates are in f32, as in ONNX Runtime.
#include "dialect/formulas.h"
#include "import/onnx/operators.h"

#include <math.h>
#include <string.h>

enum { MAX_TAPS = 128 };

typedef struct resized_axis {
  int axis;
  qopt_dim from, to;
  double scale;     ///< NaN if it is the ratio of dynamic lengths.
  double region[2]; ///< Where a crop starts and ends, as fractions of the axis.
} resized_axis;

/// Upsample, and Resize before opset 11, have only scales and a mode.
static bool is_old(const onnx_node *n) {
  return n->variant || n->model->opset < 11;
}

static bool has_setting(onnx_node *n, const char *name, const char *fallback, const char *setting) {
  return strcmp(onnx_string(n, name, fallback).text, setting) == 0;
}

static bool maps_by(onnx_node *n, const char *transformation) {
  return has_setting(n, "coordinate_transformation_mode", is_old(n) ? "asymmetric" : "half_pixel",
                     transformation);
}

// ---- Coordinates ----

static MlirValue plus(onnx_node *n, MlirValue x, double y) {
  return qopt_binary_with(n->b, QOPT_OP_ADDF, x, y);
}

static MlirValue times(onnx_node *n, MlirValue x, double y) {
  return qopt_binary_with(n->b, QOPT_OP_MULF, x, y);
}

static MlirValue length_like(onnx_node *n, MlirValue like, qopt_dim length) {
  return qopt_splat_dim(n->b, qopt_format_of(like), qopt_shape_of(like), length);
}

/// Where in the input's axis each element of the result lies.
static MlirValue coordinates(onnx_node *n, const resized_axis *r) {
  qopt_builder *b = n->b;
  MlirValue y = qopt_cast(b, qopt_iota(b, (qopt_shape){1, {r->to}}, 0), QOPT_F32);
  MlirValue from = length_like(n, y, r->from), to = length_like(n, y, r->to);
  MlirValue scale =
      isnan(r->scale) ? qopt_binary(b, QOPT_OP_DIVF, to, from) : qopt_splat_like(b, y, r->scale);
  MlirValue is_single = onnx_is_below(n, to, 2), zero = qopt_splat_like(b, y, 0);
  MlirValue centre = qopt_binary(b, QOPT_OP_DIVF, plus(n, y, 0.5), scale);
  if (maps_by(n, "asymmetric"))
    return qopt_binary(b, QOPT_OP_DIVF, y, scale);
  if (maps_by(n, "tf_half_pixel_for_nn"))
    return centre;
  if (maps_by(n, "half_pixel"))
    return plus(n, centre, -0.5);
  if (maps_by(n, "pytorch_half_pixel"))
    return qopt_select(b, is_single, zero, plus(n, centre, -0.5));
  if (maps_by(n, "half_pixel_symmetric")) {
    MlirValue kept = qopt_binary(b, QOPT_OP_DIVF, to, qopt_binary(b, QOPT_OP_MULF, scale, from));
    MlirValue offset = qopt_binary(b, QOPT_OP_MULF, times(n, from, -0.5), plus(n, kept, -1));
    return plus(n, qopt_binary(b, QOPT_OP_ADDF, offset, centre), -0.5);
  }
  bool crops = maps_by(n, "tf_crop_and_resize");
  if (!crops && !maps_by(n, "align_corners"))
    onnx_reject(n, "it has no such coordinate_transformation_mode");
  MlirValue last = plus(n, from, -1);
  y = qopt_binary(b, QOPT_OP_MULF, times(n, y, r->region[1] - r->region[0]), last);
  y = qopt_binary(b, QOPT_OP_DIVF, y, plus(n, to, -1));
  y = qopt_binary(b, QOPT_OP_ADDF, times(n, last, r->region[0]), y);
  return qopt_select(b, is_single, crops ? times(n, last, (r->region[0] + r->region[1]) / 2) : zero,
                     y);
}

/// Places beyond an end take that end's element.
static MlirValue sample(onnx_node *n, MlirValue x, const resized_axis *r, MlirValue places) {
  places = qopt_cast(n->b, qopt_clamp(n->b, places, 0, INFINITY), QOPT_I64);
  places =
      qopt_binary(n->b, QOPT_OP_MINSI, places, length_like(n, places, qopt_dim_sub(r->from, 1)));
  return qopt_take(n->b, x, r->axis, places);
}

static MlirValue is_inside(onnx_node *n, const resized_axis *r, MlirValue places) {
  qopt_builder *b = n->b;
  MlirValue last = length_like(n, places, qopt_dim_sub(r->from, 1));
  return qopt_binary(b, QOPT_OP_ANDI, qopt_compare(b, QOPT_CMPF_LE, places, last),
                     qopt_compare(b, QOPT_CMPF_GE, places, qopt_splat_like(b, places, 0)));
}

static MlirValue along_axis(onnx_node *n, MlirValue line, int axis, MlirValue like) {
  qopt_shape shape = qopt_shape_of(like);
  return qopt_broadcast_blocks(n->b, line, shape,
                               qopt_block_along(shape.rank, axis, 1, QOPT_WHOLE_AXIS));
}

// ---- Interpolation ----

static MlirValue nearest(onnx_node *n, const resized_axis *r, MlirValue at) {
  const char *usual = !is_old(n) ? "round_prefer_floor" : r->scale < 1 ? "ceil" : "floor";
  if (has_setting(n, "nearest_mode", usual, "round_prefer_floor"))
    return qopt_unary(n->b, QOPT_OP_CEIL, plus(n, at, -0.5));
  if (has_setting(n, "nearest_mode", usual, "round_prefer_ceil"))
    return qopt_unary(n->b, QOPT_OP_FLOOR, plus(n, at, 0.5));
  bool rounds_up = has_setting(n, "nearest_mode", usual, "ceil");
  if (!rounds_up && !has_setting(n, "nearest_mode", usual, "floor"))
    onnx_reject(n, "it has no such nearest_mode");
  return qopt_unary(n->b, rounds_up ? QOPT_OP_CEIL : QOPT_OP_FLOOR, at);
}

/// Keys' kernel: one cubic up to a distance of 1, and another up to 2.
static MlirValue cubic_weight(onnx_node *n, MlirValue d) {
  qopt_builder *b = n->b;
  double a = onnx_real(n, "cubic_coeff_a", -0.75);
  MlirValue near = qopt_binary(b, QOPT_OP_MULF, plus(n, times(n, d, a + 2), -a - 3), d);
  near = plus(n, qopt_binary(b, QOPT_OP_MULF, near, d), 1);
  MlirValue to_end = plus(n, qopt_clamp(b, d, -INFINITY, 2), -2);
  MlirValue far = qopt_binary(b, QOPT_OP_MULF, times(n, plus(n, d, -1), a),
                              qopt_binary(b, QOPT_OP_MULF, to_end, to_end));
  return qopt_select(b, onnx_is_below(n, d, 1), near, far);
}

/// Antialiasing widens the filter by as much as the axis shrinks.
static MlirValue interpolate(onnx_node *n, MlirValue x, const resized_axis *r, MlirValue at) {
  qopt_builder *b = n->b;
  bool is_cubic = has_setting(n, "mode", "", "cubic"), smooths = onnx_int(n, "antialias", 0);
  bool excludes = onnx_int(n, "exclude_outside", 0);
  if (!is_cubic && !has_setting(n, "mode", "", "linear"))
    onnx_reject(n, "it has no such mode");
  double squeeze = smooths && !(r->scale >= 1) ? r->scale : 1;
  double reach = ceil((is_cubic ? 2 : 1) / squeeze);
  if (!(2 * reach <= MAX_TAPS))
    onnx_refuse(n, "antialiasing needs a constant scale, and a filter of at most %d taps",
                MAX_TAPS);
  MlirValue base = qopt_unary(b, QOPT_OP_FLOOR, at), places[MAX_TAPS], weights[MAX_TAPS];
  MlirValue total = qopt_splat_like(b, at, 0), sum = QOPT_NO_VALUE;
  int taps = 2 * (int)reach;
  for (int tap = 0; tap < taps; tap++) {
    places[tap] = plus(n, base, tap + 1 - reach);
    MlirValue d = qopt_unary(b, QOPT_OP_ABSF, qopt_binary(b, QOPT_OP_SUBF, places[tap], at));
    d = times(n, d, squeeze);
    weights[tap] = is_cubic ? cubic_weight(n, d) : qopt_clamp(b, plus(n, times(n, d, -1), 1), 0, 1);
    if (excludes)
      weights[tap] =
          qopt_select(b, is_inside(n, r, places[tap]), weights[tap], qopt_splat_like(b, at, 0));
    total = qopt_binary(b, QOPT_OP_ADDF, total, weights[tap]);
  }
  for (int tap = 0; tap < taps; tap++) {
    MlirValue weight =
        smooths || excludes ? qopt_binary(b, QOPT_OP_DIVF, weights[tap], total) : weights[tap];
    MlirValue term = sample(n, x, r, places[tap]);
    weight = along_axis(n, qopt_cast(b, weight, qopt_format_of(x)), r->axis, term);
    term = qopt_binary(b, QOPT_OP_MULF, term, weight);
    sum = tap ? qopt_binary(b, QOPT_OP_ADDF, sum, term) : term;
  }
  return sum;
}

// ---- The node's numbers ----

static bool has_elements(onnx_node *n, int input) {
  return onnx_has_input(n, input) && qopt_count_of(onnx_input(n, input)) != 0;
}

static double constant_at(onnx_node *n, int input, int index, int count) {
  MlirValue list = onnx_reshape(n, onnx_input(n, input), (qopt_shape){1, {count}});
  double number;
  if (!onnx_known_real(n, list, index, &number))
    onnx_refuse(n, "input %d must be a constant", input);
  return number;
}

static void read_scale(onnx_node *n, resized_axis *r, int index, int count) {
  enum { DENOMINATOR = 1 << 10 };
  const Onnx__AttributeProto *list = onnx_attribute(n, "scales");
  r->scale = list && list->n_floats == (size_t)count
                 ? list->floats[index]
                 : constant_at(n, is_old(n) ? 1 : 2, index, count);
  if (!(r->scale > 0 && r->scale < INT32_MAX))
    onnx_reject(n, "its scales must be positive, and below 2^31");
  double numerator = r->scale * DENOMINATOR;
  if (qopt_dim_is_static(r->from))
    r->to = (qopt_dim)fmin((float)r->scale * (float)r->from, (double)ONNX_HUGE);
  else if (numerator == floor(numerator))
    r->to = qopt_dim_floor_div(qopt_dim_mul(r->from, (int64_t)numerator), DENOMINATOR);
  else
    onnx_refuse(n, "the scale of a dynamic axis must be a multiple of 1/%d", DENOMINATOR);
}

static void read_sizes(onnx_node *n, resized_axis *axes, int count) {
  onnx_list sizes = onnx_integers(n, NULL, 3);
  if (sizes.count != count)
    onnx_reject(n, "it needs one size for each axis");
  bool stretches = has_setting(n, "keep_aspect_ratio_policy", "stretch", "stretch");
  bool shrinks = has_setting(n, "keep_aspect_ratio_policy", "", "not_larger");
  double common = shrinks ? INFINITY : 0;
  for (int i = 0; i < count; i++) {
    resized_axis *r = &axes[i];
    r->to = sizes.at[i];
    bool is_static = qopt_dim_is_static(r->from) && qopt_dim_is_static(r->to) && r->from > 0;
    if (!is_static && !stretches)
      onnx_refuse(n, "keeping the aspect ratio needs static lengths");
    r->scale = r->from == r->to ? 1 : is_static ? (double)r->to / (double)r->from : NAN;
    common = shrinks ? fmin(common, r->scale) : fmax(common, r->scale);
  }
  for (int i = 0; !stretches && i < count; i++) {
    axes[i].scale = common;
    axes[i].to = (qopt_dim)fmin(round(common * (double)axes[i].from), (double)ONNX_HUGE);
  }
}

/// The variant says whether it is Upsample.
static MlirValue resize(onnx_node *n) {
  bool is_nearest = has_setting(n, "mode", "nearest", "nearest");
  bool crops = maps_by(n, "tf_crop_and_resize");
  MlirValue x = is_nearest ? onnx_input(n, 0) : onnx_wide_input(n, 0);
  qopt_shape shape = qopt_shape_of(x);
  onnx_list named = onnx_integers(n, "axes", -1);
  onnx_axis_set(n, named, shape.rank);
  int count = named.count ? named.count : shape.rank;
  resized_axis axes[QOPT_MAX_RANK];
  for (int i = 0; i < count; i++) {
    int axis = onnx_axis(n, named.count ? named.at[i] : i, shape.rank);
    axes[i] = (resized_axis){axis, shape.dims[axis], .region = {0, 1}};
    for (int end = 0; crops && end < 2; end++)
      axes[i].region[end] = constant_at(n, 1, end * count + i, 2 * count);
    if (!has_elements(n, 3))
      read_scale(n, &axes[i], i, count);
  }
  if (has_elements(n, 3))
    read_sizes(n, axes, count);

  MlirValue insides[QOPT_MAX_RANK] = {0};
  for (int i = count - 1; i >= 0; i--) {
    const resized_axis *r = &axes[i];
    if (r->scale == 1 && r->from == r->to && r->region[0] == 0 && r->region[1] == 1)
      continue;
    shape.dims[r->axis] = r->to;
    onnx_shape(n, (onnx_list){shape.rank, shape.dims});
    MlirValue at = coordinates(n, r);
    x = is_nearest ? sample(n, x, r, nearest(n, r, at)) : interpolate(n, x, r, at);
    insides[r->axis] = crops ? is_inside(n, r, at) : QOPT_NO_VALUE;
  }
  for (int axis = 0; axis < shape.rank; axis++)
    if (qopt_present(insides[axis]))
      x = qopt_select(n->b, along_axis(n, insides[axis], axis, x), x,
                      qopt_splat_like(n->b, x, onnx_real(n, "extrapolation_value", 0)));
  return onnx_narrow(n, x);
}

const onnx_operator onnx_resizing[] = {
    {"Resize", resize},
    {"Upsample", resize, true},
    {NULL},
};
