// Reading the body of a structured op: which of its ops count, and which results are reductions.
#include "dialect/constant.h"
#include "passes/upstream/importer.h"
#include "runtime/status.h"

#include <math.h>

static const upstream_reduction combiners[] = {
    {"arith.addf", QOPT_SUM, 0},
    {"arith.addi", QOPT_SUM, 0},
    {"arith.maximumf", QOPT_MAX, -INFINITY},
    {"arith.minimumf", QOPT_MIN, INFINITY},
    {"arith.maxnumf", QOPT_MAX, -INFINITY, .skips_nan = true},
    {"arith.minnumf", QOPT_MIN, INFINITY, .skips_nan = true},
    {"arith.maxsi", QOPT_MAX, -INFINITY},
    {"arith.minsi", QOPT_MIN, INFINITY},
    {"arith.ori", QOPT_MAX, 0, .is_for_bools = true},
    {"arith.andi", QOPT_MIN, 1, .is_for_bools = true},
};

/// A body that is too long to look through within the budget counts as needed.
static bool is_use_needed(MlirOpOperand use, int *budget) {
  MlirOperation user = mlirOpOperandGetOwner(use);
  if (upstream_is(user, "linalg.yield")) {
    MlirOperation owner = mlirOperationGetParentOperation(user);
    return qopt_present(
        mlirValueGetFirstUse(mlirOperationGetResult(owner, mlirOpOperandGetOperandNumber(use))));
  }
  if (mlirOperationGetNumResults(user) != 1 || --*budget < 0)
    return true;
  QOPT_EACH_USE(next, qopt_result(user))
    if (is_use_needed(next, budget))
      return true;
  return false;
}

static int count_needed_uses(MlirValue value) {
  enum { BUDGET = 64 };
  int count = 0;
  QOPT_EACH_USE(use, value)
    count += is_use_needed(use, &(int){BUDGET});
  return count;
}

bool upstream_is_needed(MlirOperation op) {
  return mlirOperationGetNumResults(op) != 1 || count_needed_uses(qopt_result(op)) > 0;
}

bool upstream_read_reduction(upstream_importer *im, MlirOperation op, int index,
                             upstream_reduction *found) {
  MlirBlock body = qopt_body(op);
  MlirValue yielded = qopt_operand(mlirBlockGetTerminator(body), index);
  MlirValue accumulator = mlirBlockGetArgument(body, mlirBlockGetNumArguments(body) -
                                                         mlirOperationGetNumResults(op) + index);
  MlirOperation step = qopt_producer(yielded);
  bool is_bool = upstream_format(mlirValueGetType(yielded)) == QOPT_BOOL;
  for (int i = 0; i < QOPT_COUNT(combiners); i++) {
    if (!upstream_is(step, combiners[i].name) || combiners[i].is_for_bools != is_bool)
      continue;
    bool comes_first = qopt_same(qopt_operand(step, 0), accumulator);
    *found = combiners[i];
    found->term = qopt_operand(step, comes_first);
    if (qopt_same(qopt_operand(step, !comes_first), accumulator) &&
        count_needed_uses(yielded) <= 1 && count_needed_uses(accumulator) <= 1)
      return true;
  }
  upstream_decline(im, "its reduction is not a plain sum, maximum or minimum");
  return false;
}

static MlirValue behind_views(MlirValue x) {
  for (MlirOperation op;
       qopt_class(op = qopt_producer(x)) == QOPT_CLASS_VIEW && qopt_kind(op) != QOPT_OP_CONCAT;)
    x = qopt_operand(op, 0);
  return x;
}

bool upstream_match_uniform(MlirValue x, double *number) {
  return qopt_match_splat(behind_views(x), number);
}

bool upstream_is_uniformly(MlirValue x, double number) {
  return qopt_is_splat_of(behind_views(x), number);
}

MlirValue upstream_add_initial(upstream_importer *im, const upstream_reduction *r,
                               MlirValue initial, MlirValue total) {
  qopt_builder *b = &im->b;
  qopt_format format = qopt_format_of(initial);
  if (upstream_is_uniformly(initial, r->identity))
    return qopt_cast(b, total, format);
  if (r->skips_nan) // NaN must stay if there is nothing else.
    return upstream_decline(im, "a reduction that skips NaN must start from an infinity");
  qopt_format wide = format == QOPT_I64 ? format : qopt_format_of(total);
  return qopt_cast(b,
                   qopt_binary(b, qopt_kind_named(r->name), qopt_cast(b, initial, wide),
                               qopt_cast(b, total, wide)),
                   format);
}
