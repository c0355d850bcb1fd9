// Steps that run in the runtime's kernels: products with siblings and epilogues, and bags.
#include "dialect/experts.h"
#include "dialect/formulas.h"
#include "dialect/library.h"
#include "dialect/routing.h"
#include "runtime/integers.h"
#include "test/fuzz/generator.h"

enum { MAX_PRODUCT_WORK = 1 << 21 }; ///< Multiplications, for the reference evaluator's sake.

/// A dequantized or plain matrix, or a batch of them.
static MlirValue new_matrix(generator *g, qopt_shape shape, qopt_format format) {
  if (one_in(g, 4)) {
    qopt_format stored = one_in(g, 3) ? any_code_format(g) : format;
    MlirValue matrix =
        (one_in(g, 2) ? new_constant : new_argument)(g, stored, shape, (contents){0});
    return qopt_cast(g->b, matrix, format);
  }
  qopt_format codes = any_code_format(g), wide = one_in(g, 3) ? QOPT_F32 : format;
  qopt_quantized q = new_codes(g, codes, shape, any_block(g, shape), wide);
  if (qopt_format_bits(codes) == 4 && !qopt_format_is_float(codes) && one_in(g, 3))
    q.codes = qopt_cast(g->b, q.codes, codes == QOPT_I4 ? QOPT_I8 : QOPT_U8);
  MlirValue matrix = dequantized(g, q, wide);
  if (one_in(g, 6)) { // The second level of NVFP4.
    MlirValue factor = new_data(g, wide, (qopt_shape){0}, (contents){SCALES});
    matrix = qopt_binary(g->b, QOPT_OP_MULF, matrix, qopt_broadcast_to(g->b, factor, shape));
  }
  return qopt_cast(g->b, matrix, format);
}

/// [N, K], or [..., N, K] with the batch axes of `x`.
static qopt_shape weight_shape(generator *g, MlirValue x, bool is_batched) {
  qopt_shape shape = qopt_shape_of(x);
  int64_t rows = actual(g, qopt_shape_span(shape, 0, shape.rank - 1)); // Empty rows have results.
  int64_t most = MAX_PRODUCT_WORK / (qopt_max(actual(g, qopt_shape_count(shape)), rows) + 1);
  int64_t by_size = 8 * g->largest / (actual(g, qopt_last_dim(shape)) + 1) + 1;
  qopt_dim n = any_length(g, most < by_size ? most + 1 : by_size);
  if (!is_batched || shape.rank < 3)
    return (qopt_shape){2, {n, qopt_last_dim(shape)}};
  shape.dims[shape.rank - 2] = n;
  return shape;
}

static MlirValue epilogue(generator *g, MlirValue y) {
  if (one_in(g, 3))
    y = qopt_cast(g->b, y, any_float(g));
  for (int64_t left = below(g, 3); left > 0; left--)
    y = any_arithmetic_on(g, y);
  return qopt_format_is_float(qopt_format_of(y)) && one_in(g, 3) ? quantized(g, y).codes : y;
}

static MlirValue product_with(generator *g, MlirValue x, qopt_shape shape) {
  qopt_format format = qopt_format_of(x);
  if (!one_in(g, 4))
    return qopt_matmul_op(g->b, x, qopt_transpose_matrix(g->b, new_matrix(g, shape, format)));
  qopt_dim n = shape.dims[shape.rank - 2];
  shape.dims[shape.rank - 2] = qopt_last_dim(shape);
  shape.dims[shape.rank - 1] = n;
  return qopt_matmul_op(g->b, x, new_matrix(g, shape, format));
}

static MlirValue pick_matrix(generator *g) {
  MlirValue x = pick_float_of_rank(g, one_in(g, 8) ? 1 : 2);
  return qopt_format_of(x) == QOPT_F64 ? qopt_cast(g->b, x, QOPT_F32) : x;
}

static MlirValue products(generator *g) {
  MlirValue x = pick_matrix(g);
  if (one_in(g, 2))
    x = dequantized(g, quantized(g, x), qopt_format_of(x));
  bool is_batched = qopt_shape_of(x).rank > 2 && one_in(g, 2);
  qopt_shape shape = weight_shape(g, x, is_batched);
  MlirValue y = product_with(g, x, shape);
  for (int siblings = ONE_OF(g, int, 0, 0, 0, 1, 1, 2); siblings > 0; siblings--) {
    if (one_in(g, 3)) // A gated unit reads two siblings at once.
      return qopt_binary(g->b, QOPT_OP_MULF, y, product_with(g, x, shape));
    offer(g, epilogue(g, product_with(g, x, weight_shape(g, x, is_batched))));
  }
  return epilogue(g, y);
}

