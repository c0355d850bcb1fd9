// Convolution and pooling.
#include "dialect/window.h"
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

/// `weights` gives the size if the node does not. It has no axes for a pool.
static qopt_window read_window(onnx_node *n, qopt_shape x, qopt_shape weights) {
  qopt_window window = {x.rank - 2};
  if (window.rank < 1 || window.rank > QOPT_MAX_WINDOW_RANK)
    onnx_refuse(n, "its window must slide over one axis or two");
  qopt_label padding = onnx_string(n, "auto_pad", "NOTSET");
  for (int i = 0; i < window.rank; i++) {
    window.axes[i] = (struct qopt_window_axis){
        .size = entry(n, "kernel_shape", i, window.rank, weights.dims[i + 2]),
        .stride = entry(n, "strides", i, window.rank, 1),
        .dilation = entry(n, "dilations", i, window.rank, 1),
        .before = entry(n, "pads", i, 2 * window.rank, 0),
        .after = entry(n, "pads", window.rank + i, 2 * window.rank, 0)};
    if (strncmp(padding.text, "SAME", strlen("SAME")) == 0)
      pad_to_same(n, &window.axes[i], x.dims[i + 2], strcmp(padding.text, "SAME_UPPER") == 0);
  }
  return window;
}

static MlirValue convolve(onnx_node *n, MlirValue x, MlirValue weights, MlirValue bias) {
  qopt_shape shape = qopt_shape_of(x), filters = qopt_shape_of(weights);
  qopt_window window = read_window(n, shape, filters);
  int64_t groups = onnx_int(n, "group", 1);
  const char *problem = qopt_convolve_problem(shape, filters, window, groups);
  if (problem)
    onnx_refuse(n, "%s", problem);
  if (qopt_present(bias))
    bias = onnx_reshape(n, bias, (qopt_shape){1, {filters.dims[0]}});
  return qopt_convolve(n->b, x, weights, bias, window, groups);
}

static MlirValue conv(onnx_node *n) {
  if (qopt_format_of(onnx_wide_input(n, 0)) != QOPT_F32)
    onnx_refuse(n, "qopt does not convolve in f64");
  MlirValue x = onnx_input(n, 0), weights = onnx_narrow(n, onnx_input(n, 1));
  return onnx_narrow(n, convolve(n, x, weights, onnx_optional(n, 2)));
}

/// The bias is in units of the two scales' product.
static MlirValue qlinear_conv(onnx_node *n) {
  MlirValue x = onnx_dequantized_input(n, 0, 1), weights = onnx_dequantized_input(n, 3, 0);
  MlirValue bias = onnx_optional(n, 8);
  if (qopt_present(bias)) {
    MlirValue unit = qopt_cast(n->b, onnx_input(n, 1), QOPT_F32);
    unit = onnx_binary(n, QOPT_OP_MULF, unit, qopt_cast(n->b, onnx_input(n, 4), QOPT_F32));
    bias = onnx_binary(n, QOPT_OP_MULF, qopt_cast(n->b, bias, QOPT_F32), unit);
  }
  return onnx_quantized_output(n, convolve(n, x, weights, bias), 6);
}

/// The variant says whether it averages.
static MlirValue pool(onnx_node *n) {
  MlirValue x = n->variant ? onnx_wide_input(n, 0) : onnx_input(n, 0);
  qopt_pooling pooling = {read_window(n, qopt_shape_of(x), (qopt_shape){0}),
                          .rounds_up = onnx_int(n, "ceil_mode", 0),
                          .counts_padding = onnx_int(n, "count_include_pad", 0)};
  const char *problem = qopt_pooling_problem(pooling, qopt_shape_of(x));
  if (problem)
    onnx_refuse(n, "%s", problem);
  return onnx_narrow(n, (n->variant ? qopt_average_pool : qopt_max_pool)(n->b, x, pooling));
}

const onnx_operator onnx_windows[] = {
    {"AveragePool", pool, true},   {"Conv", conv}, {"MaxPool", pool},
    {"QLinearConv", qlinear_conv}, {NULL},
};
