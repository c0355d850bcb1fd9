#include "passes/rewrite.h"

#include "passes/cleanup.h"
#include "passes/passes.h"

#include <ctype.h>
#include <mlir-c/Dialect/PDL.h>
#include <string.h>

/// Merging equal ops lets more patterns match, which can make more equal ops.
enum { MAX_ROUNDS = 8 };
/// In each of the greedy driver's ten sweeps over a function.
enum { MAX_USER_REWRITES = 10000 };

typedef struct driver driver;

/// The user data of one callback.
typedef struct binding {
  driver *driver;
  const qopt_native *native;
} binding;

struct driver {
  qopt_context *context;
  const qopt_patterns *const *sets;
  MlirLocation loc; ///< The location of the root that is being rewritten.
  binding *bindings;
};

static qopt_builder builder_in(const driver *d, MlirPatternRewriter rewriter, MlirLocation loc) {
  return (qopt_builder){d->context, d->context->mlir, loc,
                        .rewriter = mlirPatternRewriterAsBase(rewriter)};
}

static MlirLogicalResult logical(bool ok) {
  return ok ? mlirLogicalResultSuccess() : mlirLogicalResultFailure();
}

// ---- PDL patterns ----

static MlirLogicalResult call_native(MlirPatternRewriter rewriter, MlirPDLResultList results,
                                     size_t count, MlirPDLValue *values, void *user) {
  (void)count;
  const binding *bound = user;
  qopt_match match = {builder_in(bound->driver, rewriter, bound->driver->loc), values};
  if (bound->native->constraint)
    return logical(bound->native->constraint(&match));
  mlirPDLResultListPushBackValue(results, bound->native->rewrite(&match));
  return logical(true);
}

/// Runs first in every rewrite, with the root and, if it is to be reported, the pattern's name.
static MlirLogicalResult begin_rewrite(MlirPatternRewriter rewriter, MlirPDLResultList results,
                                       size_t count, MlirPDLValue *values, void *user) {
  (void)rewriter, (void)results, (void)count;
  driver *d = user;
  MlirOperation root = mlirPDLValueAsOperation(values[0]);
  const char *name = qopt_as_string(mlirPDLValueAsAttribute(values[1]), "");
  d->loc = mlirOperationGetLocation(root);
  if (*name)
    qopt_note_applied(d->context, name, root);
  return logical(true);
}

/// "CancelRoundTrip" is "cancel-round-trip". What follows an underscore tells variants apart.
static qopt_label kebab_case(const char *name, size_t length) {
  qopt_label out = {""};
  for (size_t i = 0; i < length && name[i] != '_'; i++)
    out = qopt_labelf("%s%s%c", out.text, i > 0 && isupper((unsigned char)name[i]) ? "-" : "",
                      tolower((unsigned char)name[i]));
  return out;
}

static void announce(qopt_context *context, MlirOperation pattern, const char *name) {
  MlirOperation rewrite = mlirBlockGetTerminator(qopt_body(pattern));
  if (!qopt_present(qopt_body(rewrite)) || qopt_num_operands(rewrite) == 0)
    return;
  qopt_builder b = qopt_builder_before(context, mlirBlockGetFirstOperation(qopt_body(rewrite)));
  MlirValue text = qopt_build(&b, "pdl.attribute",
                              QOPT_RESULT(mlirTypeParseGet(b.mlir, qopt_str("!pdl.attribute"))),
                              .attrs = {{"value", qopt_string_attr(b.mlir, name)}});
  qopt_build_op(&b, &(qopt_op_spec){"pdl.apply_native_rewrite",
                                    QOPT_OPERANDS(qopt_operand(rewrite, 0), text),
                                    .attrs = {{"name", qopt_string_attr(b.mlir, "qopt.begin")}}});
}

/// mlir-pdll does not know our ops, so it takes a nested one for a list of values, which only the
/// last operand can match. They all have one result.
static void match_single_results(qopt_context *context, MlirOperation pattern) {
  MlirType value = mlirTypeParseGet(context->mlir, qopt_str("!pdl.value"));
  MlirAttribute first = mlirIntegerAttrGet(mlirIntegerTypeGet(context->mlir, 32), 0);
  QOPT_EACH_OP(op, qopt_body(pattern)) {
    if (strcmp(qopt_op_name(op), "pdl.results") != 0 || qopt_has_attr(op, "index"))
      continue;
    MlirOperation user = qopt_only_user(qopt_result(op));
    qopt_builder b = qopt_builder_before(context, op);
    if (qopt_present(user) && strcmp(qopt_op_name(user), "pdl.operation") == 0)
      qopt_replace_op(op, qopt_build(&b, "pdl.result", QOPT_OPERANDS(qopt_operand(op, 0)),
                                     QOPT_RESULT(value), .attrs = {{"index", first}}));
  }
}

static bool add_pdl(qopt_context *context, const qopt_patterns *set, MlirModule all) {
  MlirModule parsed = mlirModuleCreateParse(context->mlir, qopt_str(set->pdl));
  if (!qopt_present(parsed))
    return false;
  QOPT_EACH_OP(pattern, mlirModuleGetBody(parsed)) {
    const char *symbol = qopt_string_of(pattern, "sym_name");
    qopt_label name = kebab_case(symbol, strlen(symbol));
    if (strcmp(qopt_op_name(pattern), "pdl.pattern") != 0 ||
        !qopt_rewrite_is_enabled(context, name.text))
      continue;
    match_single_results(context, pattern);
    announce(context, pattern, set->is_routine ? "" : name.text);
    mlirOperationRemoveFromParent(pattern);
    mlirBlockAppendOwnedOperation(mlirModuleGetBody(all), pattern);
  }
  mlirModuleDestroy(parsed);
  return true;
}

