// Scalar arithmetic on lengths, and the assertions that frontends make about them.
//
// Most of it follows from the signs of the terms. What does not, such as the minimum of a length
// and a number, is decided only once an op needs it as a length. It then gets the outcome that
// usual sizes give, and each call checks that.
#include "dialect/requirements.h"
#include "passes/upstream/importer.h"

#include <mlir-c/AffineExpr.h>
#include <mlir-c/AffineMap.h>

enum { MAX_DEPTH = 64, USUAL_SIZE = 100 };

typedef struct sizer {
  upstream_importer *im;
  bool may_assume;
  int depth;
} sizer;

static qopt_dim size_of(sizer s, MlirValue old);

// ---- Comparisons ----

static void assume(upstream_importer *im, qopt_dim size, bool nonzero) {
  qopt_label text = qopt_labelf("the graph was compiled for sizes with %s %s 0",
                                qopt_print_dim(size).text, nonzero ? "!=" : ">=");
  qopt_require(&im->b, (qopt_requirement){size, nonzero, .is_assumed = true, text.text});
}

static double usual_value(qopt_dim dim) {
  qopt_polynomial polynomial = qopt_dim_expand(dim);
  double sum = 0;
  for (const qopt_term *t = polynomial.terms; t < polynomial.terms + polynomial.num_terms; t++) {
    double product = (double)t->coefficient;
    for (const qopt_factor *f = t->factors; f < t->factors + t->num_factors; f++)
      product *= f->divisor ? usual_value(f->of) / (double)f->divisor : USUAL_SIZE;
    sum += product;
  }
  return sum;
}

/// 1 if `gap` is not negative, and 0 if it is. A guess is `usually`.
static qopt_dim is_not_negative(sizer s, qopt_dim gap, bool usually) {
  if (qopt_dim_at_most(0, gap) || qopt_dim_at_most(gap, -1))
    return qopt_dim_at_most(0, gap);
  if (!s.may_assume || gap == QOPT_DIM_INVALID)
    return QOPT_DIM_INVALID;
  assume(s.im, usually ? gap : qopt_dim_sub(-1, gap), false);
  return usually;
}

static qopt_dim is_zero(sizer s, qopt_dim gap) {
  if (gap == 0 || qopt_dim_at_most(1, gap) || qopt_dim_at_most(gap, -1))
    return gap == 0;
  if (!s.may_assume || gap == QOPT_DIM_INVALID)
    return QOPT_DIM_INVALID;
  bool usually = usual_value(gap) == 0;
  assume(s.im, gap, !usually);
  if (usually)
    assume(s.im, qopt_dim_mul(gap, -1), false);
  return usually;
}

/// For an ordering, a size that is not negative exactly where it holds. Otherwise x - y.
static qopt_dim gap_of(int64_t predicate, qopt_dim x, qopt_dim y) {
  if (predicate >= QOPT_CMPI_UNSIGNED_LT && (!qopt_dim_at_most(0, x) || !qopt_dim_at_most(0, y)))
    return QOPT_DIM_INVALID;
  if (predicate >= QOPT_CMPI_UNSIGNED_LT)
    predicate -= QOPT_CMPI_UNSIGNED_LT - QOPT_CMPI_LT;
  qopt_dim gap = predicate == QOPT_CMPI_LT || predicate == QOPT_CMPI_LE ? qopt_dim_sub(y, x)
                                                                        : qopt_dim_sub(x, y);
  return qopt_dim_sub(gap, predicate == QOPT_CMPI_LT || predicate == QOPT_CMPI_GT);
}

static qopt_dim compare(sizer s, int64_t predicate, qopt_dim x, qopt_dim y) {
  qopt_dim gap = gap_of(predicate, x, y);
  if (predicate > QOPT_CMPI_NE)
    return is_not_negative(s, gap, usual_value(gap) >= 0);
  qopt_dim are_equal = is_zero(s, gap);
  return predicate == QOPT_CMPI_EQ ? are_equal : qopt_dim_sub(1, are_equal);
}

/// A length that is cut to a number is taken to fit. Two sizes of arguments are taken to be equal,
/// as they are where a frontend broadcasts one to the other.
static qopt_dim extreme(sizer s, bool is_maximum, qopt_dim x, qopt_dim y) {
  if (qopt_dim_at_most(x, y) || qopt_dim_at_most(y, x))
    return qopt_dim_at_most(x, y) == is_maximum ? y : x;
  if (!s.may_assume)
    return QOPT_DIM_INVALID;
  qopt_dim gap = is_maximum ? qopt_dim_sub(x, y) : qopt_dim_sub(y, x);
  if (usual_value(gap) == 0 && !qopt_dim_is_static(x) && !qopt_dim_is_static(y))
    qopt_equate(s.im->equations, x, y);
  bool picks_x = qopt_dim_is_static(y) || (!qopt_dim_is_static(x) && usual_value(gap) >= 0);
  if (gap == QOPT_DIM_INVALID)
    return gap;
  assume(s.im, picks_x ? gap : qopt_dim_mul(gap, -1), false);
  return picks_x ? x : y;
}

