// Operators that make or use masks.
#include "import/aten/operators.h"

#include <math.h>

static MlirValue compare(aten_node *n) {
  aten_operand x = aten_argument(n, NULL);
  return aten_compare(n, n->variant, x, aten_argument(n, "other"));
}

static MlirValue logical(aten_node *n) {
  aten_operand x = aten_argument(n, NULL);
  return aten_binary_in(n, n->variant, x, aten_argument(n, "other"), QOPT_BOOL);
}

static MlirValue logical_not(aten_node *n) {
  return aten_binary_in(n, ATEN_XOR, aten_argument(n, NULL), aten_of_int(1), QOPT_BOOL);
}

static MlirValue is_nan(aten_node *n) {
  aten_operand x = aten_of(aten_self(n));
  return aten_compare(n, ATEN_NE, x, x);
}

/// Relates the magnitude to infinity.
static MlirValue classify(aten_node *n) {
  MlirValue x = aten_self(n);
  qopt_format format = qopt_format_of(x);
  x = aten_cast(n, x, qopt_format_is_float(format) ? aten_carrier(format) : QOPT_F32);
  return aten_compare(n, n->variant, aten_of(qopt_unary(n->b, QOPT_OP_ABSF, x)),
                      aten_of_real(INFINITY));
}

static MlirValue mask(aten_node *n, const char *name) {
  return aten_expand(n, aten_argument(n, name), QOPT_BOOL, n->shape);
}

static MlirValue where(aten_node *n) {
  MlirValue condition = mask(n, "condition");
  aten_operand x = aten_argument(n, "self");
  return aten_where(n, condition, x, aten_argument(n, "other"), n->format);
}

static MlirValue masked_fill(aten_node *n) {
  MlirValue condition = mask(n, "mask");
  aten_operand value = aten_argument(n, "value");
  return aten_where(n, condition, value, aten_argument(n, NULL), n->format);
}

static MlirValue replace(aten_node *n, MlirValue into, MlirValue condition, double value) {
  return aten_where(n, condition, aten_of_real(value), aten_of(into), qopt_format_of(into));
}

static MlirValue nan_to_num(aten_node *n) {
  MlirValue x = aten_self(n);
  const qopt_format_info *info = qopt_format_describe(qopt_format_of(x));
  if (!info->is_float)
    return x;
  MlirValue y = replace(n, x, is_nan(n), aten_real(n, "nan", 0));
  y = replace(n, y, aten_compare(n, ATEN_EQ, aten_of(x), aten_of_real(INFINITY)),
              aten_real(n, "posinf", info->max));
  return replace(n, y, aten_compare(n, ATEN_EQ, aten_of(x), aten_of_real(-INFINITY)),
                 aten_real(n, "neginf", info->min));
}

/// The variant relates column - row to the diagonal, for the elements that stay.
static MlirValue triangle(aten_node *n) {
  int rank = n->shape.rank;
  if (rank < 2)
    aten_reject(n, "it needs a matrix");
  MlirValue column = qopt_iota(n->b, n->shape, rank - 1);
  MlirValue offset = aten_binary(n, ATEN_SUB, column, qopt_iota(n->b, n->shape, rank - 2));
  MlirValue stays =
      aten_compare(n, n->variant, aten_of(offset), aten_argument_or(n, "diagonal", aten_of_int(0)));
  return aten_where(n, aten_expand(n, aten_of(stays), QOPT_BOOL, n->shape), aten_argument(n, NULL),
                    aten_of_int(0), n->format);
}

const aten_operator aten_predicates[] = {
    {"aten.eq", "Tensor Scalar", compare, ATEN_EQ},
    {"aten.ne", "Tensor Scalar", compare, ATEN_NE},
    {"aten.lt", "Tensor Scalar", compare, ATEN_LT},
    {"aten.le", "Tensor Scalar", compare, ATEN_LE},
    {"aten.gt", "Tensor Scalar", compare, ATEN_GT},
    {"aten.ge", "Tensor Scalar", compare, ATEN_GE},
    {"aten.logical_and", "default", logical, ATEN_AND},
    {"aten.logical_or", "default", logical, ATEN_OR},
    {"aten.logical_xor", "default", logical, ATEN_XOR},
    {"aten.logical_not", "default", logical_not},
    {"aten.isnan", "default", is_nan},
    {"aten.isinf", "default", classify, ATEN_EQ},
    {"aten.isfinite", "default", classify, ATEN_LT},
    {"aten.where", "self ScalarSelf ScalarOther Scalar", where},
    {"aten.masked_fill", "Scalar Tensor", masked_fill},
    {"aten.nan_to_num", "default", nan_to_num},
    {"aten.tril", "default", triangle, ATEN_LE},
    {"aten.triu", "default", triangle, ATEN_GE},
    {NULL},
};
