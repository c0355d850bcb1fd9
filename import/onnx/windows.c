// Convolution and pooling.
#include "dialect/convolution.h"
#include "import/onnx/operators.h"

#include <string.h>

/// One number of a list attribute that has `count` of them.
static int64_t entry(onnx_node *n, const char *name, int index, int count, int64_t fallback) {
  onnx_list list = onnx_integers(n, name, -1);
  if (list.count != 0 && list.count != count)
    onnx_reject(n, "'%s' must have %d entries", name, count);
  int64_t number = list.count ? list.at[index] : fallback;
  if (number < 0 || number > INT32_MAX)
    onnx_reject(n, "'%s' is out of range", name);
  return number;
}

/// Pads so that the window takes one place for each stride of the input.
static void pad_to_same(onnx_node *n, struct qopt_window_axis *axis, qopt_dim length,
                        bool is_upper) {
  if (axis->stride < 1 || (axis->stride > 1 && !qopt_dim_is_static(length)))
    onnx_refuse(n, "auto_pad needs a stride of 1, or static lengths");
  int64_t last = axis->stride == 1 ? 1 : (length - 1) % axis->stride + 1;
  int64_t total = (axis->size - 1) * axis->dilation + 1 - last;
  total = total > 0 ? total : 0;
  axis->before = (total + !is_upper) / 2;
  axis->after = total - axis->before;
}

/// A transposed convolution may give the length of its result in place of its padding.
static void cut_to_size(onnx_node *n, qopt_window *window, int i, qopt_dim length,
                        const char *padding) {
  struct qopt_window_axis *axis = &window->axes[i];
  int64_t extra = entry(n, "output_padding", i, window->rank, 0);
  onnx_list sizes = onnx_integers(n, "output_shape", -1);
  if (sizes.count != 0 && sizes.count != window->rank && sizes.count != window->rank + 2)
    onnx_reject(n, "'output_shape' must have one entry for each axis of the image");
  if (sizes.count || strncmp(padding, "SAME", strlen("SAME")) == 0) {
    qopt_dim whole = qopt_dim_mul(length, axis->stride);
    qopt_dim wanted = sizes.count ? sizes.at[sizes.count - window->rank + i] : whole;
    qopt_dim total = qopt_dim_sub(whole, wanted);
    total = qopt_dim_add(total, qopt_dim_add(qopt_dim_mul(axis->size - 1, axis->dilation),
                                             1 - axis->stride + extra));
    if (total >= QOPT_DIM_INVALID || total < -INT32_MAX)
      onnx_refuse(n, "its output_shape needs static lengths that are near it");
    axis->before = total < 0 ? 0 : (total + (strcmp(padding, "SAME_UPPER") != 0)) / 2;
    axis->after = total - axis->before;
  }
  axis->after -= extra;
}

/// `weights` gives the size if the node does not. It has no axes for a pool.
static qopt_window read_window(onnx_node *n, qopt_shape x, qopt_shape weights, bool is_transposed) {
  qopt_window window = {x.rank - 2, .is_transposed = is_transposed};
  if (window.rank < 1 || window.rank > QOPT_MAX_GENERAL_WINDOW_RANK)
    onnx_refuse(n, "its window must slide over one to three axes");
  qopt_label padding = onnx_string(n, "auto_pad", "NOTSET");
  for (int i = 0; i < window.rank; i++) {
    window.axes[i] = (struct qopt_window_axis){
        .size = entry(n, "kernel_shape", i, window.rank, weights.dims[i + 2]),
        .stride = entry(n, "strides", i, window.rank, 1),
        .dilation = entry(n, "dilations", i, window.rank, 1),
        .before = entry(n, "pads", i, 2 * window.rank, 0),
        .after = entry(n, "pads", window.rank + i, 2 * window.rank, 0)};
    if (is_transposed)
      cut_to_size(n, &window, i, x.dims[i + 2], padding.text);
    else if (strncmp(padding.text, "SAME", strlen("SAME")) == 0)
      pad_to_same(n, &window.axes[i], x.dims[i + 2], strcmp(padding.text, "SAME_UPPER") == 0);
  }
  return window;
}

/// The variant says whether the convolution is transposed.
static qopt_window read_convolution(onnx_node *n, MlirValue x, MlirValue weights) {
  qopt_shape shape = qopt_shape_of(x), filters = qopt_shape_of(weights);
  qopt_window window = read_window(n, shape, filters, n->variant);
  int64_t groups = onnx_int(n, "group", 1);
  if (filters.rank == shape.rank && groups > 0)
    onnx_equate(n, shape.dims[1],
                n->variant ? filters.dims[0] : qopt_dim_mul(filters.dims[1], groups));
  const char *problem = qopt_convolve_problem(shape, filters, window, groups);
  if (problem)
    onnx_refuse(n, "%s", problem);
  return window;
}

static MlirValue convolve(onnx_node *n, MlirValue x, MlirValue weights, MlirValue bias) {
  qopt_window window = read_convolution(n, x, weights);
  qopt_shape filters = qopt_shape_of(weights);
  int64_t groups = onnx_int(n, "group", 1);
  if (qopt_present(bias))
    bias = onnx_reshape(n, bias,
                        (qopt_shape){1, {n->variant ? filters.dims[1] * groups : filters.dims[0]}});
  return qopt_convolve(n->b, x, weights, bias, window, groups);
}

