// The native functions of experts.pdll.
#include "dialect/experts.h"
#include "dialect/constant.h"
#include "dialect/formulas.h"
#include "passes/rewrite.h"
#include "passes/rows.h"

extern const char qopt_experts_pdl[];

/// If `value` is source[indices], for a vector of indices, gives both.
static bool match_taken_rows(MlirValue value, MlirValue *source, MlirValue *indices) {
  MlirOperation gather = qopt_produced_by(value, QOPT_OP_GATHER);
  if (!qopt_present(gather) || qopt_axis_of(gather) != 0)
    return false;
  *source = qopt_operand(gather, 0);
  *indices = qopt_taken_indices(gather);
  return qopt_present(*indices);
}

// ---- From a batched matmul ----

typedef struct chosen_matrices {
  MlirValue rows, weight, choices;
  bool is_transposed; ///< The weight is [E, K, N].
} chosen_matrices;

static bool match_chosen_matrices(MlirOperation matmul, chosen_matrices *found) {
  if (qopt_kind(matmul) != QOPT_OP_MATMUL || qopt_format_of(qopt_result(matmul)) != QOPT_F32 ||
      qopt_shape_of(qopt_operand(matmul, 1)).rank != 3)
    return false;
  for (int side = 0; side < 2; side++) {
    MlirValue matrices = qopt_operand(matmul, side);
    MlirOperation transpose = qopt_produced_by(matrices, QOPT_OP_TRANSPOSE);
    bool is_flipped = qopt_present(transpose) && qopt_permutation_of(transpose).from[0] == 0;
    *found = (chosen_matrices){qopt_operand(matmul, !side), .is_transposed = side != is_flipped};
    if (qopt_shape_of(qopt_result(matmul)).dims[2 - side] == 1 &&
        match_taken_rows(is_flipped ? qopt_operand(transpose, 0) : matrices, &found->weight,
                         &found->choices))
      return true;
  }
  return false;
}

static bool chooses_a_matrix_for_each_row(qopt_match *m) {
  return match_chosen_matrices(qopt_op_arg(m, 0), &(chosen_matrices){0});
}

static MlirValue experts(qopt_match *m) {
  qopt_builder *b = &m->b;
  chosen_matrices found = {0};
  match_chosen_matrices(qopt_op_arg(m, 0), &found);
  MlirValue weight = found.is_transposed ? qopt_transpose_matrix(b, found.weight) : found.weight;
  qopt_dim rows = qopt_count_of(found.choices), k = qopt_last_dim(qopt_shape_of(weight));
  MlirValue input = qopt_reshape(b, found.rows, (qopt_shape){2, {rows, k}});
  MlirValue choices = qopt_reshape(b, found.choices, (qopt_shape){2, {rows, 1}});
  return qopt_reshape(b, qopt_experts(b, (qopt_experts_operands){{input}, {weight}, choices}),
                      qopt_shape_of(qopt_result(qopt_op_arg(m, 0))));
}

// ---- Sorted rows ----

/// `copies` of each of the rows of `x`, one after another.
static MlirValue repeat_rows(qopt_builder *b, MlirValue x, qopt_dim copies) {
  qopt_shape shape = qopt_shape_of(x);
  qopt_shape tiled = {3, {shape.dims[0], copies, qopt_shape_span(shape, 1, shape.rank)}};
  shape.dims[0] = qopt_dim_mul(shape.dims[0], copies);
  return qopt_reshape(b, qopt_broadcast_blocks(b, x, tiled, (qopt_block){3, {1, 0, 1}}), shape);
}

/// Knows the order itself, x[order] and x[order // copies].
static bool start_unsorted(qopt_row_change *change, qopt_builder *b, MlirValue value,
                           MlirValue *changed) {
  MlirValue order = *(MlirValue *)change->user, source, indices;
  if (qopt_same(value, order)) {
    *changed = b ? qopt_iota(b, qopt_shape_of(order), 0) : QOPT_NO_VALUE;
    return true;
  }
  if (!match_taken_rows(value, &source, &indices))
    return false;
  MlirOperation division = qopt_produced_by(indices, QOPT_OP_DIVSI);
  double copies = 1;
  if (qopt_present(division) && qopt_match_splat(qopt_operand(division, 1), &copies))
    indices = qopt_operand(division, 0);
  if (!qopt_same(indices, order) || copies < 1 || copies > QOPT_MAX_ELEMENTS ||
      qopt_dim_mul(qopt_shape_of(source).dims[0], (qopt_dim)copies) != change->rows)
    return false;
  *changed = b ? repeat_rows(b, source, (qopt_dim)copies) : QOPT_NO_VALUE;
  return true;
}

static qopt_row_change unsorting(MlirValue *order) {
  return (qopt_row_change){qopt_count_of(*order), qopt_count_of(*order), start_unsorted, order};
}

static bool can_unsort(MlirValue rows, MlirValue order, MlirValue target) {
  MlirOperation sort = qopt_produced_by(order, QOPT_OP_ARGSORT);
  qopt_row_change change = unsorting(&order);
  return qopt_present(sort) && qopt_count_of(qopt_operand(sort, 0)) == change.rows &&
         qopt_shape_of(target).dims[0] == change.rows && qopt_can_change_rows(&change, rows) &&
         change.meets_experts;
}

