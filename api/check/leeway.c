#include "api/check/leeway.h"

#include <math.h>

double qopt_unit_roundoff(qopt_format format) {
  return ldexp(1, -qopt_format_describe(format)->mantissa_bits - 1);
}

double qopt_ulp(qopt_format format, double x) {
  const qopt_format_info *info = qopt_format_describe(format);
  return ldexp(1, (int)fmax(logb(x), 1 - info->bias) - info->mantissa_bits);
}

void qopt_note_extent(qopt_extent **extents, MlirValue value, const qopt_array *array) {
  qopt_extent extent = {value.ptr};
  for (int64_t i = 0; i < array->count; i++) {
    double x = fabs(qopt_format_load(array->format, array->data, i));
    extent.has_inf |= isinf(x);
    extent.largest = isfinite(x) ? fmax(extent.largest, x) : extent.largest;
  }
  hmputs(*extents, extent);
}

static qopt_leeway wider(qopt_leeway a, qopt_leeway b) {
  return (qopt_leeway){fmax(a.relative, b.relative), fmax(a.absolute, b.absolute),
                       fmax(a.headroom, b.headroom), a.may_be_finite || b.may_be_finite};
}

/// Only so many ops can lie between codes and a product that reads them.
enum { MAX_DEPTH = 12 };

static qopt_leeway leeway_of(qopt_extent *extents, MlirValue value, int depth) {
  MlirOperation op = qopt_producer(value);
  qopt_op_kind kind = qopt_kind(op);
  qopt_format format = qopt_format_of(value);
  qopt_leeway leeway = {0};
  if (!qopt_format_is_float(format) || !qopt_format_is_arithmetic(format) || depth > MAX_DEPTH)
    return leeway;
  // These only pick elements, so a dequantize can move below them.
  if (qopt_class(op) == QOPT_CLASS_VIEW ||
      (kind == QOPT_OP_POOL && qopt_reduce_kind_of(op) == QOPT_MAX))
    return leeway_of(extents, qopt_operand(op, 0), depth + 1);
  if (kind != QOPT_OP_CAST && kind != QOPT_OP_DEQUANTIZE && kind != QOPT_OP_MULF)
    return leeway;

  // A factor may have been rounded too: a scale can itself be a product of two levels.
  for (int i = 0; i < qopt_num_operands(op) && i < 2; i++) {
    qopt_leeway inner = leeway_of(extents, qopt_operand(op, i), depth + 1);
    if (kind != QOPT_OP_CAST)
      inner.absolute *= hmgets(extents, qopt_operand(op, 1 - i).ptr).largest;
    leeway = wider(leeway, inner);
  }
  if (kind == QOPT_OP_CAST && leeway.relative == 0)
    return leeway;
  double factor = kind == QOPT_OP_CAST ? 1 : hmgets(extents, qopt_operand(op, 1).ptr).largest;
  if (factor > 0 && factor < 1)
    leeway.headroom -= log2(factor);
  // Subtracting a zero point rounds as well.
  leeway.relative += (kind == QOPT_OP_CAST ? 1 : 2) * qopt_unit_roundoff(format);
  leeway.absolute += qopt_ulp(format, 0) / 2;
  leeway.may_be_finite |= hmgets(extents, value.ptr).has_inf;
  return leeway;
}

qopt_leeway qopt_term_leeway(qopt_extent *extents, MlirOperation product) {
  qopt_leeway total = {0};
  for (int i = 0; i < qopt_num_operands(product); i++) {
    qopt_leeway own = leeway_of(extents, qopt_operand(product, i), 0);
    for (int k = 0; k < qopt_num_operands(product); k++) {
      MlirValue other = qopt_operand(product, k);
      if (k != i)
        own.absolute *= fmax(hmgets(extents, other.ptr).largest, 1);
    }
    total.relative += own.relative;
    total.absolute += own.absolute;
    total.headroom += own.headroom;
    total.may_be_finite |= own.may_be_finite;
  }
  return total;
}

double qopt_largest_operand(qopt_extent *extents, MlirOperation op) {
  double largest = 0;
  for (int i = 0; i < qopt_num_operands(op); i++)
    largest = fmax(largest, hmgets(extents, qopt_operand(op, i).ptr).largest);
  return largest;
}
