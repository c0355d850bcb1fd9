// Compound qopt ops, spelled with simple ones.
#include "dialect/attention.h"
#include "dialect/formulas.h"
#include "dialect/runtime_op.h"
#include "dialect/window.h"
#include "passes/export/export.h"

#include <math.h>

// ---- Bitcasts between widths ----

static int stored_bits(qopt_format format) {
  return (int)qopt_format_bytes(format, 8);
}

static qopt_format integer_like(qopt_format format) {
  return qopt_format_from_dlpack((DLDataType){kDLInt, stored_bits(format), 1});
}

/// The parts of each wide element lie along a second axis, lowest bits first.
static MlirValue bitcast(qopt_builder *b, MlirValue x, MlirValue result) {
  qopt_format from = qopt_format_of(x), to = qopt_format_of(result);
  bool splits = stored_bits(from) > stored_bits(to);
  int narrow = stored_bits(splits ? to : from), wide = stored_bits(splits ? from : to);
  qopt_shape parts = {2, {qopt_count_of(splits ? x : result), wide / narrow}};
  MlirValue shifts = qopt_binary_with(b, QOPT_OP_MULI, qopt_iota(b, parts, 1), narrow);
  qopt_block row = qopt_block_along(2, 1, QOPT_WHOLE_AXIS, 1);
  x = qopt_cast(b, qopt_bitcast(b, x, integer_like(from)), QOPT_I64);
  if (splits) {
    x = qopt_binary(b, QOPT_OP_SHRSI, qopt_broadcast_blocks(b, x, parts, row), shifts);
  } else {
    x = qopt_binary_with(b, QOPT_OP_ANDI, qopt_reshape(b, x, parts), ldexp(1, narrow) - 1);
    x = qopt_reduce(b, QOPT_SUM, qopt_binary(b, QOPT_OP_SHLI, x, shifts), row);
  }
  return qopt_reshape(b, qopt_bitcast(b, qopt_cast(b, x, integer_like(to)), to),
                      qopt_shape_of(result));
}

// ---- Reductions over blocks ----

/// Makes each block along `axis` an axis of its own. A short block is filled up first.
static MlirValue reduce_blocks(qopt_builder *b, qopt_reduce_kind kind, MlirValue x, int axis,
                               int64_t size) {
  qopt_shape shape = qopt_shape_of(x);
  qopt_dim length = shape.dims[axis], blocks = qopt_dim_ceil_div(length, size);
  const qopt_format_info *info = qopt_format_describe(qopt_format_of(x));
  MlirValue filler = qopt_splat(b, qopt_format_of(x), (qopt_shape){0},
                                kind != QOPT_MAX && kind != QOPT_MIN ? 0
                                : info->is_float ? (kind == QOPT_MAX ? -INFINITY : INFINITY)
                                                 : info->min);
  if (kind == QOPT_MIN && !info->is_float)
    filler = qopt_binary_with(b, QOPT_OP_XORI, filler, -1);
  x = qopt_pad(b, x, axis, 0, qopt_dim_sub(qopt_dim_mul(blocks, size), length), filler);
  shape.dims[axis] = blocks;
  qopt_shape split = {
      3, {qopt_shape_span(shape, 0, axis + 1), size, qopt_shape_span(shape, axis + 1, shape.rank)}};
  x = qopt_reduce(b, kind, qopt_reshape(b, x, split), qopt_block_along(3, 1, QOPT_WHOLE_AXIS, 1));
  return qopt_reshape(b, x, shape);
}

static MlirValue reduce(qopt_builder *b, MlirOperation op) {
  MlirValue x = qopt_operand(op, 0);
  qopt_block block = qopt_block_canonical(qopt_block_of(op), qopt_shape_of(x));
  bool has_whole_axis = false;
  for (int axis = 0; axis < block.rank; axis++) {
    has_whole_axis |= block.size[axis] == QOPT_WHOLE_AXIS;
    if (block.size[axis] > 1) {
      x = reduce_blocks(b, qopt_reduce_kind_of(op), x, axis, block.size[axis]);
      block.size[axis] = 1;
    }
  }
  if (qopt_same(x, qopt_operand(op, 0)))
    return QOPT_NO_VALUE;
  return has_whole_axis ? qopt_reduce(b, qopt_reduce_kind_of(op), x, block) : x;
}

// ---- Library ops ----

MlirValue export_values(qopt_builder *b, qopt_quantized q) {
  return qopt_present(q.scale) ? qopt_dequantize(b, q, QOPT_F32) : qopt_cast(b, q.codes, QOPT_F32);
}

MlirValue export_linear(qopt_builder *b, MlirOperation op) {
  qopt_quantized input = qopt_quantized_of(op, QOPT_ROLE_FIRST);
  qopt_quantized weight = qopt_quantized_of(op, QOPT_ROLE_SECOND);
  bool is_exact = qopt_format_of(qopt_result(op)) == QOPT_I32;
  MlirValue x = is_exact ? input.codes : export_values(b, input);
  return qopt_matmul_op(
      b, x, qopt_transpose_matrix(b, is_exact ? weight.codes : export_values(b, weight)));
}