/// Siblings can merge only if their constant weights are quantized alike.
static MlirValue like_siblings(generator *g) {
  MlirValue x = pick_matrix(g), y = QOPT_NO_VALUE;
  qopt_format format = qopt_format_of(x), codes = any_code_format(g);
  qopt_block block = {2, {ONE_OF(g, int64_t, 0, 1, 1, 16), ONE_OF(g, int64_t, 0, 0, 32)}};
  bool has_zero_point = !qopt_format_is_float(codes) && one_in(g, 2);
  bool is_gated = actual(g, qopt_count_of(x)) < MAX_PRODUCT_WORK / 128 && one_in(g, 2);
  qopt_shape gate = {2, {32 + 32 * below(g, 4), qopt_last_dim(qopt_shape_of(x))}};
  for (int64_t left = is_gated ? 2 : 2 + below(g, 2); left > 0; left--) {
    qopt_shape shape = is_gated ? gate : weight_shape(g, x, false);
    qopt_shape grid = qopt_blocks_in(shape, block);
    qopt_quantized w = {new_constant(g, codes, shape, (contents){NUMBERS}),
                        .quantizer = qopt_quantizer_for(codes, block)};
    w.scale = new_constant(g, format, grid, (contents){SCALES});
    if (has_zero_point)
      w.zero_point = new_constant(g, codes, grid, (contents){NUMBERS});
    MlirValue weight = qopt_transpose_matrix(g->b, qopt_dequantize(g->b, w, format));
    MlirValue product = qopt_matmul_op(g->b, x, weight);
    if (!is_gated)
      y = offer(g, epilogue(g, product));
    else
      y = qopt_present(y) ? epilogue(g, qopt_binary(g->b, QOPT_OP_MULF, y, product))
                          : any_arithmetic_on(g, product);
  }
  return y;
}

/// Ranges of one product's columns, which may overlap or leave gaps.
static MlirValue split_product(generator *g) {
  MlirValue x = pick_matrix(g), y = product_with(g, x, weight_shape(g, x, false));
  qopt_shape shape = qopt_shape_of(y);
  int64_t n = actual(g, qopt_last_dim(shape)), grain = ONE_OF(g, int64_t, 1, 8, 32);
  for (int64_t left = 1 + below(g, 3); left > 0 && n >= grain; left--) {
    int64_t start = below(g, n / grain), width = 1 + below(g, n / grain - start);
    offer(g, epilogue(g, qopt_slice(g->b, y, shape.rank - 1, start * grain, width * grain, 1)));
  }
  return n < grain ? y : QOPT_NO_VALUE;
}

static MlirValue integer_product(generator *g) {
  qopt_builder *b = g->b;
  MlirValue x = qopt_cast(b, pick_matrix(g), one_in(g, 2) ? QOPT_I8 : QOPT_U8);
  MlirValue w = qopt_transpose_matrix(
      b, new_data(g, one_in(g, 4) ? QOPT_U8 : QOPT_I8, weight_shape(g, x, false), (contents){0}));
  if (qopt_shape_of(x).rank != 2 || !one_in(g, 3))
    return epilogue(g, qopt_matmul_op(b, x, w));
  // u8(x + 128) @ w - 128 * sum(w)
  MlirValue shifted = qopt_binary_with(b, QOPT_OP_ADDI, qopt_cast(b, x, QOPT_I32), 128);
  MlirValue y = qopt_matmul_op(b, qopt_cast(b, shifted, QOPT_U8), w);
  MlirValue sums = qopt_reduce(b, QOPT_SUM, qopt_cast(b, w, QOPT_I32), (qopt_block){2, {0, 1}});
  MlirValue correction = qopt_binary_with(b, QOPT_OP_MULI, sums, 128);
  return qopt_binary(b, QOPT_OP_SUBI, y, qopt_broadcast_to(b, correction, qopt_shape_of(y)));
}

static MlirValue linear(generator *g) {
  MlirValue x = pick_matrix(g);
  qopt_shape shape = weight_shape(g, x, false);
  qopt_format codes = any_code_format(g);
  qopt_quantized input = one_in(g, 2) ? quantized(g, x) : (qopt_quantized){x};
  qopt_quantized weight = new_codes(g, codes, shape, any_block(g, shape), QOPT_F32);
  qopt_matmul matmul;
  if (!qopt_describe_linear(input, weight, QOPT_F32, &matmul, &(qopt_label){""}))
    return input.codes;
  return epilogue(g, qopt_linear(g->b, input, weight, QOPT_F32));
}

