#include "dialect/quantized.h"
#include "passes/cleanup.h"
#include "passes/fuse/fuse.h"

#include <string.h>

enum {
  SERIAL_ELEMENTS = 1 << 16, ///< A longer reduction to one value is worth sharing among threads.
  PARTIAL_ELEMENTS = 1 << 13,
  PARTIAL_LINES = 256, ///< The lines in each part of a long reduction down the columns.
  MANY_GPU_ROWS = 128,
  NARROWEST_PART = 8 ///< A concat with narrower parts cannot be read as whole vectors.
};

MlirValue qopt_copy_for_fusion(qopt_builder *b, MlirValue value) {
  if (qopt_present(qopt_producer(value)))
    b->loc = mlirValueGetLocation(value);
  return qopt_build(b, "qopt.cast", QOPT_OPERANDS(value), QOPT_RESULT(mlirValueGetType(value)));
}

// ---- Reductions ----

/// On a GPU, a reduction that is too long for one block of threads first leaves partial results.
static void share_among_blocks(qopt_builder *b, MlirOperation op) {
  qopt_reduction r;
  qopt_reduction_of(op, &r);
  int64_t longest = b->context->target->longest_row;
  bool is_long = r.length > longest / (r.inner == 1 ? 1 : QOPT_NARROWEST_STRIP);
  // A dynamic length is most likely short if there are many such rows.
  bool has_many_rows = r.outer >= MANY_GPU_ROWS;
  if (!is_long || r.is_ragged || (!qopt_dim_is_static(r.length) && has_many_rows))
    return;
  qopt_dim part = r.inner == 1 ? PARTIAL_ELEMENTS : PARTIAL_LINES;
  // Parts that are whole lines keep the reduction in the kernel that computes those lines.
  qopt_dim line = qopt_last_dim(qopt_shape_of(qopt_operand(op, 0)));
  if (r.inner == 1 && line >= PARTIAL_LINES && line <= longest && line != r.length)
    part = line;
  qopt_reduce_kind kind = qopt_reduce_kind_of(op);
  MlirValue source =
      qopt_reshape(b, qopt_operand(op, 0), (qopt_shape){3, {r.outer, r.length, r.inner}});
  MlirValue total =
      qopt_reduce(b, kind, qopt_reduce(b, kind, source, (qopt_block){3, {1, part, 1}}),
                  (qopt_block){3, {1, QOPT_WHOLE_AXIS, 1}});
  qopt_replace_op(op, qopt_reshape(b, total, qopt_shape_of(qopt_result(op))));
  qopt_builder next = qopt_builder_before(b->context, qopt_producer(total));
  if (qopt_dim_is_static(r.length))
    share_among_blocks(&next, qopt_producer(total));
}

/// Kernels reduce one run of axes at a time. A reduction to one value first leaves partial results.
static void split_reduction(qopt_builder *b, MlirOperation op) {
  MlirValue source = qopt_operand(op, 0);
  qopt_shape shape = qopt_shape_of(source);
  qopt_block block = qopt_block_canonical(qopt_block_of(op), shape);
  int first = 0, last = shape.rank - 1;
  while (first < last && block.size[first] == 1)
    first++;
  while (first < last && block.size[last] == 1)
    last--;

  qopt_reduction reduction;
  qopt_block early, late = block;
  if (!qopt_reduction_of(op, &reduction)) {
    early = qopt_block_along(shape.rank, first, block.size[first], 1);
    late.size[first] = 1;
  } else if (b->context->target->bounds_reductions) {
    share_among_blocks(b, op);
    return;
  } else if (qopt_count_of(qopt_result(op)) == 1 && reduction.length > SERIAL_ELEMENTS &&
             (first < last || qopt_dim_is_static(reduction.length))) {
    early =
        qopt_block_along(shape.rank, last, first < last ? QOPT_WHOLE_AXIS : PARTIAL_ELEMENTS, 1);
  } else {
    return;
  }
  qopt_reduce_kind kind = qopt_reduce_kind_of(op);
  MlirValue partial = qopt_reduce(b, kind, source, early),
            total = qopt_reduce(b, kind, partial, late);
  qopt_replace_op(op, total);
  if (b->context->target->bounds_reductions) {
    qopt_builder first_step = qopt_builder_before(b->context, qopt_producer(partial));
    share_among_blocks(&first_step, qopt_producer(partial));
  }
  if (b->context->target->bounds_reductions ||
      !qopt_reduction_of(qopt_producer(total), &reduction)) {
    qopt_builder next = qopt_builder_before(b->context, qopt_producer(total));
    split_reduction(&next, qopt_producer(total));
  }
}

