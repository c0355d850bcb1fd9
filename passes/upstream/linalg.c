// linalg on tensors. Named ops and linalg.generic are alike here: indexing maps, and a body.
// Each operand becomes a tensor with an axis for each loop, and the body then runs on tensors.
#include "dialect/formulas.h"
#include "passes/upstream/importer.h"

#include <mlir-c/AffineExpr.h>
#include <mlir-c/AffineMap.h>
#include <mlir-c/Dialect/Linalg.h>

/// How one axis of an operand is indexed: `loop floordiv divisor`, or with no loop, at `divisor`.
typedef struct subscript {
  int loop;
  int64_t divisor;
} subscript;

typedef struct access {
  MlirValue tensor;
  int rank;
  subscript at[QOPT_MAX_RANK];
  unsigned loops; ///< A bit for each loop that it depends on.
} access;

typedef struct structured_op {
  upstream_importer *im;
  MlirOperation op;
  qopt_shape loops;
  access *operands; ///< stb_ds array.
  int num_inputs;
} structured_op;

// ---- Indexing maps ----

static bool read_subscript(MlirAffineExpr expr, subscript *found) {
  *found = (subscript){-1, 1};
  if (mlirAffineExprIsAFloorDiv(expr) &&
      mlirAffineExprIsAConstant(mlirAffineBinaryOpExprGetRHS(expr))) {
    found->divisor = mlirAffineConstantExprGetValue(mlirAffineBinaryOpExprGetRHS(expr));
    expr = mlirAffineBinaryOpExprGetLHS(expr);
  }
  if (mlirAffineExprIsAConstant(expr)) {
    found->divisor = mlirAffineConstantExprGetValue(expr);
    return found->divisor >= 0;
  }
  if (mlirAffineExprIsADim(expr))
    found->loop = (int)mlirAffineDimExprGetPosition(expr);
  return found->loop >= 0 && found->divisor > 0;
}

/// Also learns the lengths of the loops that index the operand directly.
static bool read_access(structured_op *s, MlirAffineMap map, MlirValue old) {
  access a = {upstream_tensor(s->im, old), (int)mlirAffineMapGetNumResults(map)};
  if (!qopt_present(a.tensor))
    return false;
  for (int axis = 0; axis < a.rank; axis++) {
    subscript *at = &a.at[axis];
    if (!read_subscript(mlirAffineMapGetResult(map, axis), at) ||
        (at->loop >= 0 && a.loops >> at->loop & 1)) {
      upstream_decline(s->im, "each subscript must be a number or a loop of its own, which may be "
                              "divided by a number");
      return false;
    }
    if (at->loop < 0)
      continue;
    a.loops |= 1U << at->loop;
    qopt_dim length = qopt_shape_of(a.tensor).dims[axis], *loop = &s->loops.dims[at->loop];
    if (at->divisor == 1 && *loop == QOPT_DIM_INVALID)
      *loop = length;
    else if (at->divisor == 1 && !upstream_equate(s->im, *loop, length))
      return false;
  }
  arrput(s->operands, a);
  return true;
}

static bool read_accesses(structured_op *s, MlirAttribute maps) {
  s->loops.rank =
      (int)mlirAffineMapGetNumDims(mlirAffineMapAttrGetValue(mlirArrayAttrGetElement(maps, 0)));
  if (s->loops.rank > QOPT_MAX_RANK) {
    upstream_decline(s->im, "it has more than %d loops", QOPT_MAX_RANK);
    return false;
  }
  for (int loop = 0; loop < s->loops.rank; loop++)
    s->loops.dims[loop] = QOPT_DIM_INVALID;
  for (int i = 0; i < qopt_num_operands(s->op); i++)
    if (!read_access(s, mlirAffineMapAttrGetValue(mlirArrayAttrGetElement(maps, i)),
                     qopt_operand(s->op, i)))
      return false;
  return qopt_shape_count(s->loops) != QOPT_DIM_INVALID;
}

/// The loops' lengths, with 1 for those outside the bit set.
static qopt_shape only_loops(qopt_shape loops, unsigned kept) {
  for (int loop = 0; loop < loops.rank; loop++)
    loops.dims[loop] = kept >> loop & 1 ? loops.dims[loop] : 1;
  return loops;
}

/// The operand's axes in the order of their loops.
static qopt_permutation loop_order(const structured_op *s, const access *a) {
  qopt_permutation order = {0};
  for (int loop = -1; loop < s->loops.rank; loop++)
    for (int axis = 0; axis < a->rank; axis++)
      if (a->at[axis].loop == loop)
        order.from[order.rank++] = axis;
  return order;
}

