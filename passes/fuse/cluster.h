// Clustering works backwards from the results, so that every op finds its users already placed.
//
// A group's depth is its distance from the results. An op may join only the deepest groups among
// its users, and data flows from deeper groups to shallower ones. So groups of one depth never
// depend on each other, and merging them cannot make a cycle.
#pragma once

#include "passes/fuse/fuse.h"

enum {
  MAX_KERNEL_OPS = 400,
  MAX_PATHS = 3,      ///< How many times a kernel may compute one op, at different positions.
  CHEAP = 6,          ///< An op that costs no more is not worth storing.
  TYPICAL_SIZE = 1024 ///< Stands in for dynamic sizes when comparing lengths.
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
  qopt_dim strips; ///< Into how many strips of columns its stored values let a GPU cut a row. 0 if
                   ///< it has none.
  double work;     ///< The elements of its largest value.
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
  bool follows_reduce; ///< A reduction lies between that result and this op.
  int num_products;    ///< The products that flow, element by element, only into this op.
  int parts_group;     ///< For a placed concat: a kernel that writes some of it.
} node;

typedef struct clusterer {
  MlirBlock body;
  bool fuses, fuses_epilogues; ///< Either can be turned off, like a rewrite.
  const qopt_target *target;
  node *nodes; ///< stb_ds map.
  group *groups;
} clusterer;

// ---- Groups, and what is known of each op: groups.c ----

node *fuse_node_of(clusterer *c, MlirOperation op);
int fuse_find_group(const clusterer *c, int index);
int fuse_group_of_user(clusterer *c, MlirOpOperand use);
int fuse_add_group(clusterer *c, group fresh);
double fuse_estimate(qopt_dim dim);
double fuse_bytes_of(MlirValue value);
bool fuse_is_plain_view(MlirOperation op);
void fuse_add_node(clusterer *c, MlirOperation op);
void fuse_add_path(reach *r, uintptr_t path);
/// How the kernels of that depth reach `value`, over all its uses in them.
reach fuse_reach_of(clusterer *c, MlirValue value, int depth);
/// The least depth for `op`, if it must lie this much deeper than kernels and other users.
int fuse_depth_needed(clusterer *c, MlirOperation op, int kernel_gap, int other_gap);
void fuse_assign(clusterer *c, MlirOperation op, int index);

// ---- Placing ops in kernels: join.c ----

bool fuse_fits(const clusterer *c, const group *g);
/// The rows with which a kernel could run on the tiles of `product`; 0 if there are none.
qopt_dim fuse_rows_as_epilogue(const clusterer *c, qopt_dim rows, MlirValue product);
int *fuse_list_user_kernels(clusterer *c, MlirValue value, int depth, bool *has_others);
void fuse_place_computed(clusterer *c, MlirOperation op);
/// Merges kernels that read the same large value side by side, so that it is read once.
void fuse_merge_readers(clusterer *c, MlirValue value);
void fuse_place_alias(clusterer *c, MlirOperation op);
void fuse_place_copied(clusterer *c, MlirOperation op);

// ---- epilogue.c ----

void fuse_place_linear(clusterer *c, MlirOperation linear);
