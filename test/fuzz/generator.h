// Growing a random graph: each step picks values that exist, makes up the operands that it lacks,
// and offers its results to later steps.
#pragma once

#include "dialect/constant.h"
#include "dialect/quantized.h"
#include "runtime/status.h"
#include "test/fuzz/graph.h"

typedef struct generator {
  graph graph;
  qopt_builder *b;
  uint64_t state;
  MlirValue *values; ///< stb_ds array of what steps may pick.
  int64_t largest;   ///< Elements of a fresh tensor.
  bool is_dynamic;   ///< Fresh shapes may use named sizes.
  bool is_wild;      ///< Inputs include subnormals, huge numbers, Inf and NaN.
} generator;

// ---- Chance ----

/// From 0 to count - 1.
int64_t below(generator *g, int64_t count);
static inline bool one_in(generator *g, int count) {
  return below(g, count) == 0;
}
#define ONE_OF(g, type, ...)                                                                       \
  ((type[]){__VA_ARGS__})[below(g, sizeof((type[]){__VA_ARGS__}) / sizeof(type))]

qopt_format any_format(generator *g);
/// One that `arith` computes in.
qopt_format any_float(generator *g);
qopt_format any_integer(generator *g);
/// One that the format holds.
double any_number(generator *g, qopt_format format);

// ---- Shapes ----

/// At the graph's sizes.
int64_t actual(const generator *g, qopt_dim dim);
qopt_dim any_length(generator *g, int64_t most);
qopt_shape any_shape(generator *g, int rank);
qopt_block any_block(generator *g, qopt_shape shape);

// ---- Values ----

/// What fresh data may hold.
typedef struct contents {
  enum { NUMBERS, SCALES, ZERO_POINTS, INDICES, OFFSETS } kind;
  int64_t limit; ///< Indices lie below it. Offsets rise from 0 to at most it.
} contents;

MlirValue new_argument(generator *g, qopt_format format, qopt_shape shape, contents holds);
/// A constant if the shape is static, otherwise an argument.
MlirValue new_constant(generator *g, qopt_format format, qopt_shape shape, contents holds);
/// Either of them, or a splat.
MlirValue new_data(generator *g, qopt_format format, qopt_shape shape, contents holds);

/// An earlier value, most often a recent one.
MlirValue pick(generator *g);
/// The same, cast if need be to a float that `arith` computes in.
MlirValue pick_float(generator *g);
/// The same, with at least that rank.
MlirValue pick_float_of_rank(generator *g, int rank);
/// A second operand: an earlier value, a broadcast, or fresh data.
MlirValue partner(generator *g, qopt_format format, qopt_shape shape);
/// Lets later steps pick the value, and returns it.
MlirValue offer(generator *g, MlirValue value);

// ---- Steps ----

typedef struct step {
  MlirValue (*build)(generator *g); ///< Null if the step does not apply.
  int weight;
} step;

/// Each table ends with a weight of 0.
extern const step math_steps[], view_steps[], quantizer_steps[], product_steps[], layer_steps[],
    tile_steps[];

MlirValue any_view_of(generator *g, MlirValue x);
/// A slice or a gather.
MlirValue any_part_of(generator *g, MlirValue x, int axis);
MlirValue any_arithmetic_on(generator *g, MlirValue x);
/// Given codes and their parameters.
qopt_quantized new_codes(generator *g, qopt_format format, qopt_shape shape, qopt_block block,
                         qopt_format computes_in);
/// `x` quantized with a computed or a given scale.
qopt_quantized quantized(generator *g, MlirValue x);
/// A dequantize op, or the arithmetic that it stands for.
MlirValue dequantized(generator *g, qopt_quantized q, qopt_format format);
qopt_format any_code_format(generator *g);
