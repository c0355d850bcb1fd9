// Operators that make, describe or rearrange tensors.
#include "dialect/constant.h"
#include "dialect/formulas.h"
#include "import/onnx/lengths.h"
#include "import/onnx/operators.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const qopt_shape scalar = {0};

// ---- Constants and shapes ----

static MlirValue constant(onnx_node *n) {
  const Onnx__AttributeProto *tensor = onnx_attribute(n, "value");
  const Onnx__AttributeProto *ints = onnx_attribute(n, "value_ints");
  const Onnx__AttributeProto *floats = onnx_attribute(n, "value_floats");
  if (tensor && tensor->t) {
    onnx_set_output(n, 0, onnx_read_tensor(n, tensor->t), onnx_has_two_bits(tensor->t->data_type));
    return QOPT_NO_VALUE;
  }
  if (ints)
    return qopt_constant(n->b, QOPT_I64, (qopt_shape){1, {(int64_t)ints->n_ints}}, ints->ints, "");
  if (floats)
    return qopt_constant(n->b, QOPT_F32, (qopt_shape){1, {(int64_t)floats->n_floats}},
                         floats->floats, "");
  if (onnx_attribute(n, "value_int"))
    return qopt_splat_int(n->b, QOPT_I64, scalar, onnx_attribute(n, "value_int")->i);
  if (onnx_attribute(n, "value_float"))
    return qopt_splat(n->b, QOPT_F32, scalar, onnx_real(n, "value_float", 0));
  onnx_refuse(n, "its value must be a dense tensor or numbers");
}

static MlirValue constant_of_shape(onnx_node *n) {
  const Onnx__AttributeProto *value = onnx_attribute(n, "value");
  MlirValue x = value && value->t ? onnx_reshape(n, onnx_read_tensor(n, value->t), scalar)
                                  : qopt_splat(n->b, QOPT_F32, scalar, 0);
  x = qopt_broadcast_to(n->b, x, onnx_shape(n, onnx_integers(n, NULL, 0)));
  onnx_set_output(n, 0, x, value && value->t && onnx_has_two_bits(value->t->data_type));
  return QOPT_NO_VALUE;
}

/// Where `axis` falls among the places 0 to `rank`.
static int64_t position(int64_t axis, int rank) {
  axis += axis < 0 ? rank : 0;
  return axis < 0 ? 0 : axis > rank ? rank : axis;
}

static MlirValue shape_of(onnx_node *n) {
  qopt_shape shape = qopt_shape_of(onnx_input(n, 0));
  MlirValue lengths[QOPT_MAX_RANK];
  int count = 0;
  for (int64_t axis = position(onnx_int(n, "start", 0), shape.rank);
       axis < position(onnx_int(n, "end", shape.rank), shape.rank); axis++)
    lengths[count++] = qopt_splat_dim(n->b, QOPT_I64, (qopt_shape){1, {1}}, shape.dims[axis]);
  return count ? qopt_concat(n->b, lengths, count, 0)
               : qopt_splat(n->b, QOPT_I64, (qopt_shape){1, {0}}, 0);
}

static MlirValue size_of(onnx_node *n) {
  return qopt_splat_dim(n->b, QOPT_I64, scalar, qopt_count_of(onnx_input(n, 0)));
}

qopt_dim onnx_one_integer(onnx_node *n, int input) {
  onnx_list list = onnx_integers(n, NULL, input);
  if (list.count != 1)
    onnx_reject(n, "input %d must be one number", input);
  return list.at[0];
}

/// start, start + step, and so on, for as long as they fall short of `end`.
static qopt_dim count_steps(onnx_node *n, qopt_dim start, qopt_dim end, qopt_dim step) {
  if (step == 0 || !qopt_dim_is_static(step))
    onnx_refuse(n, "its step must be a constant other than 0");
  qopt_dim span = step > 0 ? qopt_dim_sub(end, start) : qopt_dim_sub(start, end);
  return qopt_dim_ceil_div(onnx_positive_part(n, span), step > 0 ? step : -step);
}

static MlirValue steps(onnx_node *n, qopt_dim start, qopt_dim end, qopt_dim step) {
  qopt_shape shape = {0};
  onnx_append_axis(n, &shape, count_steps(n, start, end, step));
  MlirValue offsets = qopt_binary(n->b, QOPT_OP_MULI, qopt_iota(n->b, shape, 0),
                                  qopt_splat_int(n->b, QOPT_I64, shape, step));
  return qopt_binary(n->b, QOPT_OP_ADDI, offsets, qopt_splat_dim(n->b, QOPT_I64, shape, start));
}