static MlirValue unsort(qopt_builder *b, MlirValue rows, MlirValue order) {
  qopt_row_change change = unsorting(&order);
  return qopt_change_rows(b, &change, rows);
}

static bool is_computed_in_order(qopt_match *m) {
  return can_unsort(qopt_value_arg(m, 0), qopt_value_arg(m, 1), qopt_value_arg(m, 2));
}

static MlirValue unsorted(qopt_match *m) {
  return unsort(&m->b, qopt_value_arg(m, 0), qopt_value_arg(m, 1));
}

/// If `gather` takes its rows by the inverse of an order, gives the scatter that makes the inverse.
static MlirOperation inverse_behind(MlirOperation gather) {
  MlirValue rows, inverse;
  if (!match_taken_rows(qopt_result(gather), &rows, &inverse))
    return QOPT_NO_OP;
  MlirOperation scatter = qopt_produced_by(inverse, QOPT_OP_SCATTER);
  bool inverts = qopt_present(scatter) && qopt_shape_of(inverse).rank == 1 &&
                 qopt_count_of(inverse) == qopt_shape_of(rows).dims[0] &&
                 qopt_present(qopt_produced_by(qopt_operand(scatter, 2), QOPT_OP_IOTA));
  return inverts ? scatter : QOPT_NO_OP;
}

static bool restores_order(qopt_match *m) {
  MlirOperation gather = qopt_op_arg(m, 0), scatter = inverse_behind(gather);
  return qopt_present(scatter) &&
         can_unsort(qopt_operand(gather, 0), qopt_operand(scatter, 1), qopt_operand(scatter, 0));
}

static MlirValue restored(qopt_match *m) {
  MlirOperation gather = qopt_op_arg(m, 0);
  return unsort(&m->b, qopt_operand(gather, 0), qopt_operand(inverse_behind(gather), 1));
}

// ---- Repeated rows ----

/// Knows a broadcast that makes copies of whole rows. All must make as many.
static bool start_shared(qopt_row_change *change, qopt_builder *b, MlirValue value,
                         MlirValue *changed) {
  MlirOperation broadcast = qopt_produced_by(qopt_skip_reshapes(value), QOPT_OP_BROADCAST);
  if (!qopt_present(broadcast))
    return false;
  qopt_shape from = qopt_shape_of(qopt_operand(broadcast, 0)),
             to = qopt_shape_of(qopt_result(broadcast)), shape = qopt_shape_of(value);
  int axis = 0;
  while (axis < to.rank && from.dims[axis] == to.dims[axis])
    axis++;
  qopt_dim rows = qopt_shape_span(from, 0, axis), *copies = change->user;
  if (axis == to.rank || from.dims[axis] != 1 || to.dims[axis] == 0 ||
      qopt_shape_span(from, axis + 1, to.rank) != qopt_shape_span(to, axis + 1, to.rank) ||
      qopt_shape_span(to, 0, axis + 1) != change->rows || (*copies && *copies != to.dims[axis]))
    return false;
  *copies = to.dims[axis];
  change->new_rows = rows;
  shape.dims[0] = qopt_dim_mul(qopt_dim_exact_div(shape.dims[0], change->rows), rows);
  *changed = b ? qopt_reshape(b, qopt_operand(broadcast, 0), shape) : QOPT_NO_VALUE;
  return true;
}

/// How many copies there are of each row of the input; 0 if they are not copies.
static qopt_dim count_copies(qopt_experts_operands operands) {
  qopt_dim copies = 0;
  qopt_row_change change = {qopt_shape_of(operands.choices).dims[0], 0, start_shared, &copies};
  return !qopt_present(operands.input.scale) && qopt_can_change_rows(&change, operands.input.codes)
             ? copies
             : 0;
}

static bool has_repeated_rows(qopt_match *m) {
  MlirOperation op = qopt_op_arg(m, 0);
  return qopt_kind(op) == QOPT_OP_EXPERTS && count_copies(qopt_experts_operands_of(op)) != 0;
}

static MlirValue with_shared_rows(qopt_match *m) {
  qopt_experts_operands o = qopt_experts_operands_of(qopt_op_arg(m, 0));
  qopt_shape choices = qopt_shape_of(o.choices);
  qopt_dim copies = count_copies(o), rows = qopt_dim_exact_div(choices.dims[0], copies);
  qopt_row_change change = {choices.dims[0], rows, start_shared, &copies};
  o.input = (qopt_quantized){qopt_change_rows(&m->b, &change, o.input.codes)};
  o.choices = qopt_reshape(&m->b, o.choices,
                           (qopt_shape){2, {rows, qopt_dim_mul(copies, choices.dims[1])}});
  return qopt_experts(&m->b, o);
}

const qopt_patterns qopt_experts_patterns = {
    qopt_experts_pdl,
    (const qopt_native[]){{"ChoosesAMatrixForEachRow", chooses_a_matrix_for_each_row},
                          {"IsComputedInOrder", is_computed_in_order},
                          {"RestoresOrder", restores_order},
                          {"HasRepeatedRows", has_repeated_rows},
                          {"Experts", .rewrite = experts},
                          {"Unsorted", .rewrite = unsorted},
                          {"Restored", .rewrite = restored},
                          {"WithSharedRows", .rewrite = with_shared_rows},
                          {NULL}}};
