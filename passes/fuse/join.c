// Putting an op in a kernel: one that its users are in, a new one, or a copy in each.
#include "dialect/constant.h"
#include "passes/fuse/cluster.h"

#include <limits.h>

// ---- Joining kernels ----

bool fuse_fits(const clusterer *c, const group *g) {
  const qopt_target *target = c->target;
  bool has_strips = target->has_thread_blocks && g->strips && qopt_dim_is_static(g->strips);
  qopt_dim strips = has_strips ? g->strips : 1, scratch = qopt_dim_exact_div(g->scratch, g->rows);
  double rows = fuse_estimate(g->rows);
  // The threads of a matmul own arbitrary rows of its epilogue, and must not share a byte.
  bool shares_bytes = qopt_present(g->epilogue_of) && !qopt_dim_divides(g->rows, g->nibble_pairs);
  return g->num_ops <= MAX_KERNEL_OPS && !shares_bytes && scratch < QOPT_MAX_ELEMENTS &&
         scratch / strips <= target->row_scratch &&
         (rows >= target->enough_rows ||
          g->work <= rows * (double)strips * (double)target->longest_row);
}

static bool combine(group *into, const group *other) {
  if (qopt_present(into->epilogue_of) && qopt_present(other->epilogue_of))
    return false;
  if (qopt_present(other->epilogue_of)) {
    into->epilogue_of = other->epilogue_of;
    into->launch = other->launch;
  }
  into->num_ops += other->num_ops;
  into->rows = qopt_dim_gcd(into->rows, other->rows);
  into->nibble_pairs = qopt_dim_gcd(into->nibble_pairs, other->nibble_pairs);
  into->strips = qopt_dim_gcd(into->strips, other->strips);
  into->scratch = qopt_dim_add(into->scratch, other->scratch);
  into->work = other->work > into->work ? other->work : into->work;
  if (other->producer_depth < into->producer_depth)
    into->producer_depth = other->producer_depth;
  return true;
}

qopt_dim fuse_rows_as_epilogue(const clusterer *c, qopt_dim rows, MlirValue product) {
  MlirOperation op = qopt_producer(product);
  qopt_dim grain = qopt_dim_gcd(c->target->product_columns, qopt_last_dim(qopt_shape_of(product)));
  if (qopt_is_segment(op))
    grain = qopt_dim_gcd(grain, qopt_int_of(op, "start", 0));
  qopt_dim coarsest = qopt_dim_exact_div(qopt_count_of(product), grain);
  return qopt_dim_divides(coarsest, rows) ? coarsest : 0;
}

/// Whether the op's result is smaller than the linear's only because it reads a part of that, as
/// the negation in a rotary embedding does.
static bool only_takes_part(MlirOperation op, MlirValue linear) {
  return qopt_num_operands(op) == 1 && qopt_count_of(qopt_result(op)) != qopt_count_of(linear) &&
         fuse_bytes_of(qopt_result(op)) >= fuse_bytes_of(qopt_operand(op, 0));
}

/// A kernel that needs whole rows cannot be an epilogue. It is better that an epilogue of its own
/// narrows the linear's result, than that all of it goes through memory.
static bool is_better_as_epilogue(clusterer *c, MlirOperation op, qopt_dim rows) {
  const node *n = fuse_node_of(c, op);
  return qopt_present(n->linear) && !n->follows_reduce &&
         qopt_class(op) == QOPT_CLASS_ELEMENTWISE &&
         fuse_bytes_of(qopt_result(op)) < fuse_bytes_of(n->linear) &&
         !only_takes_part(op, n->linear) && !fuse_rows_as_epilogue(c, rows, n->linear) &&
         fuse_rows_as_epilogue(c, qopt_count_of(qopt_result(op)), n->linear);
}

/// A kernel is the epilogue of one product at most. If another is quantized on its way there, it
/// had better wait in memory as codes.
static bool leave_kernel_to_other_product(clusterer *c, MlirOperation op, int kernel) {
  if (fuse_node_of(c, op)->num_products != 1 || qopt_kind(op) != QOPT_OP_CAST ||
      qopt_format_bits(qopt_format_of(qopt_result(op))) != 8)
    return false;
  bool meets_other = false;
  for (MlirOperation user = qopt_only_user(qopt_result(op)); qopt_present(user);
       user = qopt_only_user(qopt_result(user))) {
    node *next = fuse_node_of(c, user);
    if (!next->num_products || fuse_find_group(c, next->group) != kernel)
      break;
    if (next->num_products > 1) {
      next->num_products--;
      meets_other = true;
    }
  }
  return meets_other;
}