// ---- Segments ----

/// If a linear's users are all ranges of its columns, it can deliver each separately.
static void mark_segments(qopt_builder *b, MlirOperation linear) {
  int last = qopt_shape_of(qopt_result(linear)).rank - 1;
  QOPT_EACH_USE(use, qopt_result(linear)) {
    MlirOperation slice = mlirOpOperandGetOwner(use);
    if (qopt_kind(slice) != QOPT_OP_SLICE || qopt_axis_of(slice) != last ||
        qopt_int_of(slice, "step", 1) != 1 || qopt_int_of(slice, "start", -1) < 0 ||
        !qopt_dim_is_static(qopt_last_dim(qopt_shape_of(qopt_result(slice)))))
      return;
  }
  QOPT_EACH_USE(use, qopt_result(linear))
    qopt_set_attr(mlirOpOperandGetOwner(use), "segment", qopt_flag_attr(b->mlir, true));
}

// ---- Values that must be in memory ----

static void place_concat(qopt_context *context, MlirOperation concat) {
  if (qopt_is_placed(concat) || qopt_format_bits(qopt_format_of(qopt_result(concat))) < 6)
    return;
  qopt_builder b = qopt_builder_before(context, concat);
  for (int i = 0; i < qopt_num_operands(concat); i++)
    mlirOperationSetOperand(concat, i, qopt_copy_for_fusion(&b, qopt_operand(concat, i)));
  qopt_set_attr(concat, "placed", qopt_flag_attr(b.mlir, true));
}

static bool has_narrow_parts(MlirOperation concat) {
  for (int i = 0; i < qopt_num_operands(concat); i++) {
    qopt_shape shape = qopt_shape_of(qopt_operand(concat, i));
    if (!qopt_dim_divides(NARROWEST_PART, qopt_shape_span(shape, qopt_axis_of(concat), shape.rank)))
      return true;
  }
  return false;
}

static bool is_dense(const qopt_layout *layout) {
  return qopt_layout_stride(layout, 0, layout->shape.rank) == 1;
}

/// The matmul kernels take any strides for rows and columns, if 4-bit matrices start on bytes.
static bool suits_matmul(const qopt_layout *layout, int batch_rank) {
  bool is_nibbles = qopt_format_bits(qopt_format_of(layout->base)) == 4;
  return qopt_layout_stride(layout, batch_rank, layout->shape.rank - 1) != QOPT_DIM_INVALID &&
         (!is_nibbles || qopt_dim_divides(2, layout->offset));
}

/// Whether `value` is something that memory holds anyway, or a kernel's result could be.
static bool is_storable(MlirValue value) {
  MlirOperation op = qopt_producer(value);
  qopt_op_kind kind = qopt_kind(op);
  return qopt_class(op) != QOPT_CLASS_VIEW || qopt_is_segment(op) || qopt_is_placed(op) ||
         kind == QOPT_OP_CONCAT || kind == QOPT_OP_GATHER;
}

static MlirValue skip_bitcasts(MlirValue value) {
  MlirOperation op = qopt_producer(value);
  return qopt_rereads_memory(op) ? skip_bitcasts(qopt_layout_of(qopt_operand(op, 0)).base) : value;
}

static bool is_given(MlirValue value) {
  qopt_op_kind kind = qopt_kind(qopt_producer(value));
  return mlirValueIsABlockArgument(value) || kind == QOPT_OP_CONSTANT || kind == QOPT_OP_SPLAT;
}

typedef struct claim {
  const void *key; ///< A buffer that a result of the function already is.
} claim;

/// A result must be the whole of a buffer that this call fills, and the only result to be so.
static bool can_be_result(const qopt_layout *layout, claim **claimed) {
  MlirValue owner = skip_bitcasts(layout->base);
  if (!is_dense(layout) || is_given(owner) || hmgeti(*claimed, owner.ptr) >= 0 ||
      qopt_dim_mul(qopt_shape_count(layout->shape),
                   qopt_format_bytes(qopt_format_of(layout->base), 2)) !=
          qopt_dim_mul(qopt_count_of(owner), qopt_format_bytes(qopt_format_of(owner), 2)))
    return false;
  hmputs(*claimed, (claim){owner.ptr});
  return true;
}

