// Recognises attention that is spelled as two products and a softmax.
//
// A reshape keeps the order of elements. So once the softmax is known to run along the keys, every
// value from the scores to the weights is the same matrix of rows, whatever its shape.
#include "dialect/attention.h"
#include "dialect/constant.h"
#include "passes/attention.h"

#include <math.h>

typedef struct spelling {
  MlirOperation scores; ///< The first product.
  MlirValue bias, condition;
  bool condition_hides; ///< Where it is true, rather than false.
  double scale;
  bool is_safe;    ///< Rows that see no key give zeros.
  bool is_rounded; ///< Something on the way has less precision than f32.
  bool is_shared;  ///< Something else reads the scores or the weights.
  qopt_dim keys;
} spelling;

static MlirOperation made_by(MlirValue value, qopt_op_kind kind) {
  return qopt_produced_by(qopt_skip_reshapes(value), kind);
}

/// Null if `op` is.
static MlirValue operand_of(MlirOperation op, int index) {
  return qopt_present(op) ? qopt_skip_reshapes(qopt_operand(op, index)) : QOPT_NO_VALUE;
}

static bool is_number(MlirValue value, double expected) {
  double number;
  return qopt_present(value) && qopt_match_splat(value, &number) && number == expected;
}

static bool is_row(const spelling *s, qopt_block block, qopt_shape shape) {
  qopt_block row = qopt_block_along(shape.rank, shape.rank - 1, QOPT_WHOLE_AXIS, 1);
  return shape.rank > 0 && qopt_last_dim(shape) == s->keys &&
         qopt_block_equal(qopt_block_canonical(block, shape), qopt_block_canonical(row, shape));
}

/// The numbers, one for each row, that `value` spreads along the rows.
static MlirValue per_row(const spelling *s, MlirValue value) {
  MlirOperation op = made_by(value, QOPT_OP_BROADCAST);
  return qopt_present(op) && is_row(s, qopt_block_of(op), qopt_shape_of(qopt_result(op)))
             ? operand_of(op, 0)
             : QOPT_NO_VALUE;
}

/// What `value` is that reduction of, row by row.
static MlirValue reduced(const spelling *s, MlirValue value, qopt_reduce_kind kind) {
  MlirOperation op = made_by(value, QOPT_OP_REDUCE);
  bool matches = qopt_present(op) && qopt_reduce_kind_of(op) == kind &&
                 is_row(s, qopt_block_of(op), qopt_shape_of(qopt_operand(op, 0)));
  return matches ? operand_of(op, 0) : QOPT_NO_VALUE;
}

static int count_uses(MlirValue value) {
  int count = 0;
  QOPT_EACH_USE(use, value) {
    MlirOperation user = mlirOpOperandGetOwner(use);
    count += qopt_kind(user) == QOPT_OP_RESHAPE ? count_uses(qopt_result(user)) : 1;
  }
  return count;
}

/// Steps back over reshapes and roundings to a value that should have this many uses.
static MlirValue step_back(spelling *s, MlirValue value, int uses) {
  for (value = qopt_skip_reshapes(value);; value = operand_of(qopt_producer(value), 0), uses = 1) {
    qopt_op_kind kind = qopt_kind(qopt_producer(value));
    s->is_shared |= count_uses(value) > uses;
    s->is_rounded |= qopt_format_of(value) != QOPT_F32;
    if (kind != QOPT_OP_CAST && kind != QOPT_OP_DEQUANTIZE && kind != QOPT_OP_QUANTIZE)
      return value;
  }
}

/// The x of `x == -Inf`.
static MlirValue tested_for_hidden(MlirValue value) {
  MlirOperation test = made_by(value, QOPT_OP_CMPF);
  bool matches = qopt_present(test) && qopt_int_of(test, "predicate", 0) == QOPT_CMPF_EQ &&
                 is_number(operand_of(test, 1), -INFINITY);
  return matches ? operand_of(test, 0) : QOPT_NO_VALUE;
}

