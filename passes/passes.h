// Graph-to-graph passes. Each takes a verified module and returns false after emitting an error.
// api/pipeline.c gives them their names and their order.
#pragma once

#include "dialect/context.h"
#include "dialect/ops.h"

typedef bool (*qopt_pass_fn)(qopt_context *context, MlirOperation module);

bool qopt_pass_import(qopt_context *context, MlirOperation module);
bool qopt_pass_expand(qopt_context *context, MlirOperation module);
bool qopt_pass_dce(qopt_context *context, MlirOperation module);
bool qopt_pass_cse(qopt_context *context, MlirOperation module);
bool qopt_pass_normalize(qopt_context *context, MlirOperation module);
bool qopt_pass_resolve_autocast(qopt_context *context, MlirOperation module);
bool qopt_pass_form_experts(qopt_context *context, MlirOperation module);
bool qopt_pass_raise(qopt_context *context, MlirOperation module);
bool qopt_pass_channels_last(qopt_context *context, MlirOperation module);
bool qopt_pass_fold(qopt_context *context, MlirOperation module);
bool qopt_pass_form_attention(qopt_context *context, MlirOperation module);
bool qopt_pass_form_linears(qopt_context *context, MlirOperation module);
bool qopt_pass_concat_linears(qopt_context *context, MlirOperation module);
bool qopt_pass_arrange_experts(qopt_context *context, MlirOperation module);
bool qopt_pass_fold_constants(qopt_context *context, MlirOperation module);
bool qopt_pass_pick_rows(qopt_context *context, MlirOperation module);
bool qopt_pass_audit(qopt_context *context, MlirOperation module);
bool qopt_pass_expand_quantizers(qopt_context *context, MlirOperation module);
bool qopt_pass_fuse(qopt_context *context, MlirOperation module);

/// Whether passes may still change the function: it is one block, and not yet fused.
bool qopt_is_graph(MlirOperation function);

#define QOPT_EACH_GRAPH(function, module)                                                          \
  QOPT_EACH_FUNCTION(function, module)                                                             \
    if (qopt_is_graph(function))
