// Finds the matrix product in a sum of products over loops, whatever the order of the loops.
#include "dialect/formulas.h"
#include "passes/upstream/importer.h"

typedef enum role { BATCH, ROW, SUMMED, COLUMN, NUM_ROLES } role;

typedef struct roles {
  qopt_shape loops;
  role of[QOPT_MAX_RANK];
  qopt_dim length[NUM_ROLES]; ///< Of all the loops in a role together.
} roles;

/// The loops sorted by role, in the order given.
static qopt_permutation sort_loops(const roles *r, const role order[NUM_ROLES]) {
  qopt_permutation sorted = {0};
  for (int i = 0; i < NUM_ROLES; i++)
    for (int loop = 0; loop < r->loops.rank; loop++)
      if (r->of[loop] == order[i])
        sorted.from[sorted.rank++] = loop;
  return sorted;
}

static MlirValue as_matrices(qopt_builder *b, const roles *r, MlirValue x, role rows,
                             role columns) {
  role absent = rows == ROW ? COLUMN : ROW;
  x = qopt_transpose(b, x, sort_loops(r, (role[]){BATCH, rows, columns, absent}));
  qopt_shape shape = {2, {r->length[rows], r->length[columns]}};
  if (r->length[BATCH] != 1)
    shape = (qopt_shape){3, {r->length[BATCH], r->length[rows], r->length[columns]}};
  return qopt_reshape(b, x, shape);
}

/// A zero point as a row or a column of matrices, or as a scalar. It does not vary with the sum.
static MlirValue zero_for(qopt_builder *b, roles r, MlirValue zero, role side) {
  if (!qopt_present(zero) || qopt_count_of(zero) == 1)
    return qopt_present(zero) ? qopt_reshape(b, zero, (qopt_shape){0}) : zero;
  qopt_shape shape = r.loops;
  for (int loop = 0; loop < shape.rank; loop++)
    shape.dims[loop] = r.of[loop] == BATCH || r.of[loop] == side ? shape.dims[loop] : 1;
  r.length[SUMMED] = 1;
  zero = as_matrices(b, &r, qopt_broadcast_to(b, zero, shape), side, SUMMED);
  return side == ROW ? zero : qopt_transpose_matrix(b, zero);
}

/// A zero point that varies with the sum cannot be taken out of it.
static qopt_offset_codes read_factor(qopt_builder *b, MlirValue x, unsigned summed) {
  qopt_offset_codes factor = upstream_read_factor(b, x);
  for (int loop = 0; qopt_present(factor.zero_point) && loop < qopt_shape_of(x).rank; loop++)
    if (summed >> loop & 1 && qopt_shape_of(factor.zero_point).dims[loop] != 1)
      return (qopt_offset_codes){x};
  return factor;
}

static bool varies_with(qopt_offset_codes factor, int loop) {
  return qopt_shape_of(factor.codes).dims[loop] != 1 ||
         (qopt_present(factor.zero_point) && qopt_shape_of(factor.zero_point).dims[loop] != 1);
}

/// The axes that a reshape behind `x` has merged into its first, or that axis alone.
static qopt_shape batch_before_merging(MlirValue x) {
  qopt_dim batch = qopt_shape_of(x).dims[0];
  for (MlirOperation op = qopt_producer(x);
       qopt_kind(op) == QOPT_OP_RESHAPE || qopt_kind(op) == QOPT_OP_TRANSPOSE;
       op = qopt_producer(qopt_operand(op, 0))) {
    qopt_shape source = qopt_shape_of(qopt_operand(op, 0));
    if (source.rank > 0 && source.dims[0] == batch)
      continue;
    source.rank -= 2;
    if (qopt_kind(op) == QOPT_OP_RESHAPE && source.rank > 1 && qopt_shape_count(source) == batch)
      return source;
    break;
  }
  return (qopt_shape){1, {batch}};
}

/// Frontends merge the batch and the heads for a batched matmul. Heads that were transposed would
/// have to be copied for that, so the axes are split again. A scalar stays as it is.
static MlirValue split_batch(qopt_builder *b, MlirValue x, qopt_shape batch) {
  if (!qopt_present(x) || qopt_shape_of(x).rank != 3)
    return x;
  for (int axis = 1; axis < 3; axis++)
    batch.dims[batch.rank++] = qopt_shape_of(x).dims[axis];
  return qopt_reshape(b, x, batch);
}

MlirValue upstream_contraction(upstream_importer *im, MlirValue x, MlirValue y, qopt_shape loops,
                               unsigned summed) {
  qopt_builder *b = &im->b;
  qopt_shape left = qopt_shape_of(x), right = qopt_shape_of(y);
  if (left.rank != loops.rank || right.rank != loops.rank)
    return QOPT_NO_VALUE;
  qopt_offset_codes lhs = read_factor(b, x, summed), rhs = read_factor(b, y, summed);
  roles r = {loops, .length = {1, 1, 1, 1}};
  for (int loop = 0; loop < loops.rank; loop++) {
    bool in_left = left.dims[loop] == loops.dims[loop];
    bool in_right = right.dims[loop] == loops.dims[loop], is_summed = summed >> loop & 1;
    if (is_summed ? !in_left || !in_right : !in_left && !in_right)
      return QOPT_NO_VALUE;
    if (!is_summed && in_left && !varies_with(rhs, loop)) { // A weight was copied for the batch.
      in_right = false;
      right.dims[loop] = 1;
    }
    r.of[loop] = is_summed ? SUMMED : !in_right ? ROW : !in_left ? COLUMN : BATCH;
    r.length[r.of[loop]] = qopt_dim_mul(r.length[r.of[loop]], loops.dims[loop]);
  }
  // Plain dot products, as in a sum of squares, are better off fused with their neighbours.
  if ((r.length[ROW] == 1 && r.length[COLUMN] == 1) || !upstream_can_multiply(lhs) ||
      !upstream_can_multiply(rhs) ||
      !upstream_sums_fit(im, lhs, rhs, r.length[SUMMED], qopt_format_of(x)))
    return QOPT_NO_VALUE;

  x = as_matrices(b, &r, qopt_broadcast_to(b, lhs.codes, left), ROW, SUMMED);
  y = as_matrices(b, &r, qopt_broadcast_to(b, rhs.codes, right), COLUMN, SUMMED);
  qopt_shape batch = batch_before_merging(x);
  batch = batch.rank > 1 ? batch : batch_before_merging(y);
  MlirValue operands[] = {x, zero_for(b, r, lhs.zero_point, ROW), qopt_transpose_matrix(b, y),
                          zero_for(b, r, rhs.zero_point, COLUMN)};
  for (int i = 0; i < 4; i++)
    operands[i] = split_batch(b, operands[i], batch);
  MlirValue product = qopt_integer_matmul(b, operands[0], operands[1], operands[2], operands[3]);
  qopt_permutation order = sort_loops(&r, (role[]){BATCH, ROW, COLUMN, SUMMED});
  qopt_shape sorted = loops;
  for (int axis = 0; axis < loops.rank; axis++)
    sorted.dims[axis] = r.of[order.from[axis]] == SUMMED ? 1 : loops.dims[order.from[axis]];
  return qopt_transpose(b, qopt_reshape(b, product, sorted), qopt_invert_permutation(order));
}