/// The op itself, or the batched matmul that stands for it. Half are gated, and some sort their
/// rows.
static MlirValue experts(generator *g) {
  qopt_builder *b = g->b;
  qopt_format format = ONE_OF(g, qopt_format, QOPT_F32, QOPT_F32, QOPT_BF16, QOPT_F16);
  bool is_gated = one_in(g, 2), sorts = one_in(g, 3);
  int64_t half = one_in(g, 2) ? 64 : 1 + below(g, 40);
  qopt_shape stack = {3, {1 + below(g, 4), 2 * half, ONE_OF(g, int64_t, 1, 7, 32, 64)}};
  qopt_shape pairs = {2, {any_length(g, 12), 1 + below(g, 3)}};
  MlirValue x = partner(g, format, (qopt_shape){2, {pairs.dims[0], stack.dims[2]}});
  MlirValue choices = new_data(g, QOPT_I64, pairs, (contents){INDICES, stack.dims[0]});
  MlirValue weight = new_matrix(g, stack, format), order = QOPT_NO_VALUE, y;
  qopt_dim rows = qopt_shape_count(pairs);
  if (sorts) {
    choices = qopt_reshape(b, choices, (qopt_shape){1, {rows}});
    order = qopt_argsort(b, choices, 0, rows, false);
    x = qopt_take(b, x, 0, qopt_binary_with(b, QOPT_OP_DIVSI, order, (double)pairs.dims[1]));
    choices = qopt_reshape(b, qopt_take(b, choices, 0, order), (qopt_shape){2, {rows, 1}});
  }
  if (one_in(g, 2))
    x = dequantized(g, quantized(g, x), format);
  if (sorts && one_in(g, 2)) {
    x = qopt_reshape(b, x, (qopt_shape){3, {rows, stack.dims[2], 1}});
    y = qopt_matmul_op(b, qopt_take(b, weight, 0, choices), x);
    y = qopt_reshape(b, y, (qopt_shape){2, {rows, stack.dims[1]}});
  } else {
    y = qopt_experts(b, (qopt_experts_operands){{x}, {weight}, choices});
  }
  if (is_gated) {
    y = one_in(g, 2) ? qopt_binary(b, QOPT_OP_ADDF, y, partner(g, QOPT_F32, qopt_shape_of(y))) : y;
    MlirValue gate = qopt_slice(b, y, 1, 0, half, 1);
    y = qopt_binary(b, QOPT_OP_MULF, gate, qopt_slice(b, y, 1, half, half, 1));
  }
  return epilogue(g, sorts ? qopt_scatter(b, qopt_splat_like(b, y, 0), order, y, 0) : y);
}

/// Nothing else reads the product, so it may be computed for these rows alone.
static MlirValue rows_of_product(generator *g) {
  MlirValue y = one_in(g, 3) ? experts(g) : one_in(g, 2) ? linear(g) : products(g);
  int rank = qopt_shape_of(y).rank;
  return rank > 1 ? any_part_of(g, y, (int)below(g, rank - 1)) : y;
}

static MlirValue bag(generator *g) {
  qopt_shape table = {2, {1 + below(g, 40), ONE_OF(g, int64_t, 1, 2, 7, 16, 32, 33, 64, 130)}};
  qopt_shape indices = {1, {any_length(g, 70)}};
  qopt_format format = one_in(g, 2) ? QOPT_I32 : QOPT_I64;
  qopt_bag_operands bag = {.table = {new_matrix(g, table, QOPT_F32)}};
  bag.has_last_offset = one_in(g, 2);
  bag.padding_index = one_in(g, 4) ? below(g, table.dims[0]) : -1;
  bag.indices = new_data(g, format, indices, (contents){INDICES, table.dims[0]});
  qopt_shape offsets = {1, {qopt_dim_add(any_length(g, 20), bag.has_last_offset)}};
  bag.offsets = new_data(g, format, offsets, (contents){OFFSETS, actual(g, indices.dims[0])});
  bag.mean = one_in(g, 3);
  if (!bag.mean && one_in(g, 2))
    bag.weights = new_data(g, QOPT_F32, indices, (contents){NUMBERS});
  return qopt_embedding_bag(g->b, bag);
}

const step product_steps[] = {{products, 8},        {like_siblings, 3},   {split_product, 2},
                              {integer_product, 2}, {linear, 2},          {bag, 2},
                              {experts, 3},         {rows_of_product, 2}, {NULL, 0}};