static MlirValue to_loops(structured_op *s, const access *a) {
  qopt_builder *b = &s->im->b;
  qopt_block block = qopt_block_along(s->loops.rank, -1, 0, 1);
  MlirValue x = a->tensor;
  for (int axis = 0; axis < a->rank; axis++) {
    subscript at = a->at[axis];
    if (at.loop >= 0)
      block.size[at.loop] = at.divisor;
    x = at.loop < 0
            ? qopt_slice(b, x, axis, at.divisor, 1, 1)
            : qopt_slice(b, x, axis, 0, qopt_dim_ceil_div(s->loops.dims[at.loop], at.divisor), 1);
  }
  return qopt_broadcast_blocks(b, qopt_transpose(b, x, loop_order(s, a)),
                               only_loops(s->loops, a->loops), block);
}

static MlirValue from_loops(structured_op *s, const access *a, MlirValue x) {
  qopt_permutation order = loop_order(s, a);
  qopt_shape shape = qopt_shape_of(a->tensor), sorted = shape;
  for (int axis = 0; axis < a->rank; axis++) {
    if (a->at[axis].loop < 0 ? shape.dims[axis] != 1 : a->at[axis].divisor != 1)
      return upstream_decline(s->im, "it does not write each element of its result");
    sorted.dims[axis] = shape.dims[order.from[axis]];
  }
  qopt_builder *b = &s->im->b;
  x = qopt_reshape(b, qopt_broadcast_to(b, x, only_loops(s->loops, a->loops)), sorted);
  return qopt_transpose(b, x, qopt_invert_permutation(order));
}

// ---- The body ----

static MlirValue body_op(structured_op *s, MlirOperation op) {
  if (upstream_is(op, "linalg.index")) {
    int loop = (int)qopt_int_of(op, "dim", 0);
    return qopt_iota(&s->im->b, only_loops(s->loops, 1U << loop), loop);
  }
  if (upstream_is(op, "tensor.extract"))
    return upstream_tensor_op(s->im, op);
  if (mlirOperationGetNumResults(op) != 1 || mlirTypeIsAShaped(mlirValueGetType(qopt_result(op))))
    return upstream_decline(s->im, "qopt has nothing like %s", qopt_op_name(op));
  return upstream_elementwise(s->im, op);
}

static bool note_assertion(upstream_importer *im, MlirOperation op) {
  MlirValue both[] = {upstream_tensor(im, qopt_operand(op, 0)), im->asserted};
  if (qopt_present(both[0]) && upstream_is_uniformly(both[0], 1))
    return true;
  bool is_first = !qopt_present(im->asserted);
  if (!upstream_align(im, both, is_first ? 1 : 2))
    return false;
  im->asserted = is_first ? both[0] : qopt_binary(&im->b, QOPT_OP_ANDI, both[0], both[1]);
  return true;
}

static bool run_body(structured_op *s) {
  MlirBlock body = qopt_body(s->op);
  for (intptr_t i = 0; i < mlirBlockGetNumArguments(body); i++) {
    MlirValue x = to_loops(s, &s->operands[i]);
    hmput(s->im->tensors, mlirBlockGetArgument(body, i).ptr, x);
  }
  QOPT_EACH_OP(op, body) {
    if (upstream_is(op, "cf.assert") && !note_assertion(s->im, op))
      return false;
    if (upstream_is(op, "linalg.yield") || upstream_is(op, "cf.assert") ||
        !upstream_is_needed(op) ||
        (mlirOperationGetNumResults(op) == 1 && upstream_compute_size(s->im, op)))
      continue;
    MlirValue x = body_op(s, op);
    if (!qopt_present(x))
      return false;
    hmput(s->im->tensors, qopt_result(op).ptr, x);
  }
  return true;
}

/// An assertion that no tensor.extract has taken over is checked by reading each element of a
/// result at an index, which is out of range where the assertion does not hold.
static MlirValue checked(upstream_importer *im, MlirValue x) {
  qopt_builder *b = &im->b;
  MlirValue both[] = {x, im->asserted};
  if (!qopt_present(im->asserted))
    return x;
  if (!upstream_align(im, both, 2))
    return QOPT_NO_VALUE;
  qopt_shape shape = qopt_shape_of(both[0]), column = {2, {qopt_shape_count(shape), 1}};
  MlirValue index = qopt_binary_with(b, QOPT_OP_SUBI, qopt_cast(b, both[1], QOPT_I64), 1);
  return qopt_reshape(
      b, qopt_gather(b, qopt_reshape(b, both[0], column), qopt_reshape(b, index, column), 1),
      shape);
}

// ---- Reductions ----

