// The groups formed so far, and what can be told of an op from its operands and its users.
#include "passes/fuse/cluster.h"

#include <limits.h>

enum { MAX_COPY_DEPTH = 3 };

node *fuse_node_of(clusterer *c, MlirOperation op) {
  return hmgetp(c->nodes, op.ptr);
}

int fuse_find_group(const clusterer *c, int index) {
  while (c->groups[index].merged_into != index)
    index = c->groups[index].merged_into;
  return index;
}

/// The op of the function's body that holds the use, perhaps deep inside.
static MlirOperation user_of(const clusterer *c, MlirOpOperand use) {
  MlirOperation op = mlirOpOperandGetOwner(use);
  while (!qopt_same(mlirOperationGetBlock(op), c->body))
    op = mlirOperationGetParentOperation(op);
  return op;
}

int fuse_group_of_user(clusterer *c, MlirOpOperand use) {
  return fuse_find_group(c, fuse_node_of(c, user_of(c, use))->group);
}

int fuse_add_group(clusterer *c, group fresh) {
  fresh.merged_into = fresh.launch = (int)arrlen(c->groups);
  fresh.producer_depth = INT_MAX;
  arrput(c->groups, fresh);
  return fresh.merged_into;
}

double fuse_estimate(qopt_dim dim) {
  qopt_polynomial polynomial = qopt_dim_expand(dim);
  double sum = 0;
  for (int t = 0; t < polynomial.num_terms; t++) {
    double product = (double)polynomial.terms[t].coefficient;
    for (int i = 0; i < polynomial.terms[t].num_factors; i++) {
      qopt_factor factor = polynomial.terms[t].factors[i];
      product *= factor.divisor ? fuse_estimate(factor.of) / (double)factor.divisor : TYPICAL_SIZE;
    }
    sum += product;
  }
  return sum;
}

double fuse_bytes_of(MlirValue value) {
  return fuse_estimate(qopt_count_of(value)) * qopt_format_bits(qopt_format_of(value)) / 8;
}

// ---- What can be told from an op's operands ----

bool fuse_is_plain_view(MlirOperation op) {
  qopt_op_kind kind = qopt_kind(op);
  return qopt_class(op) == QOPT_CLASS_VIEW && kind != QOPT_OP_CONCAT && kind != QOPT_OP_GATHER &&
         !qopt_is_segment(op) && !qopt_is_placed(op);
}

/// Whether the op is the test or the choice with which a scale skips NaN.
static bool drops_nans(MlirOperation op) {
  MlirOperation select = qopt_kind(op) == QOPT_OP_CMPF ? qopt_only_user(qopt_result(op)) : op;
  return qopt_kind(select) == QOPT_OP_SELECT &&
         qopt_present(qopt_before_dropping_nans(qopt_result(select)));
}

/// Finds the ops that each kernel should repeat, rather than read from memory: a widening cast, the
/// scaling after it, and the dropping of NaN before a scale. Returns 0 for any other op.
static int copy_depth_of(clusterer *c, MlirOperation op) {
  if (qopt_class(op) != QOPT_CLASS_ELEMENTWISE)
    return 0;
  if (qopt_kind(op) == QOPT_OP_CAST &&
      fuse_bytes_of(qopt_operand(op, 0)) < fuse_bytes_of(qopt_result(op)))
    return 1;
  if (drops_nans(op))
    return MAX_COPY_DEPTH;
  MlirOperation first = qopt_producer(qopt_operand(op, 0));
  qopt_op_kind kind = qopt_kind(op), second = qopt_kind(qopt_producer(qopt_operand(op, 1)));
  bool scales = (kind == QOPT_OP_SUBF || kind == QOPT_OP_MULF) &&
                (second == QOPT_OP_BROADCAST || second == QOPT_OP_SPLAT);
  int depth = scales && qopt_present(first) ? fuse_node_of(c, first)->copy_depth : 0;
  bool from_codes =
      depth > 1 || (depth == 1 && qopt_format_bits(qopt_format_of(qopt_operand(first, 0))) <= 8);
  return from_codes && depth < MAX_COPY_DEPTH ? depth + 1 : 0;
}

