// The table of kernels, and the choice among them.
#include "runtime/kernels/matmul/amx.h"
#include "runtime/status.h"

#include <inttypes.h>
#include <stdio.h>

#define BIT(format) (1U << (format))

enum {
  INT4 = BIT(QOPT_I4) | BIT(QOPT_U4),
  INTEGERS = INT4 | BIT(QOPT_I8) | BIT(QOPT_U8),
  NARROW = INTEGERS | BIT(QOPT_E4M3) | BIT(QOPT_E5M2) | BIT(QOPT_E4M3FNUZ) | BIT(QOPT_E5M2FNUZ) |
           BIT(QOPT_E2M3) | BIT(QOPT_E3M2) | BIT(QOPT_E2M1),
  EXACT_IN_BF16 = NARROW | BIT(QOPT_BF16),
  ELEMENTS = EXACT_IN_BF16 | BIT(QOPT_F16) | BIT(QOPT_F32),
  SCALES = BIT(QOPT_FORMAT_NONE) | BIT(QOPT_F32) | BIT(QOPT_BF16) | BIT(QOPT_F16) | BIT(QOPT_E8M0) |
           BIT(QOPT_E4M3),
  ZERO_POINTS = BIT(QOPT_FORMAT_NONE) | INTEGERS | BIT(QOPT_I32),
};

typedef struct choice {
  qopt_isa isa;
  uint32_t a_formats, w_formats;
  const qopt_kernel *kernel, *splitter;
} choice;

/// Another architecture's kernel has no code here, only what its name in a report depends on.
#define ELSEWHERE(...) &(qopt_kernel){.max_segment_steps = QOPT_CHUNK_STEPS, .dot = __VA_ARGS__}
#define X86(name, ...) QOPT_ON_X86(&qopt_kernel_##name, ELSEWHERE(__VA_ARGS__))
#define ARM(name, ...) QOPT_ON_ARM(&qopt_kernel_##name, ELSEWHERE(__VA_ARGS__))

/// The first row that fits is taken. Without VNNI or dotprod, byte products are summed in 16 bits,
/// which 8-bit weights would overflow.
static const choice choices[] = {
    {QOPT_ISA_AVX512_VNNI, INTEGERS, INTEGERS, X86(i8_avx512_vnni, QOPT_DOT_I8)},
    {QOPT_ISA_AVX512, INTEGERS, INT4, X86(i8_avx512, QOPT_DOT_I8)},
    {QOPT_ISA_AVX512, INTEGERS, INTEGERS, X86(i16_avx512, QOPT_DOT_I16),
     X86(split_avx512, QOPT_DOT_I8)},
    {QOPT_ISA_AVX2_VNNI, INTEGERS, INTEGERS, X86(i8_avx2_vnni, QOPT_DOT_I8)},
    {QOPT_ISA_AVX2, INTEGERS, INT4, X86(i8_avx2, QOPT_DOT_I8)},
    {QOPT_ISA_AVX2, INTEGERS, INTEGERS, X86(i16_avx2, QOPT_DOT_I16), X86(split_avx2, QOPT_DOT_I8)},
    {QOPT_ISA_AVX512_BF16, EXACT_IN_BF16, EXACT_IN_BF16, X86(bf16_avx512_bf16, QOPT_DOT_BF16)},
    {QOPT_ISA_AVX512, ELEMENTS, ELEMENTS, X86(f32_avx512, QOPT_DOT_F32)},
    {QOPT_ISA_AVX2, ELEMENTS, ELEMENTS, X86(f32_avx2, QOPT_DOT_F32)},
    {QOPT_ISA_NEON_I8MM, INTEGERS, INTEGERS,
     ARM(i8_neon_i8mm, QOPT_DOT_I8, .has_signed_bytes = true)},
    {QOPT_ISA_NEON_DOTPROD, INTEGERS, INTEGERS,
     ARM(i8_neon_dotprod, QOPT_DOT_I8, .has_signed_bytes = true)},
    {QOPT_ISA_NEON, INTEGERS, INT4, ARM(i8_neon, QOPT_DOT_I8)},
    {QOPT_ISA_NEON, INTEGERS, INTEGERS, ARM(i16_neon, QOPT_DOT_I16)},
    {QOPT_ISA_NEON_I8MM, EXACT_IN_BF16, EXACT_IN_BF16, ARM(bf16_neon_i8mm, QOPT_DOT_BF16)},
    {QOPT_ISA_NEON, ELEMENTS, ELEMENTS, ARM(f32_neon, QOPT_DOT_F32)},
    {QOPT_ISA_PORTABLE, INTEGERS, INTEGERS, &qopt_kernel_i16_portable},
    {QOPT_ISA_PORTABLE, ELEMENTS, ELEMENTS, &qopt_kernel_f32_portable},
};

