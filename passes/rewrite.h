// Applying patterns until none matches. A pattern is PDLL, or C where it must work on any kind of
// op. Its name in the report and for `disable` is its PDLL name in kebab case.
#pragma once

#include "dialect/builder.h"

/// What a native function gets: the arguments of its PDLL declaration, and a place to build.
typedef struct qopt_match {
  qopt_builder b; ///< Constraints use only its context.
  const MlirPDLValue *arguments;
} qopt_match;

static inline MlirValue qopt_value_arg(const qopt_match *m, int index) {
  return mlirPDLValueAsValue(m->arguments[index]);
}
static inline MlirOperation qopt_op_arg(const qopt_match *m, int index) {
  return mlirPDLValueAsOperation(m->arguments[index]);
}
static inline MlirAttribute qopt_attr_arg(const qopt_match *m, int index) {
  return mlirPDLValueAsAttribute(m->arguments[index]);
}

/// One of the two functions is set. PDL may ask a constraint before it has checked the rest of the
/// pattern, so a constraint cannot assume what kind of op it is given.
typedef struct qopt_native {
  const char *name;
  bool (*constraint)(qopt_match *m);
  MlirValue (*rewrite)(qopt_match *m);
} qopt_native;

/// A pattern in C. It returns the op's replacement, or null having built nothing.
typedef struct qopt_rule {
  const char *name;
  MlirValue (*apply)(qopt_builder *b, MlirOperation op);
} qopt_rule;

typedef struct qopt_patterns {
  const char *pdl;            ///< The text of a PDL module. May be NULL, like the next two.
  const qopt_native *natives; ///< Ends with a NULL name.
  const qopt_rule *rules;     ///< Likewise.
  bool is_routine;            ///< Its patterns are too small and too many to report.
  bool may_not_end;           ///< A user's, given alone: it is an error if they never stop.
} qopt_patterns;

/// `sets` ends with NULL. Dead and duplicate ops are removed along the way.
bool qopt_apply_patterns(qopt_context *context, MlirOperation module,
                         const qopt_patterns *const *sets);

/// Whether one of the set's patterns has this name.
bool qopt_patterns_include(const qopt_patterns *set, const char *name);

extern const qopt_patterns qopt_normalize_patterns, qopt_view_patterns, qopt_raise_scale_patterns,
    qopt_raise_code_patterns, qopt_raise_bit_patterns, qopt_sink_patterns, qopt_fold_patterns,
    qopt_attention_patterns, qopt_experts_patterns, qopt_linear_patterns;

/// Whether any of qopt's rewrites has this name.
bool qopt_is_rewrite_name(const char *name);
