// Checks on attention.
#include "dialect/attention.h"
#include "dialect/verify_ops.h"

static bool is_one_f32(MlirValue value) {
  return !qopt_present(value) ||
         (qopt_format_of(value) == QOPT_F32 && qopt_shape_of(value).rank == 0);
}

static bool verify_input(MlirOperation op, const char *what, qopt_attention_input input,
                         qopt_shape shape) {
  qopt_format format = qopt_format_of(input.codes);
  bool is_scaled = qopt_present(input.scale) || qopt_present(input.zero_point);
  if (!qopt_attention_reads_codes(format) && (is_scaled || !qopt_attention_computes_in(format)))
    return qopt_op_error(op, "cannot take a %s%s of %s", is_scaled ? "scaled " : "", what,
                         qopt_format_name(format));
  if (!is_one_f32(input.scale) || !is_one_f32(input.zero_point))
    return qopt_op_error(op, "needs the %s's scale and zero point as tensor<f32>", what);
  return qopt_expect_shape(op, what, input.codes, shape);
}

bool qopt_verify_attention(MlirOperation op) {
  qopt_attention_operands a = qopt_attention_operands_of(op);
  qopt_shape query = qopt_shape_of(a.query), key = qopt_shape_of(a.key.codes);
  if (query.rank != 4 || key.rank != 4)
    return qopt_op_error(op, "needs operands with the axes [batch, head, position, depth]");
  qopt_format mask = qopt_present(a.mask) ? qopt_format_of(a.mask) : QOPT_BOOL;
  if (!qopt_attention_computes_in(qopt_format_of(a.query)) ||
      (mask != QOPT_BOOL && !qopt_attention_computes_in(mask)))
    return qopt_op_error(op, "needs a query in f32, bf16 or f16, and a mask in those or bool");
  if (qopt_format_of(qopt_result(op)) != QOPT_F32)
    return qopt_op_error(op, "gives f32");
  qopt_dim batch = query.dims[0], heads = query.dims[1], queries = query.dims[2];
  qopt_dim keys = key.dims[2], width = qopt_last_dim(qopt_shape_of(a.value.codes));
  if (key.dims[1] != heads && !qopt_dim_divides(key.dims[1], heads))
    return qopt_op_error(op, "needs the key's heads to divide the query's");
  return verify_input(op, "key", a.key,
                      (qopt_shape){4, {batch, key.dims[1], keys, query.dims[3]}}) &&
         verify_input(op, "value", a.value, (qopt_shape){4, {batch, key.dims[1], keys, width}}) &&
         (!qopt_present(a.mask) ||
          qopt_expect_shape(op, "mask", a.mask, (qopt_shape){4, {batch, heads, queries, keys}})) &&
         qopt_expect_shape(op, "result", qopt_result(op),
                           (qopt_shape){4, {batch, queries, heads, width}});
}