static MlirValue conv_integer(onnx_node *n) {
  qopt_offset_codes both[2];
  for (int i = 0; i < 2; i++) {
    both[i] = (qopt_offset_codes){onnx_input(n, i), onnx_optional(n, i + 2)};
    qopt_format format = qopt_format_of(both[i].codes);
    MlirValue zero = both[i].zero_point;
    if ((format != QOPT_I8 && format != QOPT_U8) ||
        (qopt_present(zero) && qopt_format_of(zero) != format))
      onnx_reject(n, "its operands must be 8-bit integers, with zero points of their types");
    if (qopt_present(zero) && qopt_count_of(zero) != 1)
      onnx_equate(n, qopt_count_of(zero), i ? qopt_shape_of(both[i].codes).dims[0] : 1);
  }
  qopt_window window = read_convolution(n, both[0].codes, both[1].codes);
  qopt_shape filters = qopt_shape_of(both[1].codes);
  if (qopt_shape_span(filters, 2, filters.rank) > QOPT_MAX_INTEGER_TAPS)
    onnx_refuse(n, "its window has more than %d taps", QOPT_MAX_INTEGER_TAPS);
  return qopt_convolve_integers(n->b, both[0], both[1], window, onnx_int(n, "group", 1));
}

static MlirValue conv(onnx_node *n) {
  if (qopt_format_of(onnx_wide_input(n, 0)) != QOPT_F32)
    onnx_refuse(n, "qopt does not convolve in f64");
  MlirValue x = onnx_input(n, 0), weights = onnx_narrow(n, onnx_input(n, 1));
  MlirValue sum = convolve(n, x, weights, onnx_optional(n, 2));
  return onnx_narrow(n, onnx_fused_activation(n, onnx_plus_input(n, sum, 3, 1)));
}

/// ONNX Runtime's operators may have their channels last.
static MlirValue channels_first(onnx_node *n, MlirValue x) {
  qopt_permutation order = qopt_invert_permutation(qopt_channels_last(qopt_shape_of(x).rank));
  return onnx_int(n, "channels_last", 0) ? qopt_transpose(n->b, x, order) : x;
}

static MlirValue channels_as_given(onnx_node *n, MlirValue x) {
  qopt_permutation order = qopt_channels_last(qopt_shape_of(x).rank);
  return onnx_int(n, "channels_last", 0) ? qopt_transpose(n->b, x, order) : x;
}

/// The bias is in units of the two scales' product.
static MlirValue qlinear_conv(onnx_node *n) {
  MlirValue x = channels_first(n, onnx_dequantized_input(n, 0, 1));
  MlirValue weights = onnx_dequantized_input(n, 3, 0), bias = onnx_optional(n, 8);
  if (qopt_present(bias)) {
    MlirValue unit = qopt_cast(n->b, onnx_input(n, 1), QOPT_F32);
    unit = onnx_binary(n, QOPT_OP_MULF, unit, qopt_cast(n->b, onnx_input(n, 4), QOPT_F32));
    bias = onnx_binary(n, QOPT_OP_MULF, qopt_cast(n->b, bias, QOPT_F32), unit);
  }
  return onnx_quantized_output(n, channels_as_given(n, convolve(n, x, weights, bias)), 6);
}

static qopt_pooling read_pooling(onnx_node *n, MlirValue x) {
  qopt_pooling pooling = {read_window(n, qopt_shape_of(x), (qopt_shape){0}, false),
                          .rounds_up = onnx_int(n, "ceil_mode", 0),
                          .counts_padding = onnx_int(n, "count_include_pad", 0)};
  const char *problem = qopt_pooling_problem(pooling, qopt_shape_of(x));
  if (problem)
    onnx_refuse(n, "%s", problem);
  return pooling;
}

static MlirValue max_pool(onnx_node *n) {
  MlirValue x = onnx_input(n, 0);
  return qopt_max_pool(n->b, x, read_pooling(n, x));
}

static MlirValue average_pool(onnx_node *n) {
  MlirValue x = onnx_wide_input(n, 0);
  return onnx_narrow(n, qopt_average_pool(n->b, x, read_pooling(n, x)));
}

static MlirValue qlinear_average_pool(onnx_node *n) {
  MlirValue x = channels_first(n, onnx_dequantized_input(n, 0, 1));
  x = channels_as_given(n, qopt_average_pool(n->b, x, read_pooling(n, x)));
  return onnx_quantized_output(n, x, 3);
}

const onnx_operator onnx_windows[] = {
    {"AveragePool", average_pool},
    {"Conv", conv},
    {"ConvInteger", conv_integer},
    {"ConvTranspose", conv, true},
    {"MaxPool", max_pool},
    {"QLinearConv", qlinear_conv},
    {"com.microsoft.FusedConv", conv},
    {"com.microsoft.QLinearAveragePool", qlinear_average_pool},
    {"com.microsoft.QLinearConv", qlinear_conv},
    {NULL},
};
