#include "dialect/operand.h"

#include "dialect/division.h"
#include "dialect/quantized.h"

#include <float.h>
#include <math.h>
#include <string.h>

static const qopt_shape scalar = {0};

static bool is_rotated(const qopt_copy *copy) {
  return copy->is_columnwise && copy->quantizer.hadamard;
}

static MlirValue reciprocal(qopt_builder *b, MlirValue x) {
  return qopt_binary(b, QOPT_OP_DIVF, qopt_splat_like(b, x, 1), x);
}

static MlirValue times(qopt_builder *b, MlirValue x, MlirValue factor) {
  return qopt_binary(b, QOPT_OP_MULF, x, qopt_broadcast_to(b, factor, qopt_shape_of(x)));
}

// ---- The random Hadamard transform ----

static qopt_dim padded_rows(qopt_dim rows) {
  return qopt_dim_mul(qopt_dim_ceil_div(rows, QOPT_HADAMARD_SIZE), QOPT_HADAMARD_SIZE);
}

/// Entry [j, i] is what row i of a run adds to row j. The inverse is the transpose.
static MlirValue hadamard_matrix(qopt_builder *b, int64_t signs, bool is_inverse) {
  enum { SIZE = QOPT_HADAMARD_SIZE };
  float entries[SIZE][SIZE];
  for (int j = 0; j < SIZE; j++)
    for (int i = 0; i < SIZE; i++)
      entries[j][i] =
          (__builtin_popcount(i & j) + (signs >> (is_inverse ? j : i))) & 1 ? -0.25F : 0.25F;
  MlirType type = qopt_tensor_type(b->mlir, QOPT_F32, (qopt_shape){2, {SIZE, SIZE}});
  MlirAttribute value = mlirDenseElementsAttrRawBufferGet(type, sizeof entries, entries);
  return qopt_build(b, "arith.constant", QOPT_RESULT(type), .attrs = {{"value", value}});
}

/// Multiplies each run of 16 rows of an f32 matrix by the Hadamard matrix.
static MlirValue rotate(qopt_builder *b, MlirValue x, int64_t signs, bool is_inverse) {
  enum { SIZE = QOPT_HADAMARD_SIZE };
  qopt_shape shape = qopt_shape_of(x);
  qopt_shape terms = {4, {qopt_dim_exact_div(shape.dims[0], SIZE), SIZE, SIZE, shape.dims[1]}};
  MlirValue products = qopt_binary(
      b, QOPT_OP_MULF, qopt_broadcast_blocks(b, x, terms, (qopt_block){4, {1, 0, 1, 1}}),
      qopt_broadcast_blocks(b, hadamard_matrix(b, signs, is_inverse), terms,
                            (qopt_block){4, {0, 1, 1, 0}}));
  return qopt_reshape(b, qopt_reduce(b, QOPT_SUM, products, (qopt_block){4, {1, 1, 0, 1}}), shape);
}

static MlirValue pad_rows(qopt_builder *b, MlirValue x) {
  qopt_shape shape = qopt_shape_of(x), padded = shape;
  padded.dims[0] = padded_rows(shape.dims[0]);
  if (padded.dims[0] == shape.dims[0])
    return x;
  // A gather, since a concat would need a length that is dynamic and might be zero.
  MlirValue row = qopt_iota(b, padded, 0);
  MlirValue is_real =
      qopt_compare(b, QOPT_CMPI_LT, row, qopt_splat_dim(b, QOPT_I64, padded, shape.dims[0]));
  x = qopt_gather(b, x, qopt_select(b, is_real, row, qopt_splat_like(b, row, 0)), 0);
  return qopt_select(b, is_real, x, qopt_splat_like(b, x, 0));
}

/// What the copy's codes stand for: `x`, or its transform, which takes and gives bf16.
static MlirValue source_of(qopt_builder *b, const qopt_copy *copy, MlirValue x) {
  if (!is_rotated(copy))
    return x;
  x = qopt_cast(b, pad_rows(b, qopt_cast(b, x, QOPT_BF16)), QOPT_F32);
  return qopt_cast(b, rotate(b, x, copy->quantizer.hadamard_signs, false), QOPT_BF16);
}

// ---- Stochastic rounding ----

static MlirValue with_bits(qopt_builder *b, qopt_op_kind kind, MlirValue x, uint32_t bits) {
  return qopt_binary(b, kind, x, qopt_splat_int(b, QOPT_I32, qopt_shape_of(x), bits));
}

static MlirValue shift_down(qopt_builder *b, MlirValue x, int count) {
  return with_bits(b, QOPT_OP_ANDI, with_bits(b, QOPT_OP_SHRSI, x, count), UINT32_MAX >> count);
}

/// MurmurHash3's finalizer without its last step, which leaves the high bits as they are.
static MlirValue mix(qopt_builder *b, MlirValue x) {
  x = with_bits(b, QOPT_OP_MULI, qopt_binary(b, QOPT_OP_XORI, x, shift_down(b, x, 16)), 0x85EBCA6B);
  return with_bits(b, QOPT_OP_MULI, qopt_binary(b, QOPT_OP_XORI, x, shift_down(b, x, 13)),
                   0xC2B2AE35);
}

