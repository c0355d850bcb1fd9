// The passes that are sets of patterns. Normalisation runs beside each, to tidy what they build.
#include "passes/passes.h"
#include "passes/rewrite.h"

#include <string.h>

#define NORMALIZE &qopt_normalize_patterns, &qopt_view_patterns
#define RAISE &qopt_raise_scale_patterns, &qopt_raise_code_patterns, &qopt_raise_bit_patterns
#define SETS(...) ((const qopt_patterns *const[]){__VA_ARGS__, NULL})

bool qopt_pass_normalize(qopt_context *context, MlirOperation module) {
  return qopt_apply_patterns(context, module, SETS(NORMALIZE));
}

bool qopt_pass_raise(qopt_context *context, MlirOperation module) {
  return qopt_apply_patterns(context, module, SETS(NORMALIZE, RAISE));
}

static bool has_op(MlirOperation module, qopt_op_kind kind) {
  QOPT_EACH_GRAPH(function, module)
    QOPT_EACH_OP(op, qopt_body(function))
      if (qopt_kind(op) == kind || (kind == QOPT_OP_MATMUL && qopt_class(op) == QOPT_CLASS_LIBRARY))
        return true;
  return false;
}

// Compiling a set of patterns takes milliseconds, so these look first whether there is any use.

static bool may_have_experts(MlirOperation module) {
  QOPT_EACH_GRAPH(function, module)
    QOPT_EACH_OP(op, qopt_body(function))
      if (qopt_kind(op) == QOPT_OP_EXPERTS ||
          (qopt_kind(op) == QOPT_OP_GATHER && qopt_axis_of(op) == 0 &&
           qopt_shape_of(qopt_result(op)).rank == 3))
        return true;
  return false;
}

bool qopt_pass_form_experts(qopt_context *context, MlirOperation module) {
  return !may_have_experts(module) ||
         qopt_apply_patterns(context, module, SETS(&qopt_experts_patterns));
}

bool qopt_pass_fold(qopt_context *context, MlirOperation module) {
  return !(has_op(module, QOPT_OP_DEQUANTIZE) || has_op(module, QOPT_OP_QUANTIZE)) ||
         qopt_apply_patterns(context, module,
                             SETS(NORMALIZE, &qopt_sink_patterns, &qopt_fold_patterns));
}

bool qopt_pass_form_attention(qopt_context *context, MlirOperation module) {
  bool may_attend = has_op(module, QOPT_OP_ATTENTION) ||
                    (has_op(module, QOPT_OP_MATMUL) && has_op(module, QOPT_OP_EXP));
  return !may_attend ||
         qopt_apply_patterns(context, module, SETS(NORMALIZE, &qopt_attention_patterns));
}

bool qopt_pass_form_linears(qopt_context *context, MlirOperation module) {
  return !has_op(module, QOPT_OP_MATMUL) ||
         qopt_apply_patterns(context, module,
                             SETS(NORMALIZE, &qopt_sink_patterns, &qopt_linear_patterns));
}

bool qopt_is_rewrite_name(const char *name) {
  for (const qopt_patterns *const *set =
           SETS(NORMALIZE, RAISE, &qopt_sink_patterns, &qopt_fold_patterns,
                &qopt_attention_patterns, &qopt_experts_patterns, &qopt_linear_patterns);
       *set; set++)
    if (qopt_patterns_include(*set, name))
      return true;
  return strcmp(name, "concat-linear") == 0 || strcmp(name, "interleave-gate") == 0 ||
         strcmp(name, "fold-constants") == 0 || strcmp(name, "fuse-epilogue") == 0 ||
         strcmp(name, "fuse") == 0 || strcmp(name, "pack-experts") == 0 ||
         strcmp(name, "pick-rows-first") == 0 || strcmp(name, "use-onednn") == 0;
}