/// Constants, or whole numbers of which some are lengths that were cast to floats.
static MlirValue range_of_floats(onnx_node *n) {
  double reals[3];
  qopt_dim whole[3];
  bool are_constants = true, are_whole = true;
  for (int i = 0; i < 3; i++) {
    MlirValue x = onnx_reshape(n, onnx_input(n, i), scalar);
    are_constants &= onnx_known_real(n, x, 0, &reals[i]);
    are_whole &= (whole[i] = onnx_known_whole_number(n, x)) != QOPT_DIM_INVALID;
  }
  if (are_whole)
    return steps(n, whole[0], whole[1], whole[2]);
  if (!are_constants)
    onnx_refuse(n, "its length must follow from constants and shapes");
  qopt_format format = qopt_format_of(onnx_wide_input(n, 0));
  double span = (reals[1] - reals[0]) / reals[2];
  if (format == QOPT_F32)
    span = (float)(reals[1] - reals[0]) / (float)reals[2];
  double count = fmax(ceil(span), 0);
  if (!isfinite(span) || count > QOPT_MAX_ELEMENTS)
    onnx_reject(n, "it does not end");
  MlirValue x = qopt_cast(n->b, qopt_iota(n->b, (qopt_shape){1, {(int64_t)count}}, 0), format);
  return qopt_binary_with(n->b, QOPT_OP_ADDF, qopt_binary_with(n->b, QOPT_OP_MULF, x, reals[2]),
                          reals[0]);
}

static MlirValue range(onnx_node *n) {
  if (qopt_format_is_float(qopt_format_of(onnx_input(n, 0))))
    return onnx_narrow(n, range_of_floats(n));
  qopt_dim numbers[3];
  for (int i = 0; i < 3; i++) {
    numbers[i] = onnx_one_integer(n, i);
    if (numbers[i] == ONNX_HUGE || numbers[i] == -ONNX_HUGE)
      onnx_refuse(n, "its numbers must be below 2^56 in size");
  }
  return onnx_narrow(n, steps(n, numbers[0], numbers[1], numbers[2]));
}

// ---- Reshapes ----

static MlirValue identity(onnx_node *n) {
  return onnx_input(n, 0);
}

static MlirValue dropout(onnx_node *n) {
  if (onnx_has_input(n, 2) && onnx_one_integer(n, 2) != 0)
    onnx_refuse(n, "it draws random numbers");
  return identity(n);
}

static MlirValue reshape(onnx_node *n) {
  MlirValue x = onnx_input(n, 0);
  qopt_shape from = qopt_shape_of(x);
  onnx_list lengths = onnx_integers(n, NULL, 1);
  int inferred = -1;
  for (int axis = 0; axis < lengths.count; axis++) {
    if (lengths.at[axis] == 0 && !onnx_int(n, "allowzero", 0))
      lengths.at[axis] = from.dims[onnx_axis(n, axis, from.rank)];
    if (lengths.at[axis] == -1 && inferred < 0)
      lengths.at[inferred = axis] = 1;
  }
  qopt_shape shape = onnx_shape(n, lengths);
  if (inferred < 0)
    return onnx_reshape(n, x, shape);
  // A dynamic length that turns out to be 0 would copy the input's, and change what is inferred.
  for (int axis = 0; axis < shape.rank && axis < from.rank; axis++) {
    qopt_dim ratio = qopt_dim_exact_div(shape.dims[axis], from.dims[axis]);
    if (!qopt_dim_is_static(shape.dims[axis]) && !onnx_int(n, "allowzero", 0))
      onnx_assume(n, ratio == QOPT_DIM_INVALID ? shape.dims[axis] : ratio, true);
  }
  qopt_dim count = qopt_count_of(x), others = qopt_shape_count(shape);
  if (!qopt_equate_multiple(&n->model->equations, count, others))
    onnx_abandon(n, qopt_dim_is_static(count) ? QOPT_INVALID_ARGUMENT : QOPT_UNSUPPORTED,
                 "cannot show that %s divides %s", qopt_print_dim(others).text,
                 qopt_print_dim(count).text);
  shape.dims[inferred] = qopt_dim_exact_div(count, others);
  return onnx_reshape(n, x, shape);
}

static MlirValue flatten(onnx_node *n) {
  MlirValue x = onnx_input(n, 0);
  qopt_shape from = qopt_shape_of(x);
  int64_t given = onnx_int(n, "axis", 1);
  int axis = given == from.rank ? from.rank : onnx_axis(n, given, from.rank);
  return qopt_reshape(
      n->b, x,
      (qopt_shape){2, {qopt_shape_span(from, 0, axis), qopt_shape_span(from, axis, from.rank)}});
}