static MlirValue negated(MlirValue value) {
  MlirOperation op = made_by(value, QOPT_OP_XORI);
  return is_number(operand_of(op, 1), 1) ? operand_of(op, 0) : QOPT_NO_VALUE;
}

/// The x of exp(x - max x) / its sum, or of that times the sum's reciprocal. A safe softmax then
/// zeroes the rows in which max x == -Inf, or in which not any(not x == -Inf).
static MlirValue softmax_input(spelling *s, MlirValue weights) {
  MlirOperation guard = made_by(weights, QOPT_OP_SELECT);
  MlirValue is_hidden = per_row(s, operand_of(guard, 0));
  MlirValue by_peak = reduced(s, tested_for_hidden(is_hidden), QOPT_MAX);
  MlirValue by_any = tested_for_hidden(negated(reduced(s, negated(is_hidden), QOPT_MAX)));
  s->is_safe = is_number(operand_of(guard, 1), 0);
  MlirOperation ratio = qopt_producer(s->is_safe ? step_back(s, operand_of(guard, 2), 1) : weights);
  if (qopt_kind(ratio) != QOPT_OP_MULF && qopt_kind(ratio) != QOPT_OP_DIVF)
    return QOPT_NO_VALUE;
  MlirValue powers = operand_of(ratio, 0), total = per_row(s, operand_of(ratio, 1));
  if (qopt_kind(ratio) == QOPT_OP_MULF) {
    MlirOperation reciprocal = made_by(total, QOPT_OP_DIVF);
    total = is_number(operand_of(reciprocal, 0), 1) ? operand_of(reciprocal, 1) : QOPT_NO_VALUE;
  }
  MlirOperation shift = made_by(operand_of(made_by(powers, QOPT_OP_EXP), 0), QOPT_OP_SUBF);
  MlirValue x = operand_of(shift, 0), peak = per_row(s, operand_of(shift, 1));
  bool matches = qopt_present(x) && qopt_same(reduced(s, total, QOPT_SUM), powers) &&
                 qopt_same(reduced(s, peak, QOPT_MAX), x) &&
                 (!s->is_safe || qopt_same(by_peak, x) || qopt_same(by_any, x));
  return matches ? step_back(s, x, 2 + qopt_present(by_any)) : QOPT_NO_VALUE;
}

static MlirValue before_scale(spelling *s, MlirValue x) {
  MlirOperation op = qopt_producer(x);
  qopt_op_kind kind = qopt_kind(op);
  for (int side = 1;
       side >= (kind == QOPT_OP_DIVF) && (kind == QOPT_OP_MULF || kind == QOPT_OP_DIVF); side--) {
    double number;
    if (qopt_match_splat(qopt_operand(op, side), &number) && isnormal(number)) {
      s->scale = kind == QOPT_OP_MULF ? number : 1 / number;
      return step_back(s, qopt_operand(op, 1 - side), 1);
    }
  }
  return x;
}

static bool match_scores(spelling *s, MlirValue x) {
  MlirOperation mask = qopt_producer(x);
  s->scores = qopt_produced_by(before_scale(s, x), QOPT_OP_MATMUL);
  for (int side = 0; side < 2 && !qopt_present(s->scores); side++) {
    spelling masked = *s;
    if (qopt_kind(mask) == QOPT_OP_ADDF) {
      masked.bias = qopt_operand(mask, 1 - side);
      x = qopt_operand(mask, side);
    } else if (qopt_kind(mask) == QOPT_OP_SELECT &&
               is_number(qopt_operand(mask, 2 - side), -INFINITY)) {
      masked.condition = qopt_operand(mask, 0);
      masked.condition_hides = side;
      x = qopt_operand(mask, 1 + side);
    } else {
      continue;
    }
    masked.scores =
        qopt_produced_by(before_scale(&masked, step_back(&masked, x, 1)), QOPT_OP_MATMUL);
    *s = qopt_present(masked.scores) ? masked : *s;
  }
  return qopt_present(s->scores);
}

