// Works backwards from the results, so that every op finds its users already placed.
//
// A group's depth is its distance from the results. An op may join only the deepest groups among
// its users, and data flows from deeper groups to shallower ones. So groups of one depth never
// depend on each other, and merging them cannot make a cycle.
#include "dialect/constant.h"
#include "passes/fuse/fuse.h"
#include "runtime/matmul/matmul.h"

#include <limits.h>
#include <stdlib.h>

enum {
  MAX_KERNEL_OPS = 400,
  MAX_ROW_WORK = 1 << 16, ///< A kernel with longer rows than this
  MIN_ROWS = 8,           ///< needs this many, or threads and caches go to waste.
  MAX_PATHS = 3,          ///< How many times a kernel may compute one op, at different positions.
  CHEAP = 6,              ///< An op that costs no more is not worth storing.
  TYPICAL_SIZE = 1024     ///< Stands in for dynamic sizes when comparing lengths.
};

typedef struct group {
  int merged_into; ///< Itself, unless it has joined another.
  int depth;
  int producer_depth; ///< The least depth of any group that it reads.
  bool is_kernel, is_alias;
  int num_ops;
  qopt_dim rows;
  qopt_dim nibble_pairs; ///< Divides half the count of each 4-bit value; 0 if it has none.
  qopt_dim scratch;      ///< Elements that it keeps between sweeps, in all rows.
  double work;           ///< The elements of its largest value.
  MlirValue epilogue_of;
  int launch; ///< For an epilogue or segment, the group of its linear; else itself.
} group;

/// How a kernel's results reach an op.
typedef struct reach {
  qopt_dim rows;    ///< The most rows for which all those paths are local. 0 if there are none.
  bool is_repeated; ///< One path goes through a broadcast.
  int num_paths;
  uintptr_t paths[MAX_PATHS + 1]; ///< A hash of the views on each.
} reach;

typedef struct node {
  const void *key; ///< The op.
  int group;
  reach reach;
  int copy_depth;   ///< For a cheap op, how many such ops lie between it and narrower data; else 0.
  MlirValue linear; ///< The latest result of a linear that it is computed from.
  int linear_order;
  bool follows_reduce; ///< Of that result.
  int parts_group;     ///< For a placed concat: a kernel that writes some of it.
} node;

typedef struct clusterer {
  MlirBlock body;
  bool fuses, fuses_epilogues; ///< Either can be turned off, like a rewrite.
  node *nodes;                 ///< stb_ds map.
  group *groups;
} clusterer;

static node *node_of(clusterer *c, MlirOperation op) {
  return hmgetp(c->nodes, op.ptr);
}