static bool is_among(int64_t format, uint32_t formats) {
  return format >= 0 && format < QOPT_FORMAT_COUNT && (formats & BIT(format));
}

static const char *name_of(int64_t format) {
  return qopt_format_name(format >= 0 && format < QOPT_FORMAT_COUNT ? format : QOPT_FORMAT_NONE);
}

static const choice *choose(qopt_isa isa, int64_t a, int64_t w) {
  const choice *row = choices;
  while (!qopt_isa_includes(isa, row->isa) || !is_among(a, row->a_formats) ||
         !is_among(w, row->w_formats))
    row++;
  return row;
}

static qopt_decoder decoder_of(const qopt_codec *codec) {
  switch (codec->format) {
  case QOPT_F32:
    return QOPT_DECODE_F32;
  case QOPT_BF16:
    return QOPT_DECODE_BF16;
  case QOPT_F16:
    return QOPT_DECODE_F16;
  case QOPT_E5M2FNUZ:
    return QOPT_DECODE_WIDE_FLOAT8;
  case QOPT_E2M1:
    return QOPT_DECODE_FLOAT4;
  default:
    if (!codec->is_integer)
      return QOPT_DECODE_FLOAT8;
    return codec->bits == 4 ? QOPT_DECODE_INT4 : QOPT_DECODE_INT8;
  }
}

// ---- Checks ----

static qopt_status check_operand(const char *name, const qopt_matmul_operand *operand) {
  if (!is_among(operand->format, ELEMENTS))
    return qopt_fail(QOPT_UNSUPPORTED, "no matmul kernel takes %s %s", name_of(operand->format),
                     name);
  if (!is_among(operand->scale_format, SCALES))
    return qopt_fail(QOPT_UNSUPPORTED, "no matmul kernel takes %s with %s scales", name,
                     name_of(operand->scale_format));
  if (!is_among(operand->zero_point_format, ZERO_POINTS) ||
      (operand->zero_point_format && !is_among(operand->format, INTEGERS)))
    return qopt_fail(QOPT_UNSUPPORTED, "no matmul kernel takes %s %s with %s zero points",
                     name_of(operand->format), name, name_of(operand->zero_point_format));
  if (operand->block_rows < 0 || operand->block_k < 0)
    return qopt_fail(QOPT_INVALID_ARGUMENT,
                     "the %s of a matmul have blocks of %" PRId64 " x %" PRId64, name,
                     operand->block_rows, operand->block_k);
  return QOPT_OK;
}

static int64_t gcd(int64_t a, int64_t b) {
  return b ? gcd(b, a % b) : a;
}

static bool has_ragged_zero_points(const qopt_matmul *matmul, const qopt_matmul_operand *operand) {
  return operand->zero_point_format && operand->block_k < matmul->k &&
         operand->block_k % QOPT_MIN_SEGMENT != 0;
}