MlirValue export_embedding_bag(qopt_builder *b, MlirOperation op) {
  qopt_bag_operands bag = qopt_bag_operands_of(op);
  qopt_dim num_bags = qopt_shape_of(qopt_result(op)).dims[0], count = qopt_count_of(bag.indices);
  MlirValue offsets = bag.offsets, rows = qopt_take(b, export_values(b, bag.table), 0, bag.indices);
  if (!bag.has_last_offset)
    offsets = qopt_pad(b, offsets, 0, 0, 1,
                       qopt_splat_dim(b, qopt_format_of(offsets), (qopt_shape){0}, count));
  MlirValue begins = qopt_slice(b, offsets, 0, 0, num_bags, 1);
  MlirValue ends = qopt_slice(b, offsets, 0, 1, num_bags, 1);

  qopt_shape column = {2, {count, 1}};
  MlirValue indices = qopt_reshape(b, bag.indices, column);
  MlirValue is_kept =
      qopt_compare(b, QOPT_CMPI_NE, indices,
                   qopt_splat_int(b, qopt_format_of(indices), column, bag.padding_index));
  if (qopt_present(bag.weights))
    rows = qopt_binary_broadcast(b, QOPT_OP_MULF, rows, qopt_reshape(b, bag.weights, column));
  if (bag.padding_index >= 0)
    rows = qopt_select(b, qopt_broadcast_to(b, is_kept, qopt_shape_of(rows)), rows,
                       qopt_splat_like(b, rows, 0));
  MlirValue sums = export_segment_sums(b, rows, begins, ends);
  if (!bag.mean)
    return sums;
  MlirValue terms = export_segment_sums(b, qopt_cast(b, is_kept, QOPT_F32), begins, ends);
  return qopt_binary_broadcast(b, QOPT_OP_DIVF, sums, qopt_clamp(b, terms, 1, INFINITY));
}

/// Keys or values in f32, with a copy for each of the `heads` that share them.
static MlirValue by_head(qopt_builder *b, qopt_attention_input input, qopt_dim heads) {
  qopt_quantized q = {input.codes, input.scale, input.zero_point,
                      qopt_quantizer_for(qopt_format_of(input.codes), qopt_whole_tensor(4))};
  if (qopt_present(q.zero_point))
    q.zero_point = qopt_cast(b, q.zero_point, QOPT_I32);
  qopt_shape shape = qopt_shape_of(q.codes);
  qopt_block group = qopt_block_along(4, 1, qopt_dim_exact_div(heads, shape.dims[1]), 1);
  shape.dims[1] = heads;
  return qopt_broadcast_blocks(b, export_values(b, q), shape, group);
}

MlirValue export_attention(qopt_builder *b, MlirOperation op) {
  qopt_attention_operands a = qopt_attention_operands_of(op);
  qopt_dim heads = qopt_shape_of(a.query).dims[1];
  MlirValue keys = qopt_transpose_matrix(b, by_head(b, a.key, heads));
  MlirValue scores = qopt_matmul_op(b, qopt_cast(b, a.query, QOPT_F32), keys);
  scores = qopt_binary_with(b, QOPT_OP_MULF, scores, a.scale);
  qopt_shape shape = qopt_shape_of(scores);
  MlirValue hidden = qopt_splat_like(b, scores, -INFINITY);
  if (qopt_present(a.mask))
    scores = qopt_format_of(a.mask) == QOPT_BOOL
                 ? qopt_select(b, a.mask, scores, hidden)
                 : qopt_binary(b, QOPT_OP_ADDF, scores, qopt_cast(b, a.mask, QOPT_F32));
  if (a.is_causal) {
    MlirValue key = qopt_iota(b, shape, 3), query = qopt_iota(b, shape, 2);
    scores = qopt_select(b, qopt_compare(b, QOPT_CMPI_LE, key, query), scores, hidden);
  }
  MlirValue weights = qopt_softmax(b, scores, qopt_block_along(4, 3, QOPT_WHOLE_AXIS, 1));
  if (!a.nan_if_hidden) {
    MlirValue is_hidden = qopt_compare(b, QOPT_CMPF_EQ, scores, hidden);
    weights = qopt_select(b, is_hidden, qopt_splat_like(b, weights, 0), weights);
  }
  return qopt_transpose(b, qopt_matmul_op(b, weights, by_head(b, a.value, heads)),
                        qopt_swap_axes(4, 1, 2));
}

MlirValue export_decompose(qopt_builder *b, MlirOperation op) {
  const qopt_runtime_op *hooks = qopt_hooks_of(qopt_kind(op));
  switch (qopt_kind(op)) {
  case QOPT_OP_BITCAST:
    return qopt_class(op) == QOPT_CLASS_ELEMENTWISE
               ? QOPT_NO_VALUE
               : bitcast(b, qopt_operand(op, 0), qopt_result(op));
  case QOPT_OP_REDUCE:
    return reduce(b, op);
  default:
    return hooks && hooks->decompose ? hooks->decompose(b, op) : QOPT_NO_VALUE;
  }
}