// ---- Arithmetic ----

/// The kinds of division differ only on negative numbers.
static qopt_dim divide(sizer s, qopt_dim x, qopt_dim y, bool rounds_down) {
  if (y <= 0 || y == QOPT_DIM_INVALID)
    return QOPT_DIM_INVALID;
  if (!qopt_dim_is_static(y) || qopt_dim_divides(y, x))
    return qopt_dim_exact_div(x, y);
  return rounds_down || is_not_negative(s, x, true) == 1 ? qopt_dim_floor_div(x, y)
                                                         : QOPT_DIM_INVALID;
}

static qopt_dim apply_affine(sizer s, MlirOperation op, MlirAffineMap map, MlirAffineExpr expr) {
  if (mlirAffineExprIsAConstant(expr))
    return qopt_dim_add(mlirAffineConstantExprGetValue(expr) < QOPT_DIM_INVALID
                            ? mlirAffineConstantExprGetValue(expr)
                            : QOPT_DIM_INVALID,
                        0);
  if (mlirAffineExprIsADim(expr))
    return size_of(s, qopt_operand(op, (int)mlirAffineDimExprGetPosition(expr)));
  if (mlirAffineExprIsASymbol(expr))
    return size_of(s, qopt_operand(op, (int)(mlirAffineMapGetNumDims(map) +
                                             mlirAffineSymbolExprGetPosition(expr))));
  if (++s.depth > MAX_DEPTH)
    return QOPT_DIM_INVALID;
  qopt_dim x = apply_affine(s, op, map, mlirAffineBinaryOpExprGetLHS(expr));
  qopt_dim y = apply_affine(s, op, map, mlirAffineBinaryOpExprGetRHS(expr));
  if (mlirAffineExprIsAAdd(expr))
    return qopt_dim_add(x, y);
  if (mlirAffineExprIsAMul(expr))
    return qopt_dim_mul(x, y);
  if (mlirAffineExprIsAMod(expr))
    return qopt_dim_sub(x, qopt_dim_mul(divide(s, x, y, true), y));
  return divide(s, mlirAffineExprIsACeilDiv(expr) ? qopt_dim_add(x, qopt_dim_sub(y, 1)) : x, y,
                true);
}

/// Truth values are 0 and 1.
static qopt_dim combine_truths(MlirOperation op, qopt_dim x, qopt_dim y) {
  return upstream_is(op, "arith.andi")   ? x & y
         : upstream_is(op, "arith.ori")  ? x | y
         : upstream_is(op, "arith.xori") ? x ^ y
                                         : QOPT_DIM_INVALID;
}

static qopt_dim combine(sizer s, MlirOperation op, qopt_dim x, qopt_dim y) {
  if (upstream_is(op, "arith.addi"))
    return qopt_dim_add(x, y);
  if (upstream_is(op, "arith.subi"))
    return qopt_dim_sub(x, y);
  if (upstream_is(op, "arith.muli"))
    return qopt_dim_mul(x, y);
  if (upstream_is(op, "arith.maxsi") || upstream_is(op, "arith.minsi"))
    return extreme(s, upstream_is(op, "arith.maxsi"), x, y);
  if (upstream_is(op, "arith.divsi") || upstream_is(op, "arith.floordivsi"))
    return divide(s, x, y, upstream_is(op, "arith.floordivsi"));
  if (upstream_is(op, "arith.ceildivsi"))
    return divide(s, qopt_dim_add(x, qopt_dim_sub(y, 1)), y, true);
  if (upstream_is(op, "arith.remsi"))
    return qopt_dim_sub(x, qopt_dim_mul(divide(s, x, y, false), y));

  if (!qopt_dim_at_most(0, x) || !qopt_dim_at_most(0, y))
    return QOPT_DIM_INVALID;
  if (upstream_is(op, "arith.maxui") || upstream_is(op, "arith.minui"))
    return extreme(s, upstream_is(op, "arith.maxui"), x, y);
  if (upstream_is(op, "arith.divui"))
    return divide(s, x, y, true);
  if (upstream_is(op, "arith.remui"))
    return qopt_dim_sub(x, qopt_dim_mul(divide(s, x, y, true), y));
  return upstream_is(op, "arith.ceildivui")
             ? divide(s, qopt_dim_add(x, qopt_dim_sub(y, 1)), y, true)
             : QOPT_DIM_INVALID;
}

static qopt_dim axis_length(upstream_importer *im, MlirValue tensor, qopt_dim axis) {
  tensor = upstream_tensor(im, tensor);
  return qopt_present(tensor) && axis >= 0 && axis < qopt_shape_of(tensor).rank
             ? qopt_shape_of(tensor).dims[axis]
             : QOPT_DIM_INVALID;
}