qopt_status qopt_matmul_check(const qopt_matmul *matmul) {
  if (matmul->n < 0 || matmul->k < 0 || matmul->n >= INT32_MAX || matmul->k >= INT32_MAX ||
      matmul->n * matmul->k > INT64_MAX / 64)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "a matmul cannot have n = %" PRId64 " and k = %" PRId64,
                     matmul->n, matmul->k);
  QOPT_TRY(check_operand("activations", &matmul->a));
  QOPT_TRY(check_operand("weights", &matmul->w));
  if (matmul->result_format == QOPT_F32)
    return QOPT_OK;
  if (matmul->result_format != QOPT_I32 || !is_among(matmul->a.format, INTEGERS) ||
      !is_among(matmul->w.format, INTEGERS))
    return qopt_fail(QOPT_UNSUPPORTED, "no matmul kernel multiplies %s by %s into %s",
                     name_of(matmul->a.format), name_of(matmul->w.format),
                     name_of(matmul->result_format));
  if (has_ragged_zero_points(matmul, &matmul->a) || has_ragged_zero_points(matmul, &matmul->w))
    return qopt_fail(QOPT_UNSUPPORTED,
                     "an i32 matmul needs zero points in groups of a multiple of %d",
                     QOPT_MIN_SEGMENT);
  return QOPT_OK;
}

// ---- Plans ----

/// The longest divisor of `length` that never crosses one of the operand's blocks.
static int64_t within_blocks(const qopt_operand_form *operand, int64_t length) {
  return operand->groups > 1 ? gcd(operand->block_k, length) : length;
}

static qopt_plan start_plan(const qopt_matmul *matmul, const qopt_kernel *kernel) {
  qopt_plan plan = {.kernel = kernel,
                    .a = qopt_operand_form_of(matmul, &matmul->a),
                    .w = qopt_operand_form_of(matmul, &matmul->w),
                    .chunk_k = QOPT_CHUNK_STEPS * qopt_step_elements(kernel->dot),
                    .has_integer_result = matmul->result_format == QOPT_I32,
                    .segments = 1,
                    .steps_per_word = 1};
  plan.segment_k = plan.chunk_k;
  plan.piece_k = within_blocks(&plan.a, plan.chunk_k);
  return plan;
}

qopt_plan qopt_dequantizing_plan_of(const qopt_matmul *matmul, qopt_isa isa) {
  qopt_plan plan = start_plan(matmul, choose(isa, QOPT_F32, QOPT_F32)->kernel);
  plan.dequantizes = true;
  plan.a_scaling = plan.a.scales ? QOPT_SCALE_VALUES : QOPT_SCALE_NEVER;
  return plan;
}

static qopt_scaling scaling_of_sums(const qopt_operand_form *operand) {
  if (!operand->scales)
    return QOPT_SCALE_NEVER;
  return operand->groups > 1 ? QOPT_SCALE_SEGMENTS : QOPT_SCALE_TOTALS;
}

/// Whether the dot product's type holds code * scale as well as the graph's f32 does.
static bool holds_scaled_values(int dot, const qopt_operand_form *operand) {
  if (!operand->scales || dot != QOPT_DOT_BF16)
    return operand->scales && dot == QOPT_DOT_F32;
  qopt_format scales = operand->scales->format;
  return operand->groups > 1 &&
         (scales == QOPT_E8M0 || (scales == QOPT_E4M3 && operand->codes->format == QOPT_E2M1));
}

static void choose_scaling(qopt_plan *plan, int64_t m) {
  int dot = plan->kernel->dot;
  plan->a_scaling =
      holds_scaled_values(dot, &plan->a) ? QOPT_SCALE_VALUES : scaling_of_sums(&plan->a);
  plan->w_scaling = scaling_of_sums(&plan->w);
  if (m >= QOPT_MANY_ROWS && plan->w_scaling == QOPT_SCALE_SEGMENTS &&
      plan->a_scaling != QOPT_SCALE_SEGMENTS && holds_scaled_values(dot, &plan->w))
    plan->w_scaling = QOPT_SCALE_VALUES;

  // Up to this k, no sum of products of two 9-bit differences overflows.
  enum { MAX_INTEGER_K = INT32_MAX / (255 * 255) };
  plan->has_integer_totals =
      plan->has_integer_result ||
      ((dot == QOPT_DOT_I8 || dot == QOPT_DOT_I16) && plan->w.k <= MAX_INTEGER_K &&
       plan->a_scaling != QOPT_SCALE_SEGMENTS && plan->w_scaling != QOPT_SCALE_SEGMENTS);
}