static MlirValue squeeze(onnx_node *n) {
  MlirValue x = onnx_input(n, 0);
  qopt_shape from = qopt_shape_of(x), shape = {0};
  unsigned axes = onnx_axis_set(n, onnx_integers(n, "axes", 1), from.rank);
  for (int axis = 0; axis < from.rank; axis++) {
    if (axes >> axis & 1)
      onnx_equate(n, from.dims[axis], 1);
    else if (axes || from.dims[axis] != 1)
      shape.dims[shape.rank++] = from.dims[axis];
    if (!axes && !qopt_dim_is_static(from.dims[axis])) // The rank cannot change with a call.
      onnx_assume(n, qopt_dim_sub(from.dims[axis], 1), true);
  }
  return qopt_reshape(n->b, x, shape);
}

static MlirValue unsqueeze(onnx_node *n) {
  MlirValue x = onnx_input(n, 0);
  qopt_shape from = qopt_shape_of(x), shape = {0};
  onnx_list list = onnx_integers(n, "axes", 1);
  if (from.rank + list.count > QOPT_MAX_RANK)
    onnx_refuse(n, "it needs a tensor of more than %d axes", QOPT_MAX_RANK);
  unsigned axes = onnx_axis_set(n, list, from.rank + list.count);
  for (int next = 0; shape.rank < from.rank + list.count; shape.rank++)
    shape.dims[shape.rank] = axes >> shape.rank & 1 ? 1 : from.dims[next++];
  return qopt_reshape(n->b, x, shape);
}

// ---- Rearranging ----

static MlirValue transpose(onnx_node *n) {
  MlirValue x = onnx_input(n, 0);
  qopt_permutation order = {qopt_shape_of(x).rank};
  onnx_list given = onnx_integers(n, "perm", -1);
  if (given.count && onnx_axis_set(n, given, order.rank) != (1U << order.rank) - 1)
    onnx_reject(n, "'perm' must name each axis");
  for (int axis = 0; axis < order.rank; axis++)
    order.from[axis] = onnx_axis(n, given.count ? given.at[axis] : -1 - axis, order.rank);
  return qopt_transpose(n->b, x, order);
}

static MlirValue expand(onnx_node *n) {
  MlirValue x = onnx_input(n, 0);
  qopt_shape shape = onnx_shape(n, onnx_integers(n, NULL, 1));
  return qopt_broadcast_to(n->b, x, onnx_joint_shape(n, qopt_shape_of(x), shape));
}

MlirValue onnx_concat(onnx_node *n, MlirValue *parts, int num_parts, int64_t signed_axis) {
  MlirValue first = parts[0];
  qopt_shape shape = qopt_shape_of(first);
  int along = onnx_axis(n, signed_axis, shape.rank), count = 0;
  for (int i = 0; i < num_parts; i++) {
    MlirValue part = parts[i];
    if (qopt_shape_of(part).rank != shape.rank || qopt_format_of(part) != qopt_format_of(first))
      onnx_reject(n, "its inputs differ in rank or in type");
    for (int axis = 0; axis < shape.rank; axis++)
      if (axis != along)
        onnx_equate(n, shape.dims[axis], qopt_shape_of(part).dims[axis]);
    if (qopt_shape_of(part).dims[along] != 0)
      parts[count++] = part;
  }
  return count ? qopt_concat(n->b, parts, count, along) : first;
}

static MlirValue concat(onnx_node *n) {
  MlirValue *parts = onnx_scratch(n, n->proto->n_input, sizeof *parts);
  for (int i = 0; i == 0 || (size_t)i < n->proto->n_input; i++)
    parts[i] = onnx_input(n, i);
  return onnx_concat(n, parts, (int)n->proto->n_input, onnx_int(n, "axis", 0));
}

/// A slice's bound, counted from the front, but not yet cut to the axis.
static qopt_dim bound_from_front(onnx_node *n, qopt_dim index, qopt_dim length) {
  if (qopt_dim_is_static(index) && !qopt_dim_is_static(length) && llabs(index) >= INT32_MAX) {
    if (llabs(index) < QOPT_MAX_ELEMENTS) // Exporters write INT32_MAX to mean "to the end".
      onnx_assume(n, qopt_dim_sub(llabs(index), length), false);
    return index < 0 ? -1 : length;
  }
  bool is_from_end = index != 0 && qopt_dim_at_most(index, 0);
  onnx_assume(n, is_from_end ? qopt_dim_sub(-1, index) : index, false); // -0 is the front.
  return is_from_end ? qopt_dim_add(index, length) : index;
}

static qopt_dim at_most(onnx_node *n, qopt_dim index, qopt_dim limit) {
  return qopt_dim_sub(limit, onnx_positive_part(n, qopt_dim_sub(limit, index)));
}