/// Eight random bits for each element, over 256. They depend on the seed, the direction, the step
/// and the element's index, and so not on how the work is shared among threads.
static MlirValue uniform(qopt_builder *b, const qopt_copy *copy, qopt_shape shape, MlirValue step) {
  const uint32_t golden = 0x9E3779B1;
  uint64_t seed = copy->quantizer.seed;
  uint32_t stream = ((uint32_t)seed + (uint32_t)(seed >> 32) * golden) * 2 + copy->is_columnwise;
  MlirValue key = mix(b, qopt_splat_int(b, QOPT_I32, scalar, stream));
  if (qopt_present(step))
    key = qopt_binary(b, QOPT_OP_ADDI, key, qopt_cast(b, qopt_reshape(b, step, scalar), QOPT_I32));
  MlirValue index =
      qopt_reshape(b, qopt_iota(b, (qopt_shape){1, {qopt_shape_count(shape)}}, 0), shape);
  MlirValue counter = qopt_binary(b, QOPT_OP_ADDI,
                                  with_bits(b, QOPT_OP_MULI, qopt_cast(b, index, QOPT_I32), golden),
                                  qopt_broadcast_to(b, mix(b, key), shape));
  return qopt_binary_with(b, QOPT_OP_MULF,
                          qopt_cast(b, shift_down(b, mix(b, counter), 24), QOPT_F32), 1.0 / 256);
}

/// `near` below 2, `middle` below 4 and `far` from there: the three spacings of E2M1.
static MlirValue by_range(qopt_builder *b, MlirValue magnitude, double near, double middle,
                          double far) {
  MlirValue chosen = qopt_splat_like(b, magnitude, far);
  for (int limit = 4; limit >= 2; limit -= 2)
    chosen = qopt_select(
        b, qopt_compare(b, QOPT_CMPF_LT, magnitude, qopt_splat_like(b, magnitude, limit)),
        qopt_splat_like(b, magnitude, limit == 2 ? near : middle), chosen);
  return chosen;
}

/// Adds `noise` steps of E2M1 to each magnitude, then rounds it down to a whole step.
static MlirValue round_stochastically(qopt_builder *b, MlirValue y, MlirValue noise) {
  MlirValue w = qopt_unary(b, QOPT_OP_ABSF, y);
  w = qopt_binary(b, QOPT_OP_ADDF, w,
                  qopt_binary(b, QOPT_OP_MULF, noise, by_range(b, w, 0.5, 1, 2)));
  MlirValue steps =
      qopt_unary(b, QOPT_OP_FLOOR, qopt_binary(b, QOPT_OP_MULF, w, by_range(b, w, 2, 1, 0.5)));
  return qopt_binary(b, QOPT_OP_COPYSIGN,
                     qopt_binary(b, QOPT_OP_MULF, steps, by_range(b, w, 0.5, 1, 2)), y);
}

// ---- Quantizing ----

static MlirValue tensor_amax(qopt_builder *b, const qopt_copy *copy, MlirValue x,
                             MlirValue source) {
  qopt_quantizer rule = qopt_quantizer_for(copy->quantizer.format, qopt_whole_tensor(2));
  rule.rule = QOPT_RULE_AMAX;
  rule.skip_nan = copy->quantizer.skip_nan;
  x = qopt_cast(b, copy->quantizer.amax_before_hadamard ? x : source, QOPT_F32);
  return qopt_reshape(b, qopt_scale(b, x, QOPT_NO_VALUE, rule), scalar);
}

MlirValue qopt_copy_measure(qopt_builder *b, const qopt_copy *copy, MlirValue x) {
  return tensor_amax(b, copy, x, source_of(b, copy, x));
}

/// What the largest code stands for under the largest block scale.
static double two_level_range(const qopt_quantizer *q) {
  return q->divisor * qopt_format_describe(q->scale_format)->max;
}

/// Sets the block scales, and returns what each block is multiplied by.
static MlirValue two_level_factors(qopt_builder *b, qopt_copy *copy, MlirValue source,
                                   qopt_quantizer q) {
  qopt_quantizer whole = qopt_quantizer_for(q.format, qopt_whole_tensor(0));
  whole.rule = QOPT_RULE_ENCODE;
  whole.divisor = two_level_range(&q);
  MlirValue encode = qopt_scale(b, copy->amax, QOPT_NO_VALUE, whole);
  copy->scales = qopt_scale(b, source, encode, q);
  MlirValue decode = times(b, qopt_cast(b, copy->scales, QOPT_F32), reciprocal(b, encode));
  return qopt_clamp(b, reciprocal(b, decode), -INFINITY, FLT_MAX);
}