static MlirValue reduce(structured_op *s, const upstream_reduction *how, unsigned reduced) {
  qopt_builder *b = &s->im->b;
  MlirValue old = how->term;
  MlirOperation product = qopt_producer(old);
  MlirValue x = upstream_tensor(s->im, old), total = QOPT_NO_VALUE;
  if (!qopt_present(x))
    return x;
  qopt_format format = qopt_format_of(x);
  if (how->kind == QOPT_SUM &&
      (upstream_is(product, "arith.mulf") || upstream_is(product, "arith.muli"))) {
    MlirValue left = upstream_tensor(s->im, qopt_operand(product, 0));
    MlirValue right = upstream_tensor(s->im, qopt_operand(product, 1));
    total = upstream_contraction(s->im, left, right, s->loops, reduced);
  }
  if (qopt_present(total))
    return total;

  x = qopt_broadcast_to(b, x, s->loops);
  if (how->skips_nan)
    x = qopt_select(b, qopt_compare(b, QOPT_CMPF_UNORDERED, x, x),
                    qopt_splat_like(b, x, how->identity), x);
  if (how->kind == QOPT_SUM && qopt_format_bits(format) < 32)
    x = qopt_cast(b, x, qopt_format_is_float(format) ? QOPT_F32 : QOPT_I32);
  qopt_block block = {s->loops.rank};
  for (int loop = 0; loop < block.rank; loop++)
    block.size[loop] = reduced >> loop & 1 ? QOPT_WHOLE_AXIS : 1;
  return qopt_reduce(b, how->kind, x, block);
}

static MlirValue reduction(structured_op *s, int index, unsigned reduced) {
  if (qopt_present(s->im->asserted))
    return upstream_decline(s->im, "qopt checks no assertion on the terms of a reduction");
  upstream_reduction r;
  MlirValue total =
      upstream_read_reduction(s->im, s->op, index, &r) ? reduce(s, &r, reduced) : QOPT_NO_VALUE;
  MlirValue accumulator = mlirBlockGetArgument(qopt_body(s->op), s->num_inputs + index);
  return qopt_present(total)
             ? upstream_add_initial(s->im, &r, upstream_tensor(s->im, accumulator), total)
             : total;
}

// ---- Ops ----

static bool convert(structured_op *s, MlirAttribute maps) {
  if (!read_accesses(s, maps) || !run_body(s))
    return false;
  MlirOperation yield = mlirBlockGetTerminator(qopt_body(s->op));
  MlirValue *results = NULL;
  for (int i = 0; i < qopt_num_operands(yield) && i == arrlen(results); i++) {
    const access *output = &s->operands[s->num_inputs + i];
    unsigned reduced = ((1U << s->loops.rank) - 1) & ~output->loops;
    if (!qopt_present(mlirValueGetFirstUse(mlirOperationGetResult(s->op, i)))) {
      arrput(results, output->tensor); // Nothing will read it.
      continue;
    }
    MlirValue x = reduced ? reduction(s, i, reduced)
                          : checked(s->im, upstream_tensor(s->im, qopt_operand(yield, i)));
    x = qopt_present(x) ? from_loops(s, output, x) : x;
    if (qopt_present(x))
      arrput(results, x);
  }
  bool has_all = arrlen(results) == qopt_num_operands(yield);
  for (ptrdiff_t i = 0; has_all && i < arrlen(results); i++)
    hmput(s->im->tensors, mlirOperationGetResult(s->op, i).ptr, results[i]);
  arrfree(results);
  return has_all;
}

static bool softmax(upstream_importer *im, MlirOperation op) {
  MlirValue x = upstream_tensor(im, qopt_operand(op, 0));
  qopt_format format = upstream_format(mlirValueGetType(qopt_result(op)));
  if (!qopt_present(x) || !format || !qopt_format_is_float(format))
    return false;
  qopt_block line = qopt_block_along(qopt_shape_of(x).rank, (int)qopt_int_of(op, "dimension", 0),
                                     QOPT_WHOLE_AXIS, 1);
  x = qopt_softmax(&im->b, qopt_cast(&im->b, x, format == QOPT_F64 ? format : QOPT_F32), line);
  x = qopt_cast(&im->b, x, format);
  hmput(im->tensors, qopt_result(op).ptr, x);
  return true;
}

bool upstream_linalg_op(upstream_importer *im, MlirOperation op) {
  int num_results = (int)mlirOperationGetNumResults(op);
  if (num_results > 0 && upstream_is(op, "linalg.softmax"))
    return softmax(im, op);
  MlirAttribute maps = mlirLinalgGetIndexingMapsAttribute(op);
  if (num_results == 0 || !qopt_present(maps))
    return qopt_present(upstream_decline(im, "it is not a structured op on tensors"));
  if (upstream_slides(maps))
    return upstream_sliding_op(im, op, maps);
  structured_op s = {im, op, .num_inputs = qopt_num_operands(op) - num_results};
  bool converted = convert(&s, maps);
  arrfree(s.operands);
  im->asserted = QOPT_NO_VALUE;
  return converted;
}
