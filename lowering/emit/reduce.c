#include "lowering/emit/reduce.h"

#include "lowering/emit/formats.h"

#include <math.h>

MlirValue emit_identity(qopt_emitter *e, MlirOperation reduce, int lanes) {
  qopt_reduce_kind kind = qopt_reduce_kind_of(reduce);
  qopt_format format = qopt_format_of(qopt_result(reduce));
  const qopt_format_info *info = qopt_format_describe(format);
  uint64_t code = 0;
  if (kind == QOPT_MAX || kind == QOPT_MIN) {
    double extreme = kind == QOPT_MAX ? -INFINITY : INFINITY;
    code = qopt_format_encode(format, info->is_float ? extreme : info->min, false);
    code -= !info->is_float && kind == QOPT_MIN; // The lowest integer, less one, is the highest.
  }
  return emit_code(e, format, code, lanes);
}

MlirValue emit_combine(qopt_emitter *e, MlirOperation reduce, MlirValue x, MlirValue y) {
  qopt_reduce_kind kind = qopt_reduce_kind_of(reduce);
  if (kind == QOPT_SUM)
    return emit_add(e, x, y);
  // Magnitudes order as integers, with NaN above Inf. That saves handling the NaN.
  if (kind == QOPT_ABSMAX && !e->target->has_nan_maximum)
    return emit_reinterpret(e, emit_max(e, emit_reinterpret(e, x), emit_reinterpret(e, y)));
  if (is_float(x))
    return emit_binary(e, kind == QOPT_MIN ? "arith.minimumf" : "arith.maximumf", x, y);
  if (qopt_same(element_of(x), e->i1))
    return emit_binary(e, kind == QOPT_MAX ? "arith.ori" : "arith.andi", x, y);
  return kind == QOPT_MAX ? emit_max(e, x, y) : emit_min(e, x, y);
}

MlirValue emit_fold_lanes(qopt_emitter *e, MlirOperation reduce, MlirValue total, int lanes) {
  for (int half = lanes_of(total) / 2; half >= lanes; half /= 2)
    total = emit_combine(e, reduce, emit_take_lanes(e, total, total, 0, 1, half),
                         emit_take_lanes(e, total, total, half, 1, half));
  return total;
}

qopt_range emit_block_range(qopt_emitter *e, const qopt_reduction *r, MlirValue block) {
  if (!r->is_ragged) {
    MlirValue begin = emit_index_mul(e, block, r->block);
    return (qopt_range){begin, emit_add(e, begin, emit_dim(e, r->block)), r->block, r->block};
  }
  MlirValue axis = emit_index_mul(e, emit_index_div(e, block, r->blocks), r->length);
  MlirValue begin = emit_index_mul(e, emit_index_mod(e, block, r->blocks), r->block);
  MlirValue end = emit_min(e, emit_add(e, begin, emit_dim(e, r->block)), emit_dim(e, r->length));
  return (qopt_range){emit_add(e, axis, begin), emit_add(e, axis, end),
                      qopt_dim_gcd(r->length, r->block), QOPT_DIM_INVALID};
}
