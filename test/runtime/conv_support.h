// Random convolutions of bytes, and plain sums to check them against.
#pragma once

#include "runtime/kernels/conv/conv.h"
#include "test/runtime/matmul_support.h"

static inline qopt_isa current_isa(void) {
  qopt_isa isa;
  assert_int_equal(qopt_isa_current(&isa), QOPT_OK);
  return isa;
}

static inline int lowest_code(int64_t format) {
  return format == QOPT_I8 ? -128 : 0;
}

typedef struct geometry {
  int64_t images, height, width, channels, filters;
  struct qopt_conv_axis axis;
  bool is_channels_first;
} geometry;

typedef struct convolution {
  problem image;   ///< `image.a` has as many codes as the images, in rows of `channels`.
  problem filters; ///< `filters.w` is [filter][tap][channel].
  qopt_conv_call call;
} convolution;

convolution convolution_create(geometry of, qopt_format format, const int32_t *zero_point);
void convolution_destroy(convolution *c);

void check_convolution(qopt_conv_call *call);