static bool match(MlirOperation matmul, spelling *s) {
  if (qopt_kind(matmul) != QOPT_OP_MATMUL)
    return false;
  qopt_shape weights = qopt_shape_of(qopt_operand(matmul, 0));
  *s = (spelling){.scale = 1, .keys = qopt_last_dim(weights)};
  MlirValue x = softmax_input(s, step_back(s, qopt_operand(matmul, 0), 1));
  if (!qopt_present(x) || !match_scores(s, x))
    return false;
  qopt_shape scores = qopt_shape_of(qopt_result(s->scores));
  for (int i = 0; i < 2; i++) {
    s->is_rounded |= !qopt_attention_computes_in(qopt_format_of(qopt_operand(s->scores, i))) ||
                     !qopt_attention_computes_in(qopt_format_of(qopt_operand(matmul, i)));
  }
  return scores.rank >= 2 && weights.rank >= 2 && qopt_last_dim(scores) == s->keys &&
         scores.dims[scores.rank - 2] == weights.dims[weights.rank - 2] &&
         qopt_shape_of(qopt_operand(s->scores, 1)).rank == scores.rank &&
         qopt_shape_of(qopt_operand(matmul, 1)).rank == weights.rank;
}

bool qopt_weighs_by_softmax(qopt_match *m) {
  spelling s;
  MlirOperation op = qopt_op_arg(m, 0);
  if (!match(op, &s))
    return false;
  return (!s.is_rounded && !s.is_shared) ||
         qopt_note_declined(m->b.context, "form-attention", op, "%s",
                            s.is_rounded
                                ? "the graph rounds the scores or the weights to less than f32"
                                : "something else reads the scores or the weights");
}

/// [batch, heads, queries, depth]. A bmm has merged the first two, and a mask or a strided operand
/// can be read in place only with them apart.
static qopt_shape query_shape(MlirValue query) {
  qopt_shape shape = qopt_shape_of(query), before = qopt_shape_of(qopt_skip_reshapes(query));
  qopt_dim rows = shape.dims[shape.rank - 2], depth = qopt_last_dim(shape);
  if (before.rank == 4 && before.dims[2] == rows && before.dims[3] == depth)
    return before;
  int heads = shape.rank > 2 ? shape.rank - 3 : 0;
  return (qopt_shape){4,
                      {qopt_shape_span(shape, 0, heads),
                       qopt_shape_span(shape, heads, shape.rank - 2), rows, depth}};
}

static MlirValue as_matrices(qopt_builder *b, MlirValue x, qopt_shape query) {
  qopt_shape shape = qopt_shape_of(x);
  return qopt_reshape(
      b, x,
      (qopt_shape){
          4, {query.dims[0], query.dims[1], shape.dims[shape.rank - 2], qopt_last_dim(shape)}});
}

MlirValue qopt_raised_attention(qopt_match *m) {
  qopt_builder *b = &m->b;
  MlirOperation matmul = qopt_op_arg(m, 0);
  spelling s;
  if (!match(matmul, &s))
    return QOPT_NO_VALUE;
  qopt_shape shape = query_shape(qopt_operand(s.scores, 0)), scores = shape;
  scores.dims[3] = s.keys;
  MlirValue mask = qopt_present(s.bias) ? s.bias : s.condition;
  if (s.condition_hides)
    mask = qopt_binary_with(b, QOPT_OP_XORI, mask, 1);
  qopt_attention_operands operands = {
      .query = qopt_reshape(b, qopt_operand(s.scores, 0), shape),
      .key = {qopt_transpose_matrix(b, as_matrices(b, qopt_operand(s.scores, 1), shape))},
      .value = {as_matrices(b, qopt_operand(matmul, 1), shape)},
      .mask = qopt_present(mask) ? qopt_reshape(b, mask, scores) : mask,
      .scale = s.scale,
      .nan_if_hidden = !s.is_safe};
  return qopt_reshape(b, qopt_attention_by_head(b, operands, QOPT_F32),
                      qopt_shape_of(qopt_result(matmul)));
}