static void bind_natives(driver *d, MlirPDLPatternModule pdl) {
  for (const qopt_patterns *const *set = d->sets; *set; set++)
    for (const qopt_native *native = (*set)->natives; native && native->name; native++)
      arrput(d->bindings, ((binding){d, native}));
  for (ptrdiff_t i = 0; i < arrlen(d->bindings); i++) {
    const qopt_native *native = d->bindings[i].native;
    (native->constraint ? mlirPDLPatternModuleRegisterConstraintFunction
                        : mlirPDLPatternModuleRegisterRewriteFunction)(
        pdl, qopt_str(native->name), call_native, &d->bindings[i]);
  }
  mlirPDLPatternModuleRegisterRewriteFunction(pdl, qopt_str("qopt.begin"), begin_rewrite, d);
}

// ---- C patterns ----

static MlirLogicalResult apply_rules(MlirRewritePattern pattern, MlirOperation op,
                                     MlirPatternRewriter rewriter, void *user) {
  (void)pattern;
  const driver *d = user;
  qopt_builder b = builder_in(d, rewriter, mlirOperationGetLocation(op));
  if (!qopt_is_pure(op))
    return logical(false);
  if (qopt_is_unused(op)) {
    mlirRewriterBaseEraseOp(b.rewriter, op);
    return logical(true);
  }
  for (const qopt_patterns *const *set = d->sets; *set; set++) {
    for (const qopt_rule *rule = (*set)->rules; rule && rule->name; rule++) {
      MlirValue replacement =
          qopt_rewrite_is_enabled(d->context, rule->name) ? rule->apply(&b, op) : QOPT_NO_VALUE;
      if (!qopt_present(replacement))
        continue;
      if (!(*set)->is_routine)
        qopt_note_applied(d->context, rule->name, op);
      mlirRewriterBaseReplaceOpWithValues(b.rewriter, op, 1, &replacement);
      return logical(true);
    }
  }
  return logical(false);
}

// ---- The driver ----

static bool freeze(driver *d, MlirFrozenRewritePatternSet *frozen) {
  MlirContext mlir = d->context->mlir;
  MlirModule all = mlirModuleCreateEmpty(mlirLocationUnknownGet(mlir));
  for (const qopt_patterns *const *set = d->sets; *set; set++) {
    if ((*set)->pdl && !add_pdl(d->context, *set, all)) {
      mlirModuleDestroy(all);
      return false;
    }
  }
  MlirPDLPatternModule pdl = mlirPDLPatternModuleFromModule(all);
  bind_natives(d, pdl);
  MlirRewritePatternSet patterns = mlirRewritePatternSetFromPDLPatternModule(pdl);
  mlirPDLPatternModuleDestroy(pdl);

  // These come before any PDL pattern, so that none is tried on a dead op.
  const unsigned benefit = 1000;
  for (qopt_op_kind kind = QOPT_OP_CONSTANT; kind < QOPT_OP_COUNT; kind++)
    mlirRewritePatternSetAdd(
        patterns, mlirOpRewritePatternCreate(
                      qopt_str(qopt_op_describe(kind)->name), benefit, mlir,
                      (MlirRewritePatternCallbacks){.matchAndRewrite = apply_rules}, d, 0, NULL));
  *frozen = mlirFreezeRewritePattern(patterns);
  mlirRewritePatternSetDestroy(patterns);
  return true;
}

bool qopt_apply_patterns(qopt_context *context, MlirOperation module,
                         const qopt_patterns *const *sets) {
  driver d = {context, sets};
  MlirFrozenRewritePatternSet frozen;
  if (!freeze(&d, &frozen))
    return false;
  // MLIR's folders would widen constants, and know nothing of the numerics contract.
  MlirGreedyRewriteDriverConfig config = mlirGreedyRewriteDriverConfigCreate();
  mlirGreedyRewriteDriverConfigEnableFolding(config, false);
  mlirGreedyRewriteDriverConfigEnableConstantCSE(config, false);
  mlirGreedyRewriteDriverConfigSetRegionSimplificationLevel(
      config, MLIR_GREEDY_SIMPLIFY_REGION_LEVEL_DISABLED);
  mlirGreedyRewriteDriverConfigSetUseTopDownTraversal(config, true);

  bool ok = true, may_not_end = sets[0]->may_not_end;
  if (may_not_end)
    mlirGreedyRewriteDriverConfigSetMaxNumRewrites(config, MAX_USER_REWRITES);

  QOPT_EACH_GRAPH(function, module) {
    qopt_merge_equal_ops(qopt_body(function));
    // Every step is exact, so stopping short of a fixed point loses only speed.
    for (int round = 0; round < MAX_ROUNDS; round++) {
      MlirLogicalResult ended = mlirApplyPatternsAndFoldGreedilyWithOp(function, frozen, config);
      if (may_not_end && mlirLogicalResultIsFailure(ended))
        ok = qopt_op_error(function, "is rewritten without end: a pattern matches what it makes");
      if (!ok || !qopt_merge_equal_ops(qopt_body(function)))
        break;
    }
    qopt_remove_dead_ops(qopt_body(function));
  }
  mlirGreedyRewriteDriverConfigDestroy(config);
  mlirFrozenRewritePatternSetDestroy(frozen);
  arrfree(d.bindings);
  return ok;
}

bool qopt_patterns_include(const qopt_patterns *set, const char *name) {
  for (const qopt_rule *rule = set->rules; rule && rule->name; rule++)
    if (strcmp(rule->name, name) == 0)
      return true;
  static const char opening[] = "pdl.pattern @";
  for (const char *at = set->pdl; at && (at = strstr(at, opening));) {
    at += strlen(opening);
    if (strcmp(kebab_case(at, strcspn(at, " ")).text, name) == 0)
      return true;
  }
  return false;
}