static int64_t choose_segment(const qopt_plan *plan) {
  int dot = plan->kernel->dot;
  int64_t length = plan->kernel->max_segment_steps * qopt_step_elements(dot);
  if (dot == QOPT_DOT_I8 && !plan->has_integer_totals)
    length = qopt_min(length, QOPT_MAX_PAIRED_SEGMENT);
  if (plan->w.scales || plan->w.zero_points)
    length = within_blocks(&plan->w, length);
  if (plan->a_scaling == QOPT_SCALE_SEGMENTS || (dot == QOPT_DOT_I8 && plan->a.zero_points))
    length = within_blocks(&plan->a, length);
  return length;
}

/// Splitting needs one scale and zero point along k, and enough work to repay sampling the rows.
static bool may_split(const qopt_plan *plan, int64_t m, int64_t n) {
  enum { MIN_K = 64, MIN_RESULTS = 4096 };
  return plan->has_integer_totals && plan->a.groups == 1 && plan->w.groups == 1 &&
         plan->w.k >= MIN_K && m > QOPT_STREAM_ROWS && n >= qopt_ceil_div(MIN_RESULTS, m);
}

qopt_plan qopt_plan_of(const qopt_matmul *matmul, qopt_isa isa, int64_t m) {
  // The sums of a wide operand can overflow before a scale brings them back.
  bool is_a_wide = !is_among(matmul->a.format, NARROW);
  bool is_w_wide = !is_among(matmul->w.format, NARROW);
  if (is_w_wide && matmul->w.scale_format)
    return qopt_dequantizing_plan_of(matmul, isa);
  bool needs_f32 =
      (matmul->a.scale_format || matmul->a.zero_point_format) && (is_a_wide || is_w_wide);
  const choice *row = choose(isa, needs_f32 ? QOPT_F32 : matmul->a.format, matmul->w.format);
  qopt_plan plan = start_plan(matmul, row->kernel);
  plan.decoder = decoder_of(plan.w.codes);
  plan.steps_per_word = 32 / plan.w.codes->bits / qopt_step_elements(plan.kernel->dot);
  choose_scaling(&plan, m);
  plan.segment_k = choose_segment(&plan);
  plan.segments = plan.chunk_k / plan.segment_k;
  if (plan.segment_k < QOPT_MIN_SEGMENT)
    return qopt_dequantizing_plan_of(matmul, isa);
  plan.centres_rows = plan.kernel->has_short_tile &&
                      plan.segments * QOPT_SHORT_STEPS == QOPT_CHUNK_STEPS &&
                      !plan.has_integer_totals && !plan.w.zero_points && m > QOPT_STREAM_ROWS;
  plan.splitter = may_split(&plan, m, matmul->n) ? row->splitter : NULL;
  plan.always_stages = m >= QOPT_MANY_ROWS;
  plan.onednn = m >= QOPT_MANY_ROWS ? qopt_amx_bridge_for(&plan, isa) : NULL;
  return plan;
}

void qopt_matmul_describe(const qopt_matmul *matmul, qopt_isa isa, int64_t m, char *name,
                          size_t size) {
  static const char *const dots[] = {"f32", "bf16", "i16", "i8"};
  if (qopt_matmul_check(matmul) != QOPT_OK) {
    snprintf(name, size, "none");
    return;
  }
  qopt_plan plan = qopt_plan_of(matmul, isa, m < 0 ? INT32_MAX : m);
  const choice *row = choices;
  while (row->kernel != plan.kernel)
    row++;
  const char *regime = m < 0 ? "stream|tile" : m <= QOPT_STREAM_ROWS ? "stream" : "tile";
  if (plan.onednn)
    regime = m < 0 ? "stream|tile|onednn" : "onednn";
  if (plan.splitter)
    regime = m < 0 ? "stream|tile|split" : "tile|split";
  snprintf(name, size, "%s.dot-%s.%s.%s", name_of(matmul->w.format), dots[plan.kernel->dot],
           qopt_isa_name(row->isa), plan.dequantizes ? "dequantize" : regime);
}
