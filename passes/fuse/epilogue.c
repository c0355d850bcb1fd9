// Placing a linear, and making epilogues of the kernels that read its result.
#include "passes/fuse/cluster.h"

/// The one kernel that reads `product`, if it could run on its tiles; otherwise -1.
static int find_epilogue(clusterer *c, MlirValue product, qopt_dim *rows) {
  bool has_others;
  int *kernels = fuse_list_user_kernels(c, product, -1, &has_others);
  int index = arrlen(kernels) == 1 && !has_others && c->fuses_epilogues ? kernels[0] : -1;
  arrfree(kernels);
  if (index < 0 || qopt_present(c->groups[index].epilogue_of))
    return -1;
  group g = c->groups[index];
  g.epilogue_of = product;
  g.rows = fuse_rows_as_epilogue(c, qopt_dim_gcd(g.rows, fuse_reach_of(c, product, g.depth).rows),
                                 product);
  *rows = g.rows;
  return g.rows && fuse_fits(c, &g) ? index : -1;
}

void fuse_place_linear(clusterer *c, MlirOperation linear) {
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
        if (k != i && fuse_group_of_user(c, use) == parts[i].epilogue)
          parts[i].epilogue = -1;
    int needed = fuse_depth_needed(c, parts[i].op, parts[i].epilogue < 0, 1);
    depth = needed > depth ? needed : depth;
  }

  int launch = fuse_add_group(c, (group){.depth = depth});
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
    fuse_assign(c, parts[i].op, launch);
  fuse_node_of(c, linear)->group = launch;
  arrfree(parts);
}
