#include "runtime/quantizer.h"

#include "runtime/format.h"

#include <math.h>
#include <string.h>

static const char *const rules[] = {"given",     "amax",    "range",     "floor_log2",
                                    "mx_floor",  "mx_ceil", "mx_even",   "mx_rceil",
                                    "ceil_log2", "encode",  "two_level", NULL};
static const char *const scale_uses[] = {"divide", "reciprocal", "multiply", NULL};
static const char *const zero_point_uses[] = {"none", "after_rounding", "before_rounding", NULL};
static const char *const source_steps[] = {"none", "scale", "all", NULL};
static const char *const tensor_scale_uses[] = {"none", "multiplies", "divides", NULL};

#define FIELD(name, kind, choices)                                                                 \
  {#name, QOPT_FIELD_##kind, offsetof(qopt_quantizer, name), choices}

static const qopt_quantizer_field fields[] = {
    FIELD(format, FORMAT, NULL),
    FIELD(block, BLOCK, NULL),
    FIELD(scale_format, FORMAT, NULL),
    FIELD(rule, CHOICE, rules),
    FIELD(divisor, REAL, NULL),
    FIELD(amax_min, REAL, NULL),
    FIELD(scale_min, REAL, NULL),
    FIELD(scale_max, REAL, NULL),
    FIELD(apply, CHOICE, scale_uses),
    FIELD(zero_point, CHOICE, zero_point_uses),
    FIELD(code_min, REAL, NULL),
    FIELD(code_max, REAL, NULL),
    FIELD(saturate, BOOL, NULL),
    FIELD(wrap_nan, BOOL, NULL),
    FIELD(skip_nan, BOOL, NULL),
    FIELD(power_of_two, BOOL, NULL),
    FIELD(overflow_to_source, BOOL, NULL),
    FIELD(rowwise, BOOL, NULL),
    FIELD(columnwise, BOOL, NULL),
    FIELD(reduce_amax, BOOL, NULL),
    FIELD(hadamard, BOOL, NULL),
    FIELD(hadamard_signs, INTEGER, NULL),
    FIELD(amax_before_hadamard, BOOL, NULL),
    FIELD(stochastic, BOOL, NULL),
    FIELD(seed, INTEGER, NULL),
    FIELD(in_source, CHOICE, source_steps),
    FIELD(tensor_scale, CHOICE, tensor_scale_uses),
    FIELD(even_format, FORMAT, NULL),
    FIELD(zero_scale, REAL, NULL),
    {NULL},
};

const qopt_quantizer_field *qopt_quantizer_fields(void) {
  return fields;
}

qopt_quantizer qopt_quantizer_defaults(void) {
  return (qopt_quantizer){.scale_format = QOPT_F32,
                          .divisor = 1,
                          .scale_max = INFINITY,
                          .code_min = -INFINITY,
                          .code_max = INFINITY,
                          .saturate = true,
                          .rowwise = true,
                          .columnwise = true};
}

qopt_quantizer qopt_quantizer_of_one_copy(qopt_quantizer quantizer) {
  qopt_quantizer plain = qopt_quantizer_defaults();
  memcpy(&plain, &quantizer, offsetof(qopt_quantizer, rowwise));
  return plain;
}

bool qopt_block_equal(qopt_block a, qopt_block b) {
  return a.rank == b.rank && memcmp(a.size, b.size, a.rank * sizeof a.size[0]) == 0;
}

bool qopt_quantizer_field_equal(const qopt_quantizer_field *field, const qopt_quantizer *a,
                                const qopt_quantizer *b) {
  const void *left = (const char *)a + field->offset, *right = (const char *)b + field->offset;
  switch (field->kind) {
  case QOPT_FIELD_BLOCK:
    return qopt_block_equal(*(const qopt_block *)left, *(const qopt_block *)right);
  case QOPT_FIELD_BOOL:
    return *(const bool *)left == *(const bool *)right;
  case QOPT_FIELD_INTEGER:
    return *(const int64_t *)left == *(const int64_t *)right;
  case QOPT_FIELD_REAL:
    return memcmp(left, right, sizeof(double)) == 0;
  default:
    return memcmp(left, right, sizeof(int)) == 0;
  }
}

void qopt_quantizer_code_range(const qopt_quantizer *quantizer, double *min, double *max) {
  const qopt_format_info *info = qopt_format_describe(quantizer->format);
  *min = fmax(quantizer->code_min, info->min);
  *max = fmin(quantizer->code_max, info->max);
}