static group group_for(MlirOperation op, int depth) {
  MlirValue largest = qopt_kind(op) == QOPT_OP_REDUCE ? qopt_operand(op, 0) : qopt_result(op);
  qopt_dim pairs = qopt_dim_exact_div(qopt_count_of(qopt_result(op)), 2);
  if (qopt_format_bits(qopt_format_of(qopt_result(op))) != 4)
    pairs = 0;
  return (group){.depth = depth,
                 .producer_depth = INT_MAX,
                 .is_kernel = true,
                 .num_ops = 1,
                 .nibble_pairs = pairs == QOPT_DIM_INVALID ? 1 : pairs,
                 .work = fuse_estimate(qopt_count_of(largest))};
}

/// Merges `addition` and the kernels in `members` into the first of them, if the whole fits.
static bool try_merge(clusterer *c, const int *members, group addition) {
  group merged = c->groups[members[0]];
  qopt_dim epilogue_rows = 0;
  for (ptrdiff_t i = 0; i < arrlen(members); i++) {
    const group *member = &c->groups[members[i]];
    if (i > 0 && !combine(&merged, member))
      return false;
    epilogue_rows = qopt_present(member->epilogue_of) ? member->rows : epilogue_rows;
  }
  combine(&merged, &addition);
  if (!fuse_fits(c, &merged) || (epilogue_rows && merged.rows != epilogue_rows))
    return false;
  for (ptrdiff_t i = 1; i < arrlen(members); i++)
    c->groups[members[i]].merged_into = members[0];
  c->groups[members[0]] = merged;
  return true;
}

/// The most strips that keep a stored value with the columns that it is computed from or applied
/// to.
static qopt_dim strips_through(MlirOperation op) {
  qopt_dim columns = qopt_last_dim(qopt_shape_of(qopt_result(op)));
  MlirValue widest = qopt_kind(op) == QOPT_OP_REDUCE ? qopt_operand(op, 0) : qopt_result(op);
  QOPT_EACH_USE(use, qopt_result(op))
    if (qopt_kind(mlirOpOperandGetOwner(use)) == QOPT_OP_BROADCAST)
      widest = qopt_result(mlirOpOperandGetOwner(use));
  qopt_dim narrowest =
      qopt_dim_exact_div(qopt_last_dim(qopt_shape_of(widest)), QOPT_NARROWEST_STRIP);
  return narrowest == QOPT_DIM_INVALID ? 1 : qopt_dim_gcd(columns, narrowest);
}

/// Tries to add `op` to `members`, which are all its users' kernels of that depth.
static bool try_join(clusterer *c, MlirOperation op, const int *members, bool is_result,
                     int depth) {
  MlirValue value = qopt_result(op);
  qopt_dim count = qopt_count_of(value), rows = 0;
  reach r = fuse_reach_of(c, value, depth);
  for (ptrdiff_t i = 0; i < arrlen(members); i++)
    rows = qopt_dim_gcd(rows, c->groups[members[i]].rows);
  if (is_better_as_epilogue(c, op, qopt_dim_gcd(rows, r.rows)) ||
      leave_kernel_to_other_product(c, op, members[0]))
    return false;

  bool reduces = qopt_kind(op) == QOPT_OP_REDUCE;
  group stored = group_for(op, depth), inlined = stored;
  stored.rows = r.rows;
  stored.strips = strips_through(op);
  stored.scratch = is_result ? 0 : count;
  if ((reduces || r.is_repeated) && try_merge(c, members, stored)) {
    fuse_node_of(c, op)->reach = (reach){r.rows, false, 1};
    return true;
  }
  bool is_cheap = qopt_cost_of(op) <= CHEAP || count == 1;
  inlined.rows = is_result ? count : 0;
  if (reduces || r.num_paths > MAX_PATHS || (r.is_repeated && !is_cheap) ||
      !try_merge(c, members, inlined))
    return false;
  if (is_result)
    fuse_add_path(&r, 0);
  fuse_node_of(c, op)->reach = r;
  return true;
}

int *fuse_list_user_kernels(clusterer *c, MlirValue value, int depth, bool *has_others) {
  int *members = NULL;
  *has_others = false;
  QOPT_EACH_USE(use, value) {
    int index = fuse_group_of_user(c, use);
    bool is_member = c->groups[index].is_kernel && (depth < 0 || c->groups[index].depth == depth);
    *has_others |= !is_member;
    for (ptrdiff_t i = 0; i < arrlen(members); i++)
      is_member &= members[i] != index;
    if (is_member)
      arrput(members, index);
  }
  return members;
}