static qopt_dim compute(sizer s, MlirOperation op) {
  MlirType type = mlirValueGetType(qopt_result(op));
  qopt_format format = mlirTypeIsATensor(type) ? QOPT_FORMAT_NONE : upstream_format(type);
  if (format != QOPT_I64 && format != QOPT_BOOL)
    return QOPT_DIM_INVALID;
  if (upstream_is(op, "arith.constant"))
    return format == QOPT_BOOL ? qopt_as_int(qopt_attr(op, "value"), 0) != 0
                               : qopt_as_dim(qopt_attr(op, "value"));
  if (upstream_is(op, "tensor.dim"))
    return axis_length(s.im, qopt_operand(op, 0), size_of(s, qopt_operand(op, 1)));
  if (upstream_is(op, "affine.apply")) {
    MlirAffineMap map = mlirAffineMapAttrGetValue(qopt_attr(op, "map"));
    return apply_affine(s, op, map, mlirAffineMapGetResult(map, 0));
  }
  qopt_dim x = qopt_num_operands(op) > 0 ? size_of(s, qopt_operand(op, 0)) : QOPT_DIM_INVALID;
  if (x == QOPT_DIM_INVALID)
    return x;
  if (upstream_is(op, "arith.select"))
    return size_of(s, qopt_operand(op, x ? 1 : 2));
  bool is_from_bool = upstream_format(mlirValueGetType(qopt_operand(op, 0))) == QOPT_BOOL;
  if (upstream_is(op, is_from_bool ? "arith.extui" : "arith.index_cast"))
    return format == QOPT_I64 ? x : QOPT_DIM_INVALID;
  qopt_dim y = qopt_num_operands(op) == 2 ? size_of(s, qopt_operand(op, 1)) : QOPT_DIM_INVALID;
  if (y == QOPT_DIM_INVALID)
    return y;
  if (is_from_bool)
    return combine_truths(op, x, y);
  return upstream_is(op, "arith.cmpi") ? compare(s, qopt_int_of(op, "predicate", 0), x, y)
                                       : combine(s, op, x, y);
}

static qopt_dim size_of(sizer s, MlirValue old) {
  if (hmgeti(s.im->sizes, old.ptr) >= 0)
    return hmget(s.im->sizes, old.ptr);
  MlirOperation op = qopt_producer(old);
  if (!s.may_assume || !qopt_present(op) || mlirOperationGetNumResults(op) != 1 ||
      ++s.depth > MAX_DEPTH)
    return QOPT_DIM_INVALID;
  qopt_dim size = compute(s, op);
  if (size != QOPT_DIM_INVALID)
    hmput(s.im->sizes, old.ptr, size);
  return size;
}

bool upstream_compute_size(upstream_importer *im, MlirOperation op) {
  qopt_dim size = compute((sizer){im}, op);
  if (size != QOPT_DIM_INVALID)
    hmput(im->sizes, qopt_result(op).ptr, size);
  return size != QOPT_DIM_INVALID;
}

qopt_dim upstream_size(upstream_importer *im, MlirValue old) {
  qopt_dim size = size_of((sizer){im, .may_assume = true}, old);
  if (size == QOPT_DIM_INVALID)
    upstream_decline(im, "one of its sizes does not follow from the arguments' shapes");
  return size;
}

// ---- Assertions ----

static bool require(upstream_importer *im, MlirValue condition, const char *text, int depth) {
  MlirOperation test = qopt_producer(condition);
  if (size_of((sizer){im}, condition) == 1)
    return true;
  if (upstream_is(test, "arith.andi") && depth < MAX_DEPTH / 8)
    return require(im, qopt_operand(test, 0), text, depth + 1) &&
           require(im, qopt_operand(test, 1), text, depth + 1);
  qopt_dim x =
      upstream_size(im, upstream_is(test, "arith.cmpi") ? qopt_operand(test, 0) : condition);
  qopt_dim y = upstream_is(test, "arith.cmpi") ? upstream_size(im, qopt_operand(test, 1)) : 1;
  int64_t predicate =
      upstream_is(test, "arith.cmpi") ? qopt_int_of(test, "predicate", 0) : QOPT_CMPI_EQ;
  qopt_dim gap = gap_of(predicate, x, y);
  if (gap == QOPT_DIM_INVALID)
    return qopt_present(
        upstream_decline(im, "its condition does not follow from the arguments' shapes"));
  if (predicate == QOPT_CMPI_EQ &&
      (qopt_dim_is_static(gap) || qopt_equate(im->equations, x, y) || im->equations->has_grown))
    return upstream_equate(im, x, y);
  qopt_requirement requirement = {gap, predicate == QOPT_CMPI_NE, .text = text};
  if (qopt_dim_is_static(gap) && !qopt_requirement_is_proved(requirement))
    return qopt_present(upstream_decline(im, "its condition is always false"));
  qopt_require(&im->b, requirement);
  if (predicate == QOPT_CMPI_EQ)
    qopt_require(&im->b, (qopt_requirement){qopt_dim_mul(gap, -1), .text = text});
  return true;
}

bool upstream_assert(upstream_importer *im, MlirOperation op) {
  return require(im, qopt_operand(op, 0), qopt_string_of(op, "msg"), 0);
}