void qopt_copy_quantize(qopt_builder *b, qopt_copy *copy, MlirValue x, MlirValue given,
                        MlirValue step) {
  copy->codes = x;
  if (!copy->quantizer.format)
    return;
  qopt_quantizer q = qopt_quantizer_of_one_copy(copy->quantizer);
  q.block = qopt_copy_block(copy);
  MlirValue source = source_of(b, copy, x), wide = qopt_cast(b, source, QOPT_F32), scale;
  qopt_shape shape = qopt_shape_of(source);
  if (q.apply != QOPT_MULTIPLY) {
    qopt_copy_by_division(b, copy, source, given);
    return;
  }
  if (qopt_present(given))
    given = qopt_reshape(b, given, (qopt_shape){2, {1, 1}});

  if (q.rule == QOPT_RULE_TWO_LEVEL) {
    copy->amax =
        qopt_present(given) ? qopt_reshape(b, given, scalar) : tensor_amax(b, copy, x, source);
    scale = two_level_factors(b, copy, source, q);
  } else {
    scale = q.rule == QOPT_RULE_GIVEN
                ? given
                : qopt_scale(b, qopt_present(given) ? given : source, QOPT_NO_VALUE, q);
    copy->scales = reciprocal(b, scale);
  }

  if (!copy->quantizer.stochastic) {
    copy->codes = qopt_quantize(b, wide, (qopt_quantized){.scale = scale, .quantizer = q});
    return;
  }
  MlirValue y = qopt_binary(b, QOPT_OP_MULF, wide, qopt_broadcast_blocks(b, scale, shape, q.block));
  y = round_stochastically(b, y, uniform(b, copy, shape, step));
  copy->codes = qopt_cast_with(b, y, q.format, true, false);
}

// ---- Reading copies ----

MlirValue qopt_scaled_codes(qopt_builder *b, const qopt_copy *copy, MlirValue scales) {
  qopt_quantizer q = qopt_quantizer_for(copy->quantizer.format, qopt_copy_block(copy));
  return qopt_dequantize(b, (qopt_quantized){copy->codes, scales, copy->zero_points, q}, QOPT_F32);
}

MlirValue qopt_times_tensor_scale(qopt_builder *b, MlirValue x, const qopt_copy *copy) {
  if (copy->quantizer.tensor_scale)
    return qopt_with_tensor_scale(b, x, copy);
  return times(
      b, x, qopt_binary_with(b, QOPT_OP_MULF, copy->amax, 1 / two_level_range(&copy->quantizer)));
}

MlirValue qopt_copy_dequantize(qopt_builder *b, const qopt_copy *copy) {
  if (!copy->quantizer.format)
    return qopt_cast(b, copy->codes, QOPT_F32);
  MlirValue scales = copy->scales;
  if (qopt_present(copy->amax))
    scales = qopt_binary_with(b, QOPT_OP_MULF, times(b, qopt_cast(b, scales, QOPT_F32), copy->amax),
                              1 / two_level_range(&copy->quantizer));
  if (copy->quantizer.tensor_scale)
    scales = qopt_with_tensor_scale(b, scales, copy);
  MlirValue x = qopt_scaled_codes(b, copy, scales);
  return is_rotated(copy) ? rotate(b, x, copy->quantizer.hadamard_signs, true) : x;
}

qopt_gemm qopt_gemm_named(const char *name) {
  static const char *const names[] = {"fprop", "dgrad", "wgrad"};
  qopt_gemm gemm = QOPT_FPROP;
  while (gemm < QOPT_GEMM_UNKNOWN && strcmp(names[gemm], name) != 0)
    gemm++;
  return gemm;
}

MlirValue qopt_copy_product(qopt_builder *b, const qopt_copy *left, const qopt_copy *right) {
  const qopt_copy *copies[] = {left, right};
  // The transform is orthogonal, so it needs no undoing if both sides have the same.
  bool cancels = is_rotated(left) && is_rotated(right) &&
                 left->quantizer.hadamard_signs == right->quantizer.hadamard_signs;
  bool is_plain = !left->quantizer.format && !right->quantizer.format &&
                  qopt_format_of(left->codes) == qopt_format_of(right->codes);
  MlirValue factors[2];
  bool lacks_tensor_scale[2];
  for (int side = 0; side < 2; side++) {
    const qopt_copy *copy = copies[side], *other = copies[!side];
    bool uses_codes = copy->quantizer.format && (cancels || !is_rotated(copy));
    MlirValue x = is_plain     ? copy->codes
                  : uses_codes ? qopt_scaled_codes(b, copy, copy->scales)
                               : qopt_copy_dequantize(b, copy);
    lacks_tensor_scale[side] =
        uses_codes && (qopt_present(copy->amax) || copy->quantizer.tensor_scale);
    qopt_dim length = qopt_shape_of(other->codes).dims[!other->is_columnwise];
    if (is_rotated(copy) && qopt_shape_of(x).dims[0] == padded_rows(length))
      x = qopt_slice(b, x, 0, 0, length, 1);
    factors[side] = copy->is_columnwise == (side == 0) ? qopt_transpose_matrix(b, x) : x;
  }
  if (qopt_shape_of(factors[0]).dims[1] != qopt_shape_of(factors[1]).dims[0])
    return QOPT_NO_VALUE;
  MlirValue product = qopt_matmul_op(b, factors[0], factors[1]);
  for (int side = 0; side < 2; side++)
    if (lacks_tensor_scale[side])
      product = qopt_times_tensor_scale(b, product, copies[side]);
  return product;
}