/// The parts of one concat share a kernel, unless they are better off as epilogues.
static int start_kernel(clusterer *c, MlirOperation op, int depth) {
  group fresh = group_for(op, depth);
  fresh.rows = qopt_count_of(qopt_result(op));
  fuse_node_of(c, op)->reach = (reach){fresh.rows, false, 1};
  MlirOperation user = qopt_only_user(qopt_result(op));
  const node *n = fuse_node_of(c, op);
  if (!qopt_is_placed(user) || (qopt_present(n->linear) && !n->follows_reduce))
    return fuse_add_group(c, fresh);

  int *shared = &fuse_node_of(c, user)->parts_group, *members = NULL;
  if (*shared >= 0)
    arrput(members, fuse_find_group(c, *shared));
  *shared = members && try_merge(c, members, fresh) ? members[0] : fuse_add_group(c, fresh);
  arrfree(members);
  return *shared;
}

void fuse_place_computed(clusterer *c, MlirOperation op) {
  int depth = fuse_depth_needed(c, op, 0, 1);
  bool is_result;
  int *members = fuse_list_user_kernels(c, qopt_result(op), depth, &is_result);
  if (members && c->fuses && try_join(c, op, members, is_result, depth))
    fuse_assign(c, op, members[0]);
  else
    fuse_assign(c, op, start_kernel(c, op, depth + (members != NULL)));
  arrfree(members);
}

void fuse_merge_readers(clusterer *c, MlirValue value) {
  bool has_others;
  int *readers = fuse_list_user_kernels(c, value, -1, &has_others), *pair = NULL;
  arrsetlen(pair, 2);
  for (ptrdiff_t i = 0; i < arrlen(readers); i++) {
    for (ptrdiff_t k = 0; k < i; k++) {
      pair[0] = fuse_find_group(c, readers[k]);
      pair[1] = fuse_find_group(c, readers[i]);
      const group *first = &c->groups[pair[0]], *second = &c->groups[pair[1]];
      double count = fuse_estimate(qopt_count_of(value));
      if (first != second && first->depth == second->depth && count >= first->work &&
          count >= second->work)
        try_merge(c, pair, (group){.producer_depth = INT_MAX});
    }
  }
  arrfree(pair);
  arrfree(readers);
}

// ---- Ops that every user gets a copy of ----

static void give_copy(clusterer *c, MlirOperation op, int kernel) {
  MlirOperation clone = mlirOperationClone(op);
  mlirBlockInsertOwnedOperationAfter(c->body, op, clone);
  MlirOpOperand *uses = NULL;
  QOPT_EACH_USE(use, qopt_result(op))
    if (fuse_group_of_user(c, use) == kernel)
      arrput(uses, use);
  for (ptrdiff_t i = 0; i < arrlen(uses); i++)
    mlirOperationSetOperand(mlirOpOperandGetOwner(uses[i]), mlirOpOperandGetOperandNumber(uses[i]),
                            qopt_result(clone));
  arrfree(uses);

  node fresh = *fuse_node_of(c, op);
  fresh.key = clone.ptr;
  fresh.group = kernel;
  fresh.reach = fuse_reach_of(c, qopt_result(clone), c->groups[kernel].depth);
  hmputs(c->nodes, fresh);
  c->groups[kernel].num_ops++;
}

/// Whether memory can hold the op's result with no kernel to write it.
static bool needs_no_kernel(MlirOperation op) {
  double number;
  qopt_dim count = qopt_count_of(qopt_result(op));
  return fuse_is_plain_view(op) ||
         (qopt_match_splat(qopt_result(op), &number) && qopt_dim_is_static(count));
}

void fuse_place_alias(clusterer *c, MlirOperation op) {
  fuse_assign(
      c, op, fuse_add_group(c, (group){.depth = fuse_depth_needed(c, op, 0, 0), .is_alias = true}));
}

void fuse_place_copied(clusterer *c, MlirOperation op) {
  bool is_in_memory;
  int *kernels = fuse_list_user_kernels(c, qopt_result(op), -1, &is_in_memory);
  for (ptrdiff_t i = 0; i < arrlen(kernels); i++)
    give_copy(c, op, kernels[i]);
  arrfree(kernels);
  if (!is_in_memory)
    mlirOperationDestroy(op);
  else if (needs_no_kernel(op))
    fuse_place_alias(c, op);
  else
    fuse_place_computed(c, op);
}
