// The one description of a quantizer. The IR attribute and the text form, which the Python objects
// hold, are made from its field table.
// docs/dialect.md gives the arithmetic that each field selects.
#pragma once

#include <qopt/runtime.h>

/// Elements along each axis that share a scale. The last block of an axis may be short.
typedef struct qopt_block {
  int rank;
  int64_t size[QOPT_MAX_RANK];
} qopt_block;
enum { QOPT_WHOLE_AXIS = 0 };

/// How a block's scale follows from its elements.
typedef enum qopt_scale_rule {
  QOPT_RULE_GIVEN,      ///< It does not: the scale is an operand.
  QOPT_RULE_AMAX,       ///< amax / divisor.
  QOPT_RULE_RANGE,      ///< (max(hi, 0) - min(lo, 0)) / divisor.
  QOPT_RULE_FLOOR_LOG2, ///< 2^floor(log2 amax), the logarithm rounded to f32 first.
  QOPT_RULE_MX_FLOOR,   ///< amax's exponent, less the element format's largest.
  QOPT_RULE_MX_CEIL,    ///< The same, plus one unless amax is a power of two.
  QOPT_RULE_MX_EVEN,    ///< The same, of amax rounded to the element format's precision.
  QOPT_RULE_MX_RCEIL,   ///< amax * (1 / the format's largest number), rounded up to a power of two.
  QOPT_RULE_CEIL_LOG2,  ///< 2^ceil(log2(amax / divisor)), the logarithm rounded to f32 first.
  QOPT_RULE_ENCODE,     ///< divisor / amax in f32, to multiply by; 1 if amax is 0 or not finite.
  QOPT_RULE_TWO_LEVEL,  ///< amax * (the tensor's encode scale * (1 / divisor)) in f32.
} qopt_scale_rule;

/// Whether it is one of Transformer Engine's two rules, which compute in f32 whatever the source.
static inline bool qopt_rule_encodes(qopt_scale_rule rule) {
  return rule == QOPT_RULE_ENCODE || rule == QOPT_RULE_TWO_LEVEL;
}

/// How quantization uses the scale. The three can differ in the last bit.
typedef enum qopt_scale_use {
  QOPT_DIVIDE,     ///< x / s
  QOPT_RECIPROCAL, ///< x * (1 / s)
  QOPT_MULTIPLY,   ///< x * s
} qopt_scale_use;

typedef enum qopt_zero_point_use {
  QOPT_NO_ZERO_POINT,
  QOPT_AFTER_ROUNDING,
  QOPT_BEFORE_ROUNDING,
} qopt_zero_point_use;

/// Which steps round to the source's format. The others are in f32.
typedef enum qopt_source_steps {
  QOPT_NO_STEPS,
  QOPT_SCALE_STEPS, ///< Those that give the scale and the zero point.
  QOPT_ALL_STEPS,
} qopt_source_steps;

/// How a number g that is given for the whole tensor enters a block's scale s.
typedef enum qopt_tensor_scale_use {
  QOPT_NO_TENSOR_SCALE,
  QOPT_TENSOR_SCALE_MULTIPLIES, ///< Codes stand for s * g, and s is amax / (divisor * g).
  QOPT_TENSOR_SCALE_DIVIDES,    ///< Codes stand for s / g, and s is g * (amax / divisor).
} qopt_tensor_scale_use;

typedef struct qopt_quantizer {
  qopt_format format;
  qopt_block block;
  qopt_format scale_format;

  qopt_scale_rule rule;
  double divisor;
  double amax_min;             ///< amax is raised to this before the rule applies,
  double scale_min, scale_max; ///< and the scale is clamped to these after it.

  qopt_scale_use apply;
  qopt_zero_point_use zero_point;
  double code_min, code_max; ///< Narrows the range of an integer format.
  bool saturate;             ///< Float overflow gives the largest code, not Inf or NaN.
  bool wrap_nan; ///< In a format without NaN, round its bits like a number's, as torchao does.

  bool skip_nan;           ///< amax ignores NaN instead of becoming it.
  bool power_of_two;       ///< An encode scale is rounded down to one.
  bool overflow_to_source; ///< An infinite encode scale becomes the source's largest, not f32's.

  // The rest describe how a matrix gets its copies, which takes several ops: dialect/operand.h.
  bool rowwise, columnwise; ///< The copies that are wanted. A columnwise one swaps `block`.
  bool reduce_amax;         ///< The tensor's amax is the largest among the caller's processes.
  bool hadamard;            ///< The columnwise copy is rotated in runs of 16 rows.
  bool amax_before_hadamard;
  bool stochastic; ///< E2M1 codes round up with a chance that is their distance from the lower one.
  int64_t hadamard_signs; ///< Row i of each run is negated first if bit i is set.
  int64_t seed;
  qopt_source_steps in_source;
  qopt_tensor_scale_use tensor_scale;
  qopt_format even_format; ///< The rule mx_even rounds amax as for this format, if there is one.
  double zero_scale;       ///< Takes the place of a scale of 0.
} qopt_quantizer;

/// Every field at its default. `format` and `block` have none.
QOPT_API qopt_quantizer qopt_quantizer_defaults(void);

typedef enum qopt_field_kind {
  QOPT_FIELD_BOOL,
  QOPT_FIELD_REAL,
  QOPT_FIELD_FORMAT,
  QOPT_FIELD_CHOICE, ///< An enum, spelled by `choices`.
  QOPT_FIELD_BLOCK,
  QOPT_FIELD_INTEGER,
} qopt_field_kind;

typedef struct qopt_quantizer_field {
  const char *name;
  qopt_field_kind kind;
  size_t offset;
  const char *const *choices; ///< Ends with NULL.
} qopt_quantizer_field;

/// The field table, which ends with a NULL name.
QOPT_API const qopt_quantizer_field *qopt_quantizer_fields(void);

/// Whether two quantizers agree on `field`. Reals are compared by their bits.
QOPT_API bool qopt_quantizer_field_equal(const qopt_quantizer_field *field, const qopt_quantizer *a,
                                         const qopt_quantizer *b);

/// The same quantizer with the fields that describe copies at their defaults, as single ops need.
QOPT_API qopt_quantizer qopt_quantizer_of_one_copy(qopt_quantizer quantizer);

/// The range of codes that quantization produces.
QOPT_API void qopt_quantizer_code_range(const qopt_quantizer *quantizer, double *min, double *max);

QOPT_API bool qopt_block_equal(qopt_block a, qopt_block b);
