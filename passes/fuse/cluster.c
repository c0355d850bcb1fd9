// Placing every op of a function, and putting the groups in order.
#include "passes/fuse/cluster.h"

#include <limits.h>
#include <stdlib.h>

static void place(clusterer *c, MlirOperation op, int *effects_depth) {
  qopt_op_kind kind = qopt_kind(op);
  qopt_op_class op_class = qopt_class(op);
  if (qopt_is_segment(op))
    return; // It goes with its linear.
  if (qopt_is_product(op)) {
    fuse_place_linear(c, op);
  } else if (kind == QOPT_OP_RETURN) {
    fuse_assign(c, op, fuse_add_group(c, (group){.depth = -1}));
  } else if (kind == QOPT_OP_CONSTANT || qopt_is_placed(op) || qopt_rereads_memory(op)) {
    fuse_place_alias(c, op);
  } else if (op_class == QOPT_CLASS_OTHER || op_class >= QOPT_CLASS_QUANTIZER) {
    int depth = fuse_depth_needed(c, op, 1, 1);
    if (op_class == QOPT_CLASS_OTHER) // It might have effects, so these keep their order.
      depth = *effects_depth = depth > *effects_depth ? depth : *effects_depth + 1;
    fuse_assign(c, op, fuse_add_group(c, (group){.depth = depth}));
  } else if (fuse_is_plain_view(op) || op_class == QOPT_CLASS_SOURCE ||
             fuse_node_of(c, op)->copy_depth) {
    fuse_place_copied(c, op);
  } else {
    fuse_place_computed(c, op);
  }
}

/// Merges the kernels that read each value, so that none has to find it in a cache.
static void merge_all_readers(clusterer *c) {
  for (intptr_t i = 0; i < mlirBlockGetNumArguments(c->body); i++)
    if (!qopt_type_problem(mlirValueGetType(mlirBlockGetArgument(c->body, i))))
      fuse_merge_readers(c, mlirBlockGetArgument(c->body, i));
  QOPT_EACH_OP(op, c->body)
    if (qopt_class(op) != QOPT_CLASS_OTHER)
      fuse_merge_readers(c, qopt_result(op));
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
    int index = fuse_find_group(c, fuse_node_of(c, op)->group);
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
                 qopt_rewrite_is_enabled(context, "fuse-epilogue"), context->target};
  MlirOperation *ops = qopt_list_ops(c.body);
  for (ptrdiff_t i = 0; i < arrlen(ops); i++)
    fuse_add_node(&c, ops[i]);
  int effects_depth = -1;
  for (ptrdiff_t i = arrlen(ops) - 1; i >= 0; i--)
    place(&c, ops[i], &effects_depth);
  if (c.target->merges_readers && c.fuses)
    merge_all_readers(&c);
  qopt_cluster *clusters = collect(&c);
  arrfree(ops);
  arrfree(c.groups);
  hmfree(c.nodes);
  return clusters;
}
