// qopt-arrange-experts: chooses how each qopt.experts delivers its columns and holds its weights.
//
//   y = f(experts(x, w)); gate = y[:, :n]; up = y[:, n:]   =>   y = experts(x, w) {interleave}
//                                                               gate = f(even runs of y)
//                                                               up = f(odd runs of y)
//
// One tile then holds both gate and up, so that the epilogue can combine them. f works element by
// element, as a cast or a bias does.
#include "dialect/experts.h"
#include "passes/cleanup.h"
#include "passes/passes.h"
#include "runtime/abi.h"

static const char rewrite_name[] = "interleave-gate";

static bool keeps_columns(MlirOperation op) {
  return qopt_class(op) == QOPT_CLASS_ELEMENTWISE ||
         (qopt_kind(op) == QOPT_OP_RESHAPE &&
          qopt_last_dim(qopt_shape_of(qopt_result(op))) ==
              qopt_last_dim(qopt_shape_of(qopt_operand(op, 0))));
}

/// Whether the only users of `value` are a slice of each half of its columns.
static bool find_halves(MlirValue value, MlirOperation halves[2]) {
  qopt_shape shape = qopt_shape_of(value);
  qopt_dim width = qopt_dim_exact_div(qopt_last_dim(shape), 2);
  halves[0] = halves[1] = QOPT_NO_OP;
  QOPT_EACH_USE(use, value) {
    MlirOperation slice = mlirOpOperandGetOwner(use);
    qopt_dim start = qopt_as_dim(qopt_attr(slice, "start"));
    if (qopt_kind(slice) != QOPT_OP_SLICE || qopt_axis_of(slice) != shape.rank - 1 ||
        qopt_int_of(slice, "step", 1) != 1 || (start != 0 && start != width) ||
        qopt_last_dim(qopt_shape_of(qopt_result(slice))) != width ||
        qopt_present(halves[start != 0]))
      return false;
    halves[start != 0] = slice;
  }
  return qopt_present(halves[0]) && qopt_present(halves[1]);
}

/// Replaces one half, given the product that interleaves. `whole` is the one that did not.
static void rebuild_half(qopt_context *context, MlirValue whole, MlirValue interleaved,
                         MlirOperation half) {
  enum { RUN = QOPT_INTERLEAVED_COLUMNS };
  qopt_builder builder = qopt_builder_before(context, half), *b = &builder;
  qopt_dim start = qopt_as_dim(qopt_attr(half, "start"));
  qopt_shape shape = qopt_shape_of(whole);
  qopt_dim width = shape.dims[1] = qopt_last_dim(qopt_shape_of(qopt_result(half)));
  qopt_shape runs = {2, {qopt_dim_exact_div(qopt_count_of(whole), 2 * RUN), 2 * RUN}};
  MlirValue part = qopt_slice(b, qopt_reshape(b, interleaved, runs), 1, start ? RUN : 0, RUN, 1);
  part = qopt_reshape(b, part, shape);
  while (!qopt_same(whole, qopt_operand(half, 0))) {
    MlirOperation op = qopt_only_user(whole);
    shape = qopt_shape_of(qopt_result(op));
    shape.dims[shape.rank - 1] = width;
    b->loc = mlirOperationGetLocation(op);
    MlirValue operands[3];
    for (int i = 0; i < qopt_num_operands(op); i++)
      operands[i] = qopt_same(qopt_operand(op, i), whole)
                        ? part
                        : qopt_slice(b, qopt_operand(op, i), shape.rank - 1, start, width, 1);
    part = qopt_build_like(b, op, operands, shape);
    whole = qopt_result(op);
  }
  mlirValueReplaceAllUsesOfWith(qopt_result(half), part);
}

/// Returns the op that takes the place of `op`, or `op` itself.
static MlirOperation interleave(qopt_context *context, MlirOperation op) {
  qopt_experts_operands operands = qopt_experts_operands_of(op);
  MlirValue last = qopt_result(op);
  while (qopt_present(qopt_only_user(last)) && keeps_columns(qopt_only_user(last)))
    last = qopt_result(qopt_only_user(last));
  MlirOperation halves[2];
  if (operands.interleaves || !find_halves(last, halves))
    return op;
  qopt_dim width = qopt_last_dim(qopt_shape_of(qopt_result(halves[0])));
  if (!qopt_dim_divides(QOPT_MATMUL_TILE_COLUMNS, width)) {
    qopt_note_declined(context, rewrite_name, op, "the width %s is not a multiple of %d",
                       qopt_print_dim(width).text, QOPT_MATMUL_TILE_COLUMNS);
    return op;
  }
  qopt_note_applied(context, rewrite_name, op);
  qopt_builder b = qopt_builder_before(context, op);
  operands.interleaves = true;
  MlirValue interleaved = qopt_experts(&b, operands);
  for (int i = 0; i < 2; i++)
    rebuild_half(context, qopt_result(op), interleaved, halves[i]);
  return qopt_producer(interleaved);
}

bool qopt_pass_arrange_experts(qopt_context *context, MlirOperation module) {
  QOPT_EACH_GRAPH(function, module) {
    bool has_experts = false;
    QOPT_EACH_OP(op, qopt_body(function)) {
      if (qopt_kind(op) != QOPT_OP_EXPERTS)
        continue;
      has_experts = true;
      MlirOperation kept =
          qopt_rewrite_is_enabled(context, rewrite_name) ? interleave(context, op) : op;
      if (!qopt_rewrite_is_enabled(context, "pack-experts"))
        qopt_set_attr(kept, "unpacked", qopt_flag_attr(context->mlir, true));
    }
    if (has_experts)
      qopt_remove_dead_ops(qopt_body(function));
  }
  return true;
}