static int find_group(const clusterer *c, int index) {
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

static int group_of_user(clusterer *c, MlirOpOperand use) {
  return find_group(c, node_of(c, user_of(c, use))->group);
}

static int add_group(clusterer *c, group fresh) {
  fresh.merged_into = fresh.launch = (int)arrlen(c->groups);
  fresh.producer_depth = INT_MAX;
  arrput(c->groups, fresh);
  return fresh.merged_into;
}

static double estimate(qopt_dim dim) {
  qopt_polynomial polynomial = qopt_dim_expand(dim);
  double sum = 0;
  for (int t = 0; t < polynomial.num_terms; t++) {
    double product = (double)polynomial.terms[t].coefficient;
    for (int i = 0; i < polynomial.terms[t].num_factors; i++) {
      qopt_factor factor = polynomial.terms[t].factors[i];
      product *= factor.divisor ? estimate(factor.of) / (double)factor.divisor : TYPICAL_SIZE;
    }
    sum += product;
  }
  return sum;
}

static double bytes_of(MlirValue value) {
  return estimate(qopt_count_of(value)) * qopt_format_bits(qopt_format_of(value)) / 8;
}

// ---- What can be told from an op's operands ----

static bool is_plain_view(MlirOperation op) {
  qopt_op_kind kind = qopt_kind(op);
  return qopt_class(op) == QOPT_CLASS_VIEW && kind != QOPT_OP_CONCAT && kind != QOPT_OP_GATHER &&
         !qopt_is_segment(op);
}

/// A widening cast, and the scaling after it, are better repeated than stored wide.
static int copy_depth_of(clusterer *c, MlirOperation op) {
  if (qopt_class(op) != QOPT_CLASS_ELEMENTWISE)
    return 0;
  if (qopt_kind(op) == QOPT_OP_CAST && bytes_of(qopt_operand(op, 0)) < bytes_of(qopt_result(op)))
    return 1;
  MlirOperation first = qopt_producer(qopt_operand(op, 0));
  qopt_op_kind kind = qopt_kind(op), second = qopt_kind(qopt_producer(qopt_operand(op, 1)));
  bool scales = (kind == QOPT_OP_SUBF || kind == QOPT_OP_MULF) &&
                (second == QOPT_OP_BROADCAST || second == QOPT_OP_SPLAT);
  int depth = scales && qopt_present(first) ? node_of(c, first)->copy_depth : 0;
  bool from_codes =
      depth > 1 || (depth == 1 && qopt_format_bits(qopt_format_of(qopt_operand(first, 0))) <= 8);
  return from_codes && depth < 3 ? depth + 1 : 0;
}

static void add_node(clusterer *c, MlirOperation op) {
  node fresh = {op.ptr, .copy_depth = copy_depth_of(c, op), .parts_group = -1};
  if (qopt_is_product(op) || qopt_is_segment(op)) {
    fresh.linear = qopt_result(op);
    fresh.linear_order = (int)hmlen(c->nodes) + 1;
  } else if (qopt_class(op) != QOPT_CLASS_OTHER && qopt_class(op) < QOPT_CLASS_QUANTIZER) {
    for (int i = 0; i < qopt_num_operands(op); i++) {
      MlirOperation producer = qopt_producer(qopt_operand(op, i));
      const node *from = qopt_present(producer) ? node_of(c, producer) : &fresh;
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

static void add_path(reach *r, uintptr_t path) {
  for (int i = 0; i < r->num_paths; i++)
    if (r->paths[i] == path)
      return;
  if (r->num_paths <= MAX_PATHS)
    r->paths[r->num_paths++] = path;
}

/// Over the uses in kernels of that depth.
static reach reach_of(clusterer *c, MlirValue value, int depth) {
  reach r = {0};
  QOPT_EACH_USE(use, value) {
    int index = group_of_user(c, use), operand = (int)mlirOpOperandGetOperandNumber(use);
    if (!c->groups[index].is_kernel || c->groups[index].depth != depth)
      continue;
    MlirOperation user = mlirOpOperandGetOwner(use);
    reach below = node_of(c, user)->reach;
    bool reduces = qopt_kind(user) == QOPT_OP_REDUCE;
    r.rows = qopt_dim_gcd(r.rows, qopt_dim_gcd(below.rows, qopt_rows_through(user, operand)));
    r.is_repeated |= below.is_repeated || qopt_kind(user) == QOPT_OP_BROADCAST;
    uintptr_t view =
        reduces || qopt_keeps_position(user, operand) ? 0 : (uintptr_t)user.ptr + operand;
    for (int i = 0; i < below.num_paths; i++)
      add_path(&r, view ? below.paths[i] * 31 + view : below.paths[i]);
  }
  return r;
}

/// The least depth for `op`, if it must lie this much deeper than kernels and other users.
static int depth_needed(clusterer *c, MlirOperation op, int kernel_gap, int other_gap) {
  int depth = -1 + other_gap;
  for (intptr_t i = 0; i < mlirOperationGetNumResults(op); i++) {
    QOPT_EACH_USE(use, mlirOperationGetResult(op, i)) {
      const group *user = &c->groups[group_of_user(c, use)];
      int needed = user->depth + (user->is_kernel ? kernel_gap : other_gap);
      depth = needed > depth ? needed : depth;
    }
  }
  return depth;
}

static void assign(clusterer *c, MlirOperation op, int index) {
  node_of(c, op)->group = index;
  int depth = c->groups[index].depth;
  for (intptr_t i = 0; i < mlirOperationGetNumResults(op); i++) {
    QOPT_EACH_USE(use, mlirOperationGetResult(op, i)) {
      group *user = &c->groups[group_of_user(c, use)];
      if (user != &c->groups[index] && depth < user->producer_depth)
        user->producer_depth = depth;
    }
  }
}

// ---- Joining kernels ----

static bool fits(const group *g) {
  double rows = estimate(g->rows);
  // The threads of a matmul own arbitrary rows of its epilogue, and must not share a byte.
  bool shares_bytes = qopt_present(g->epilogue_of) && !qopt_dim_divides(g->rows, g->nibble_pairs);
  return g->num_ops <= MAX_KERNEL_OPS && !shares_bytes &&
         qopt_dim_exact_div(g->scratch, g->rows) <= QOPT_MAX_ROW_SCRATCH &&
         (rows >= MIN_ROWS || g->work <= rows * MAX_ROW_WORK);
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
  into->scratch = qopt_dim_add(into->scratch, other->scratch);
  into->work = other->work > into->work ? other->work : into->work;
  if (other->producer_depth < into->producer_depth)
    into->producer_depth = other->producer_depth;
  return true;
}

/// The rows with which a kernel could run on the tiles of `product`; 0 if there are none.
static qopt_dim rows_as_epilogue(qopt_dim rows, MlirValue product) {
  MlirOperation op = qopt_producer(product);
  qopt_dim grain = qopt_dim_gcd(QOPT_MATMUL_TILE_COLUMNS, qopt_last_dim(qopt_shape_of(product)));
  if (qopt_is_segment(op))
    grain = qopt_dim_gcd(grain, qopt_int_of(op, "start", 0));
  qopt_dim coarsest = qopt_dim_exact_div(qopt_count_of(product), grain);
  return qopt_dim_divides(coarsest, rows) ? coarsest : 0;
}

/// A kernel that needs whole rows cannot be an epilogue. It is better that an epilogue of its own
/// narrows the linear's result, than that all of it goes through memory.
static bool is_better_as_epilogue(clusterer *c, MlirOperation op, qopt_dim rows) {
  const node *n = node_of(c, op);
  return qopt_present(n->linear) && !n->follows_reduce &&
         qopt_class(op) == QOPT_CLASS_ELEMENTWISE &&
         bytes_of(qopt_result(op)) < bytes_of(n->linear) && !rows_as_epilogue(rows, n->linear) &&
         rows_as_epilogue(qopt_count_of(qopt_result(op)), n->linear);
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
                 .work = estimate(qopt_count_of(largest))};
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
  if (!fits(&merged) || (epilogue_rows && merged.rows != epilogue_rows))
    return false;
  for (ptrdiff_t i = 1; i < arrlen(members); i++)
    c->groups[members[i]].merged_into = members[0];
  c->groups[members[0]] = merged;
  return true;
}

/// Tries to add `op` to `members`, which are all its users' kernels of that depth.
static bool try_join(clusterer *c, MlirOperation op, const int *members, bool is_result,
                     int depth) {
  MlirValue value = qopt_result(op);
  qopt_dim count = qopt_count_of(value), rows = 0;
  reach r = reach_of(c, value, depth);
  for (ptrdiff_t i = 0; i < arrlen(members); i++)
    rows = qopt_dim_gcd(rows, c->groups[members[i]].rows);
  if (is_better_as_epilogue(c, op, qopt_dim_gcd(rows, r.rows)))
    return false;

  bool reduces = qopt_kind(op) == QOPT_OP_REDUCE;
  group stored = group_for(op, depth), inlined = stored;
  stored.rows = r.rows;
  stored.scratch = is_result ? 0 : count;
  if ((reduces || r.is_repeated) && try_merge(c, members, stored)) {
    node_of(c, op)->reach = (reach){r.rows, false, 1};
    return true;
  }
  bool is_cheap = qopt_cost_of(op) <= CHEAP || count == 1;
  inlined.rows = is_result ? count : 0;
  if (reduces || r.num_paths > MAX_PATHS || (r.is_repeated && !is_cheap) ||
      !try_merge(c, members, inlined))
    return false;
  if (is_result)
    add_path(&r, 0);
  node_of(c, op)->reach = r;
  return true;
}

static int *list_user_kernels(clusterer *c, MlirValue value, int depth, bool *has_others) {
  int *members = NULL;
  *has_others = false;
  QOPT_EACH_USE(use, value) {
    int index = group_of_user(c, use);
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
  node_of(c, op)->reach = (reach){fresh.rows, false, 1};
  MlirOperation user = qopt_only_user(qopt_result(op));
  const node *n = node_of(c, op);
  if (!qopt_is_placed_concat(user) || (qopt_present(n->linear) && !n->follows_reduce))
    return add_group(c, fresh);

  int *shared = &node_of(c, user)->parts_group, *members = NULL;
  if (*shared >= 0)
    arrput(members, find_group(c, *shared));
  *shared = members && try_merge(c, members, fresh) ? members[0] : add_group(c, fresh);
  arrfree(members);
  return *shared;
}

static void place_computed(clusterer *c, MlirOperation op) {
  int depth = depth_needed(c, op, 0, 1);
  bool is_result;
  int *members = list_user_kernels(c, qopt_result(op), depth, &is_result);
  if (members && c->fuses && try_join(c, op, members, is_result, depth))
    assign(c, op, members[0]);
  else
    assign(c, op, start_kernel(c, op, depth + (members != NULL)));
  arrfree(members);
}

// ---- Ops that every user gets a copy of ----

static void give_copy(clusterer *c, MlirOperation op, int kernel) {
  MlirOperation clone = mlirOperationClone(op);
  mlirBlockInsertOwnedOperationAfter(c->body, op, clone);
  MlirOpOperand *uses = NULL;
  QOPT_EACH_USE(use, qopt_result(op))
    if (group_of_user(c, use) == kernel)
      arrput(uses, use);
  for (ptrdiff_t i = 0; i < arrlen(uses); i++)
    mlirOperationSetOperand(mlirOpOperandGetOwner(uses[i]), mlirOpOperandGetOperandNumber(uses[i]),
                            qopt_result(clone));
  arrfree(uses);

  node fresh = *node_of(c, op);
  fresh.key = clone.ptr;
  fresh.group = kernel;
  fresh.reach = reach_of(c, qopt_result(clone), c->groups[kernel].depth);
  hmputs(c->nodes, fresh);
  c->groups[kernel].num_ops++;
}

/// Whether memory can hold the op's result with no kernel to write it.
static bool needs_no_kernel(MlirOperation op) {
  double number;
  qopt_dim count = qopt_count_of(qopt_result(op));
  return is_plain_view(op) ||
         (qopt_match_splat(qopt_result(op), &number) && qopt_dim_is_static(count));
}

static void place_alias(clusterer *c, MlirOperation op) {
  assign(c, op, add_group(c, (group){.depth = depth_needed(c, op, 0, 0), .is_alias = true}));
}

static void place_copied(clusterer *c, MlirOperation op) {
  bool is_in_memory;
  int *kernels = list_user_kernels(c, qopt_result(op), -1, &is_in_memory);
  for (ptrdiff_t i = 0; i < arrlen(kernels); i++)
    give_copy(c, op, kernels[i]);
  arrfree(kernels);
  if (!is_in_memory)
    mlirOperationDestroy(op);
  else if (needs_no_kernel(op))
    place_alias(c, op);
  else
    place_computed(c, op);
}

// ---- Linears and their epilogues ----

/// The one kernel that reads `product`, if it could run on its tiles; otherwise -1.
static int find_epilogue(clusterer *c, MlirValue product, qopt_dim *rows) {
  bool has_others;
  int *kernels = list_user_kernels(c, product, -1, &has_others);
  int index = arrlen(kernels) == 1 && !has_others && c->fuses_epilogues ? kernels[0] : -1;
  arrfree(kernels);
  if (index < 0 || qopt_present(c->groups[index].epilogue_of))
    return -1;
  group g = c->groups[index];
  g.epilogue_of = product;
  g.rows = rows_as_epilogue(qopt_dim_gcd(g.rows, reach_of(c, product, g.depth).rows), product);
  *rows = g.rows;
  return g.rows && fits(&g) ? index : -1;
}

static void place_linear(clusterer *c, MlirOperation linear) {
  struct part {
    MlirOperation op;
    int epilogue;
    qopt_dim rows;
  } *parts = NULL;
  QOPT_EACH_USE(use, qopt_result(linear))
    if (qopt_is_segment(mlirOpOperandGetOwner(use)))
      arrput(parts, ((struct part){mlirOpOperandGetOwner(use)}));
  if (!parts)
    arrput(parts, ((struct part){linear}));

  int depth = 0;
  for (ptrdiff_t i = 0; i < arrlen(parts); i++) {
    parts[i].epilogue = find_epilogue(c, qopt_result(parts[i].op), &parts[i].rows);
    // A kernel that reads two parts has to wait for both.
    for (ptrdiff_t k = 0; k < arrlen(parts) && parts[i].epilogue >= 0; k++)
      QOPT_EACH_USE(use, qopt_result(parts[k].op))
        if (k != i && group_of_user(c, use) == parts[i].epilogue)
          parts[i].epilogue = -1;
    int needed = depth_needed(c, parts[i].op, parts[i].epilogue < 0, 1);
    depth = needed > depth ? needed : depth;
  }

  int launch = add_group(c, (group){.depth = depth});
  for (ptrdiff_t i = 0; i < arrlen(parts); i++) {
    group *epilogue = parts[i].epilogue >= 0 ? &c->groups[parts[i].epilogue] : NULL;
    if (epilogue && (epilogue->depth == depth || epilogue->producer_depth > depth)) {
      epilogue->depth = depth;
      epilogue->rows = parts[i].rows;
      epilogue->epilogue_of = qopt_result(parts[i].op);
      epilogue->launch = launch;
    }
  }
  for (ptrdiff_t i = 0; i < arrlen(parts); i++)
    assign(c, parts[i].op, launch);
  node_of(c, linear)->group = launch;
  arrfree(parts);
}

// ---- The whole function ----

static void place(clusterer *c, MlirOperation op, int *effects_depth) {
  qopt_op_kind kind = qopt_kind(op);
  qopt_op_class op_class = qopt_class(op);
  if (qopt_is_segment(op))
    return; // It goes with its linear.
  if (qopt_is_product(op)) {
    place_linear(c, op);
  } else if (kind == QOPT_OP_RETURN) {
    assign(c, op, add_group(c, (group){.depth = -1}));
  } else if (kind == QOPT_OP_CONSTANT || qopt_is_placed_concat(op) || qopt_rereads_memory(op)) {
    place_alias(c, op);
  } else if (op_class == QOPT_CLASS_OTHER || op_class >= QOPT_CLASS_QUANTIZER) {
    int depth = depth_needed(c, op, 1, 1);
    if (op_class == QOPT_CLASS_OTHER) // It might have effects, so these keep their order.
      depth = *effects_depth = depth > *effects_depth ? depth : *effects_depth + 1;
    assign(c, op, add_group(c, (group){.depth = depth}));
  } else if (is_plain_view(op) || op_class == QOPT_CLASS_SOURCE || node_of(c, op)->copy_depth) {
    place_copied(c, op);
  } else {
    place_computed(c, op);
  }
}

typedef struct ordered_cluster {
  qopt_cluster cluster;
  int keys[4]; ///< Ascending.
} ordered_cluster;

static int compare_clusters(const void *left, const void *right) {
  const ordered_cluster *a = left, *b = right;
  for (int i = 0; i < 4; i++)
    if (a->keys[i] != b->keys[i])
      return a->keys[i] < b->keys[i] ? -1 : 1;
  return 0;
}

/// Deepest first. At one depth: aliases, then each launch, a linear before its epilogues.
static qopt_cluster *collect(clusterer *c) {
  ordered_cluster *ordered = NULL;
  int *index_of = NULL, position = 0;
  for (ptrdiff_t i = 0; i < arrlen(c->groups); i++)
    arrput(index_of, -1);
  QOPT_EACH_OP(op, c->body) {
    int index = find_group(c, node_of(c, op)->group);
    const group *g = &c->groups[index];
    if (index_of[index] < 0 || !g->is_kernel) {
      index_of[index] = (int)arrlen(ordered);
      int launch = qopt_present(g->epilogue_of) ? g->launch : index;
      ordered_cluster fresh = {
          {NULL, g->is_kernel, g->rows, g->epilogue_of},
          {-g->depth, g->is_alias ? INT_MIN : -launch, g->is_kernel, position}};
      arrput(ordered, fresh);
    }
    arrput(ordered[index_of[index]].cluster.ops, op);
    position++;
  }
  qopt_cluster *clusters = NULL;
  if (ordered)
    qsort(ordered, arrlenu(ordered), sizeof *ordered, compare_clusters);
  for (ptrdiff_t i = 0; i < arrlen(ordered); i++)
    arrput(clusters, ordered[i].cluster);
  arrfree(ordered);
  arrfree(index_of);
  return clusters;
}

qopt_cluster *qopt_cluster_ops(qopt_context *context, MlirOperation function) {
  clusterer c = {qopt_body(function), qopt_rewrite_is_enabled(context, "fuse"),
                 qopt_rewrite_is_enabled(context, "fuse-epilogue")};
  MlirOperation *ops = qopt_list_ops(c.body);
  for (ptrdiff_t i = 0; i < arrlen(ops); i++)
    add_node(&c, ops[i]);
  int effects_depth = -1;
  for (ptrdiff_t i = arrlen(ops) - 1; i >= 0; i--)
    place(&c, ops[i], &effects_depth);
  qopt_cluster *clusters = collect(&c);
  arrfree(ops);
  arrfree(c.groups);
  hmfree(c.nodes);
  return clusters;
}
