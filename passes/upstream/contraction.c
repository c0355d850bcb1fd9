// Finds the matrix product in a sum of products over loops, whatever the order of the loops.
#include "dialect/formulas.h"
#include "passes/upstream/importer.h"

/// One side of the product: `codes - zero_point`, where the zero point may be null.
typedef struct factor {
  MlirValue codes, zero_point;
} factor;

static MlirValue before_widening(MlirValue x) {
  MlirOperation cast = qopt_produced_by(x, QOPT_OP_CAST);
  qopt_format from = qopt_present(cast) ? qopt_format_of(qopt_operand(cast, 0)) : QOPT_BOOL;
  bool is_exact = from != QOPT_BOOL && qopt_format_contains(qopt_format_of(x), from) &&
                  qopt_format_is_float(from) == qopt_format_is_float(qopt_format_of(x));
  return is_exact ? before_widening(qopt_operand(cast, 0)) : x;
}

static factor read_factor(qopt_builder *b, MlirValue x) {
  MlirOperation difference = qopt_produced_by(x, QOPT_OP_SUBI);
  MlirOperation spread = qopt_present(difference)
                             ? qopt_produced_by(qopt_operand(difference, 1), QOPT_OP_BROADCAST)
                             : QOPT_NO_OP;
  if (!qopt_present(spread) || qopt_count_of(qopt_operand(spread, 0)) != 1)
    return (factor){before_widening(x)};
  return (factor){before_widening(qopt_operand(difference, 0)),
                  qopt_reshape(b, qopt_operand(spread, 0), (qopt_shape){0})};
}

static bool can_multiply(factor f) {
  qopt_format format = qopt_format_of(f.codes);
  return qopt_format_is_float(format) ? format != QOPT_F64 && format != QOPT_E8M0
                                      : format != QOPT_BOOL && qopt_format_bits(format) <= 8;
}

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

MlirValue upstream_contraction(upstream_importer *im, MlirValue x, MlirValue y, qopt_shape loops,
                               unsigned summed) {
  qopt_builder *b = &im->b;
  qopt_shape left = qopt_shape_of(x), right = qopt_shape_of(y);
  if (left.rank != loops.rank || right.rank != loops.rank ||
      qopt_format_bits(qopt_format_of(x)) > 32)
    return QOPT_NO_VALUE;
  roles r = {loops, .length = {1, 1, 1, 1}};
  for (int loop = 0; loop < loops.rank; loop++) {
    bool in_left = left.dims[loop] == loops.dims[loop];
    bool in_right = right.dims[loop] == loops.dims[loop], is_summed = summed >> loop & 1;
    if (is_summed ? !in_left || !in_right : !in_left && !in_right)
      return QOPT_NO_VALUE;
    r.of[loop] = is_summed ? SUMMED : !in_right ? ROW : !in_left ? COLUMN : BATCH;
    r.length[r.of[loop]] = qopt_dim_mul(r.length[r.of[loop]], loops.dims[loop]);
  }
  factor lhs = read_factor(b, x), rhs = read_factor(b, y);
  // Plain dot products, as in a sum of squares, are better off fused with their neighbours.
  if ((r.length[ROW] == 1 && r.length[COLUMN] == 1) || !can_multiply(lhs) || !can_multiply(rhs))
    return QOPT_NO_VALUE;

  x = as_matrices(b, &r, lhs.codes, ROW, SUMMED);
  y = qopt_transpose_matrix(b, as_matrices(b, &r, rhs.codes, COLUMN, SUMMED));
  MlirValue product = qopt_integer_matmul(b, x, lhs.zero_point, y, rhs.zero_point);
  qopt_permutation order = sort_loops(&r, (role[]){BATCH, ROW, COLUMN, SUMMED});
  qopt_shape sorted = loops;
  for (int axis = 0; axis < loops.rank; axis++)
    sorted.dims[axis] = r.of[order.from[axis]] == SUMMED ? 1 : loops.dims[order.from[axis]];
  return qopt_transpose(b, qopt_reshape(b, product, sorted), qopt_invert_permutation(order));
}
