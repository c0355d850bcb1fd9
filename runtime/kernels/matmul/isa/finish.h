// Turns a tile's totals into results.
#pragma once

#include "runtime/kernels/matmul/isa/decode.h"

static void add_section(const qopt_plan *plan, const void *section, int64_t rows, void *totals) {
  const bool is_integer = IS_INTEGER_DOT && plan->has_integer_totals;
  for (int64_t at = 0; at < rows * QOPT_STRIP; at += LANES) {
    u32v before = load((float *)totals + at), added = load((const float *)section + at);
    store((float *)totals + at, is_integer ? before + added : (u32v)((f32v)before + (f32v)added));
  }
}

static void finish(const qopt_plan *plan, const qopt_strip *strip, const float *row_scales,
                   int64_t rows, void *totals) {
  const bool converts = plan->has_integer_totals && !plan->has_integer_result;
  if (!converts && plan->w_scaling != QOPT_SCALE_TOTALS && plan->a_scaling != QOPT_SCALE_TOTALS)
    return;
  qopt_format format =
      plan->w_scaling == QOPT_SCALE_TOTALS ? strip->scale_codec->format : QOPT_FORMAT_NONE;
  f32v scales[QOPT_STRIP / LANES];
  for (int v = 0; v < QOPT_STRIP / LANES; v++)
    scales[v] = load_scales(format, strip->scales, v * LANES);
  float *total = totals;
  for (int64_t row = 0; row < rows; row++) {
    const float row_scale = row_scales[row];
    UNROLL
    for (int v = 0; v < QOPT_STRIP / LANES; v++, total += LANES) {
      f32v value = IS_INTEGER_DOT && converts ? to_float(load(total)) : (f32v)load(total);
      store(total, (u32v)(value * scales[v] * row_scale));
    }
  }
}
