// Looking behind the operands of a product. Frontends widen them, subtract their zero points in the
// wider type and copy weights for each row of a batch, and all of that must be undone.
#include "dialect/constant.h"
#include "dialect/requirements.h"
#include "passes/match.h"
#include "passes/upstream/importer.h"

#include <math.h>

/// How many ops may lie between an operand and its codes.
enum { MAX_DEPTH = 32 };

/// A tensor that is `source` with each element repeated over a block. The blocks are single
/// elements or whole axes, so `source` has its rank. Without a source, it is absent.
typedef struct spread {
  MlirValue source;
  qopt_block block;
} spread;

typedef struct parts {
  spread codes, zero_point;
} parts;

static spread unrepeated(MlirValue x) {
  return (spread){x, qopt_block_along(qopt_shape_of(x).rank, -1, 0, 1)};
}

static bool is_coarse(qopt_block block) {
  for (int axis = 0; axis < block.rank; axis++)
    if (block.size[axis] != 1 && block.size[axis] != QOPT_WHOLE_AXIS)
      return false;
  return true;
}

/// Applies a reshape, transpose or broadcast. False if the blocks do not survive it.
static bool view(qopt_builder *b, MlirOperation op, spread *x) {
  if (!qopt_present(x->source))
    return true;
  qopt_shape from = qopt_shape_of(qopt_operand(op, 0)), to = qopt_shape_of(qopt_result(op));
  qopt_block block = x->block;
  if (qopt_kind(op) == QOPT_OP_TRANSPOSE) {
    for (int axis = 0; axis < to.rank; axis++)
      x->block.size[axis] = block.size[qopt_permutation_of(op).from[axis]];
    x->source = qopt_transpose(b, x->source, qopt_permutation_of(op));
    return true;
  }
  if (qopt_kind(op) == QOPT_OP_BROADCAST) {
    for (int axis = 0; axis < to.rank; axis++)
      x->block.size[axis] = qopt_shape_of(x->source).dims[axis] == 1 ? QOPT_WHOLE_AXIS : 1;
    for (int axis = 0; axis < to.rank; axis++)
      if (from.dims[axis] != 1 && from.dims[axis] != to.dims[axis])
        return false;
    return true;
  }
  if (qopt_count_of(x->source) == 1 || qopt_count_of(x->source) == qopt_shape_count(to))
    x->block =
        qopt_block_along(to.rank, -1, 0, qopt_count_of(x->source) == 1 ? QOPT_WHOLE_AXIS : 1);
  else if (!qopt_block_reshape(block, from, to, &x->block) || !is_coarse(x->block))
    return false;
  x->source = qopt_reshape(b, x->source, qopt_blocks_in(to, x->block));
  return true;
}

static parts take_apart(qopt_builder *b, MlirValue x, bool finds_zero, int depth) {
  MlirOperation op = qopt_producer(x);
  qopt_op_kind kind = depth < MAX_DEPTH ? qopt_kind(op) : QOPT_OP_UNKNOWN;
  parts whole = {unrepeated(x)};
  if (kind == QOPT_OP_RESHAPE || kind == QOPT_OP_TRANSPOSE || kind == QOPT_OP_BROADCAST) {
    parts found = take_apart(b, qopt_operand(op, 0), finds_zero, depth + 1);
    return view(b, op, &found.codes) && view(b, op, &found.zero_point) ? found : whole;
  }
  if (kind == QOPT_OP_CAST) {
    qopt_format from = qopt_format_of(qopt_operand(op, 0)), to = qopt_format_of(x);
    bool is_exact = from != QOPT_BOOL && qopt_format_contains(to, from) &&
                    qopt_format_is_float(from) == qopt_format_is_float(to);
    return is_exact ? take_apart(b, qopt_operand(op, 0), finds_zero, depth + 1) : whole;
  }
  if (kind != QOPT_OP_SUBI || !finds_zero || qopt_format_bits(qopt_format_of(x)) < 16)
    return whole;
  parts found = {take_apart(b, qopt_operand(op, 0), false, depth + 1).codes,
                 take_apart(b, qopt_operand(op, 1), false, depth + 1).codes};
  qopt_shape shape = qopt_shape_of(x);
  MlirValue *zero = &found.zero_point.source;
  double number;
  if (qopt_match_splat(*zero, &number) ||
      (qopt_count_of(*zero) == 1 && qopt_known_element(b->context, *zero, 0, &number))) {
    found.zero_point.block = qopt_whole_tensor(shape.rank);
    qopt_format format = number >= 0 && number <= UINT8_MAX        ? QOPT_U8
                         : fabs(number) <= -INT8_MIN && number < 0 ? QOPT_I8
                                                                   : qopt_format_of(*zero);
    *zero = number == 0
                ? QOPT_NO_VALUE
                : qopt_splat(b, format, qopt_blocks_in(shape, found.zero_point.block), number);
  }
  // A difference that can wrap is one only modulo 2^32, which is all that sums in i32 need.
  bool is_small = !qopt_present(*zero) || qopt_format_bits(qopt_format_of(*zero)) <= 8;
  return is_small || qopt_format_of(x) == QOPT_I32 ? found : whole;
}

qopt_offset_codes upstream_read_factor(qopt_builder *b, MlirValue x) {
  parts found = take_apart(b, x, true, 0);
  return (qopt_offset_codes){found.codes.source, found.zero_point.source};
}

bool upstream_can_multiply(qopt_offset_codes factor) {
  qopt_format format = qopt_format_of(factor.codes);
  return qopt_format_is_float(format) ? format != QOPT_F64 && format != QOPT_E8M0
                                      : format != QOPT_BOOL && qopt_format_bits(format) <= 8;
}

static double largest_difference(qopt_offset_codes factor) {
  const qopt_format_info *codes = qopt_format_describe(qopt_format_of(factor.codes));
  double low = 0, high = 0;
  if (qopt_present(factor.zero_point) && qopt_match_splat(factor.zero_point, &low)) {
    high = low;
  } else if (qopt_present(factor.zero_point)) {
    low = qopt_format_describe(qopt_format_of(factor.zero_point))->min;
    high = qopt_format_describe(qopt_format_of(factor.zero_point))->max;
  }
  return fmax(codes->max - low, high - codes->min);
}

bool upstream_sums_fit(upstream_importer *im, qopt_offset_codes x, qopt_offset_codes y,
                       qopt_dim terms, qopt_format format) {
  if (format != QOPT_I64)
    return format != QOPT_F64;
  int64_t most_terms = (int64_t)(INT32_MAX / (largest_difference(x) * largest_difference(y)));
  if (qopt_dim_is_static(terms) || most_terms == 0)
    return terms <= most_terms;
  qopt_label text = qopt_labelf("a product of bytes was compiled for sums of at most %lld terms",
                                (long long)most_terms);
  qopt_require(&im->b,
               (qopt_requirement){qopt_dim_sub(most_terms, terms), .is_assumed = true, text.text});
  return true;
}