static bool can_use_in_place(MlirOperation user, MlirValue value, const qopt_layout *layout,
                             claim **claimed) {
  if (!is_storable(layout->base))
    return false;
  if (qopt_kind(user) == QOPT_OP_RETURN)
    return can_be_result(layout, claimed);
  if (qopt_kind(user) == QOPT_OP_ATTENTION && layout->shape.rank == 4)
    return layout->strides[3] == 1 || layout->shape.dims[3] == 1;
  if (qopt_kind(user) == QOPT_OP_EXPERTS) {
    if (qopt_same(value, qopt_quantized_of(user, QOPT_ROLE_SECOND).codes))
      return suits_matmul(layout, 1) &&
             (qopt_format_bits(qopt_format_of(value)) != 4 || layout->shape.dims[0] == 1 ||
              qopt_dim_divides(2, layout->strides[0]));
  } else if (qopt_is_product(user)) {
    qopt_quantized input = qopt_quantized_of(user, QOPT_ROLE_FIRST);
    qopt_quantized weight = qopt_quantized_of(user, QOPT_ROLE_SECOND);
    if (qopt_same(value, input.codes) || qopt_same(value, weight.codes))
      return qopt_kind(user) == QOPT_OP_CONV ||
             suits_matmul(layout, qopt_shape_of(weight.codes).rank - 2);
  }
  bool is_nibbles = qopt_format_bits(qopt_format_of(value)) == 4;
  return is_dense(layout) && (!is_nibbles || qopt_dim_divides(2, layout->offset));
}

static void put_operands_in_memory(qopt_context *context, MlirOperation user, claim **claimed) {
  for (int i = 0; i < qopt_num_operands(user); i++) {
    MlirValue value = qopt_operand(user, i);
    if (qopt_type_problem(mlirValueGetType(value)) || qopt_count_of(value) == 0)
      continue;
    qopt_layout layout = qopt_layout_of(value);
    qopt_builder b = qopt_builder_before(context, user);
    if (!can_use_in_place(user, value, &layout, claimed))
      mlirOperationSetOperand(user, i, qopt_copy_for_fusion(&b, value));
    else if (qopt_present(qopt_produced_by(layout.base, QOPT_OP_CONCAT)))
      place_concat(context, qopt_producer(layout.base));
  }
}

/// What has no elements needs no computing.
static bool replace_if_empty(qopt_builder *b, MlirOperation op) {
  if (!qopt_is_pure(op) || qopt_kind(op) == QOPT_OP_SPLAT || qopt_count_of(qopt_result(op)) != 0)
    return false;
  qopt_replace_op(op, qopt_splat_like(b, qopt_result(op), 0));
  return true;
}

void qopt_prepare_for_fusion(qopt_context *context, MlirOperation function) {
  MlirBlock body = qopt_body(function);
  QOPT_EACH_OP(op, body) {
    qopt_builder b = qopt_builder_before(context, op);
    if (!replace_if_empty(&b, op) && qopt_kind(op) == QOPT_OP_REDUCE)
      split_reduction(&b, op);
  }
  MlirOperation results = mlirBlockGetTerminator(body);
  for (int i = 0; context->target->writes_swizzles && i < qopt_num_operands(results); i++) {
    qopt_builder b = qopt_builder_before(context, results);
    if (!qopt_type_problem(mlirValueGetType(qopt_operand(results, i))))
      mlirOperationSetOperand(results, i, qopt_place_swizzled(&b, qopt_operand(results, i)));
  }
  qopt_remove_dead_ops(body);

  claim *claimed = NULL;
  QOPT_EACH_OP(op, body) {
    qopt_builder b = qopt_builder_before(context, op);
    qopt_op_class op_class = qopt_class(op);
    if (qopt_kind(op) == QOPT_OP_CONCAT && has_narrow_parts(op))
      place_concat(context, op);
    if (op_class == QOPT_CLASS_OTHER || op_class >= QOPT_CLASS_QUANTIZER)
      put_operands_in_memory(context, op, &claimed);
    if (qopt_kind(op) == QOPT_OP_LINEAR)
      mark_segments(&b, op);
    if (qopt_kind(op) == QOPT_OP_STRIDED)
      qopt_set_attr(function, "qopt.strided", qopt_flag_attr(b.mlir, true));
  }
  hmfree(claimed);
}
