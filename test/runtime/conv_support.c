#include "test/runtime/conv_support.h"

#include "runtime/kernels/conv/image.h"

#include <stdlib.h>

convolution convolution_create(geometry of, qopt_format format, const int32_t *zero_point) {
  const struct qopt_conv_axis axis = of.axis;
  const qopt_matmul_operand a = {format, .zero_point_format = QOPT_I32}, w = {QOPT_I8};
  const int64_t pixels = of.height * of.width, taps = axis.size * axis.size;
  const int64_t lost = (axis.size - 1) * axis.dilation + 1 - 2 * axis.padding_before;
  const int64_t pixel_stride = of.is_channels_first ? 1 : of.channels;
  convolution c = {problem_create(a, w, of.images * pixels, 0, of.channels, 0),
                   problem_create(a, w, 0, of.filters, taps * of.channels, 0)};
  c.call = (qopt_conv_call){
      {{of.filters, taps * qopt_padded_channels(of.channels), a, w, QOPT_I32},
       of.channels,
       {axis, axis}},
      of.images,
      {of.height, of.width},
      {(of.height - lost) / axis.stride + 1, (of.width - lost) / axis.stride + 1},
      {c.image.a.codes,
       {pixels * of.channels, of.width * pixel_stride, pixel_stride,
        of.is_channels_first ? pixels : 1},
       .zero_points = zero_point},
      {c.filters.w.codes, {taps * of.channels, axis.size * of.channels, of.channels, 1}}};
  return c;
}

void convolution_destroy(convolution *c) {
  problem_destroy(&c->image);
  problem_destroy(&c->filters);
}

static int32_t sum_of_window(const qopt_conv_call *call, int64_t row, int64_t filter) {
  const struct qopt_conv_axis axis = call->conv.axes[0];
  const int64_t *strides = call->a.strides, channels = call->conv.channels;
  const int64_t line = row / call->places[1], image = line / call->places[0];
  const int8_t *w = (const int8_t *)call->w.codes + filter * call->w.strides[0];
  int32_t sum = 0;
  for (int64_t tap = 0; tap < axis.size * axis.size; tap++) {
    int64_t y = line % call->places[0] * axis.stride + tap / axis.size * axis.dilation -
                axis.padding_before;
    int64_t x =
        row % call->places[1] * axis.stride + tap % axis.size * axis.dilation - axis.padding_before;
    if (y < 0 || y >= call->lengths[0] || x < 0 || x >= call->lengths[1])
      continue;
    for (int64_t c = 0; c < channels; c++) {
      int64_t at = image * strides[0] + y * strides[1] + x * strides[2] + c * strides[3];
      int32_t code = (int32_t)qopt_format_load(call->conv.matmul.a.format, call->a.codes, at);
      sum += (code - *(const int32_t *)call->a.zero_points) * w[tap * channels + c];
    }
  }
  return sum;
}

void check_convolution(qopt_conv_call *call) {
  const int64_t rows = call->images * call->places[0] * call->places[1], n = call->conv.matmul.n;
  int32_t *results = calloc(rows * n, sizeof *results);
  call->result = (qopt_segment){0, n, NULL, results};
  assert_int_equal(qopt_conv_run(call), QOPT_OK);
  for (int64_t i = 0; i < rows * n; i++)
    assert_int_equal(results[i], sum_of_window(call, i / n, i % n));
  free(results);
}