static bool is_only_use(MlirValue value) {
  return mlirOpOperandIsNull(mlirOpOperandGetNextUse(mlirValueGetFirstUse(value)));
}

void fuse_add_node(clusterer *c, MlirOperation op) {
  node fresh = {op.ptr, .copy_depth = copy_depth_of(c, op), .parts_group = -1};
  if (qopt_is_product(op) || qopt_is_segment(op)) {
    fresh.linear = qopt_result(op);
    fresh.linear_order = (int)hmlen(c->nodes) + 1;
    fresh.num_products = 1;
  } else if (qopt_class(op) != QOPT_CLASS_OTHER && qopt_class(op) < QOPT_CLASS_QUANTIZER) {
    for (int i = 0; i < qopt_num_operands(op); i++) {
      MlirOperation producer = qopt_producer(qopt_operand(op, i));
      const node *from = qopt_present(producer) ? fuse_node_of(c, producer) : &fresh;
      if (from->num_products && qopt_keeps_position(op, i) && is_only_use(qopt_operand(op, i)))
        fresh.num_products += from->num_products;
      if (from->linear_order > fresh.linear_order)
        fresh.follows_reduce = false;
      if (from->linear_order >= fresh.linear_order) {
        fresh.linear = from->linear;
        fresh.linear_order = from->linear_order;
        fresh.follows_reduce |= from->follows_reduce;
      }
    }
    fresh.follows_reduce |= qopt_kind(op) == QOPT_OP_REDUCE;
  }
  hmputs(c->nodes, fresh);
}

// ---- What can be told from its users ----

void fuse_add_path(reach *r, uintptr_t path) {
  for (int i = 0; i < r->num_paths; i++)
    if (r->paths[i] == path)
      return;
  if (r->num_paths <= MAX_PATHS)
    r->paths[r->num_paths++] = path;
}

reach fuse_reach_of(clusterer *c, MlirValue value, int depth) {
  reach r = {0};
  QOPT_EACH_USE(use, value) {
    int index = fuse_group_of_user(c, use), operand = (int)mlirOpOperandGetOperandNumber(use);
    if (!c->groups[index].is_kernel || c->groups[index].depth != depth)
      continue;
    MlirOperation user = mlirOpOperandGetOwner(use);
    reach below = fuse_node_of(c, user)->reach;
    bool reduces = qopt_kind(user) == QOPT_OP_REDUCE;
    r.rows = qopt_dim_gcd(r.rows, qopt_dim_gcd(below.rows, qopt_rows_through(user, operand)));
    r.is_repeated |= below.is_repeated || qopt_kind(user) == QOPT_OP_BROADCAST;
    uintptr_t view =
        reduces || qopt_keeps_position(user, operand) ? 0 : (uintptr_t)user.ptr + operand;
    for (int i = 0; i < below.num_paths; i++)
      fuse_add_path(&r, view ? below.paths[i] * 31 + view : below.paths[i]);
  }
  return r;
}

int fuse_depth_needed(clusterer *c, MlirOperation op, int kernel_gap, int other_gap) {
  int depth = -1 + other_gap;
  for (intptr_t i = 0; i < mlirOperationGetNumResults(op); i++) {
    QOPT_EACH_USE(use, mlirOperationGetResult(op, i)) {
      const group *user = &c->groups[fuse_group_of_user(c, use)];
      int needed = user->depth + (user->is_kernel ? kernel_gap : other_gap);
      depth = needed > depth ? needed : depth;
    }
  }
  return depth;
}

void fuse_assign(clusterer *c, MlirOperation op, int index) {
  fuse_node_of(c, op)->group = index;
  int depth = c->groups[index].depth;
  for (intptr_t i = 0; i < mlirOperationGetNumResults(op); i++) {
    QOPT_EACH_USE(use, mlirOperationGetResult(op, i)) {
      group *user = &c->groups[fuse_group_of_user(c, use)];
      if (user != &c->groups[index] && depth < user->producer_depth)
        user->producer_depth = depth;
    }
  }
}
