#include "passes/fuse/fuse.h"

#include "dialect/function.h"
#include "passes/passes.h"

bool qopt_pass_fuse(qopt_context *context, MlirOperation module) {
  qopt_kernel_names *names = NULL;
  sh_new_strdup(names);
  QOPT_EACH_GRAPH(function, module) {
    qopt_prepare_for_fusion(context, function);
    qopt_outline(context, function, qopt_cluster_ops(context, function), &names);
    qopt_set_attr(function, "qopt.fused", qopt_flag_attr(context->mlir, true));
  }
  shfree(names);
  return true;
}