/// A slice of no elements may start past the end, which spares a case.
static MlirValue slice_forwards(onnx_node *n, MlirValue x, int axis, qopt_dim start, qopt_dim end,
                                qopt_dim step) {
  qopt_dim length = qopt_shape_of(x).dims[axis], span;
  start = onnx_positive_part(n, start);
  if (qopt_dim_at_most(start, end)) {
    span = onnx_positive_part(n, qopt_dim_sub(length, start));
    span = qopt_dim_sub(span, onnx_positive_part(n, qopt_dim_sub(length, end)));
  } else {
    span = onnx_positive_part(n, qopt_dim_sub(at_most(n, end, length), start));
  }
  qopt_shape shape = qopt_shape_of(x);
  shape.dims[axis] = qopt_dim_ceil_div(span, step);
  onnx_shape(n, (onnx_list){shape.rank, shape.dims});
  onnx_keep_simple(n, qopt_dim_mul(start, qopt_shape_span(shape, axis + 1, shape.rank)));
  qopt_dim reach = qopt_dim_add(start, qopt_dim_mul(shape.dims[axis], step));
  if (qopt_dim_sub(length, reach) == QOPT_DIM_INVALID) // The verifier needs that.
    onnx_give_up_cases(n->model, QOPT_DIM_INVALID);
  return qopt_slice(n->b, x, axis, span == 0 ? 0 : start, shape.dims[axis], step);
}

/// It starts at the last element at most, and may end before the first.
static MlirValue slice_backwards(onnx_node *n, MlirValue x, int axis, qopt_dim start, qopt_dim end,
                                 qopt_dim step) {
  qopt_dim last = qopt_dim_sub(qopt_shape_of(x).dims[axis], 1);
  start = start == last ? last : at_most(n, onnx_positive_part(n, start), last);
  end = qopt_dim_sub(onnx_positive_part(n, qopt_dim_add(end, 1)), 1);
  return qopt_take(n->b, x, axis, steps(n, start, end, step));
}

static MlirValue slice(onnx_node *n) {
  MlirValue x = onnx_input(n, 0);
  qopt_shape shape = qopt_shape_of(x);
  onnx_list starts = onnx_integers(n, "starts", 1), ends = onnx_integers(n, "ends", 2);
  onnx_list axes = onnx_integers(n, "axes", 3), strides = onnx_integers(n, NULL, 4);
  if (ends.count != starts.count || (axes.count && axes.count != starts.count) ||
      (strides.count && strides.count != starts.count))
    onnx_reject(n, "its lists differ in length");
  onnx_axis_set(n, axes, shape.rank);
  for (int i = 0; i < starts.count; i++) {
    int axis = onnx_axis(n, axes.count ? axes.at[i] : i, shape.rank);
    qopt_dim length = shape.dims[axis], step = strides.count ? strides.at[i] : 1;
    if (step == 0 || !qopt_dim_is_static(step))
      onnx_refuse(n, "its step must be a constant other than 0");
    qopt_dim start = bound_from_front(n, starts.at[i], length);
    qopt_dim end = bound_from_front(n, ends.at[i], length);
    x = (step > 0 ? slice_forwards : slice_backwards)(n, x, axis, start, end, step);
  }
  return x;
}

static MlirValue split(onnx_node *n) {
  MlirValue x = onnx_input(n, 0);
  int axis = onnx_axis(n, onnx_int(n, "axis", 0), qopt_shape_of(x).rank);
  int count = (int)n->proto->n_output;
  onnx_list lengths = onnx_integers(n, "split", 1);
  if (count == 0 || (lengths.count && lengths.count != count))
    onnx_reject(n, "it needs one length for each output");
  qopt_dim total = qopt_shape_of(x).dims[axis], start = 0;
  for (int i = 0; i < count; i++) {
    qopt_dim length = lengths.count    ? lengths.at[i]
                      : i == count - 1 ? qopt_dim_sub(total, start)
                                       : qopt_dim_ceil_div(total, count);
    if (length < 0)
      onnx_reject(n, "a part cannot have a negative length");
    onnx_set_output(n, i, qopt_slice(n->b, x, axis, start, length, 1), false);
    start = qopt_dim_add(start, length);
  }
  onnx_equate(n, start, total);
  return QOPT_NO_VALUE;
}

const onnx_operator onnx_views[] = {
    {"Concat", concat},
    {"Constant", constant},
    {"ConstantOfShape", constant_of_shape},
    {"Dropout", dropout},
    {"Expand", expand},
    {"Flatten", flatten},
    {"Identity", identity},
    {"Range", range},
    {"Reshape", reshape},
    {"Shape", shape_of},
    {"Size", size_of},
    {"Slice", slice},
    {"Split", split},
    {"Squeeze", squeeze},
    {"Transpose", transpose},
    {"Unsqueeze", unsqueeze},
    {NULL},
};
