#include "dialect/attention.h"

static qopt_shape result_shape(const qopt_attention_operands *a) {
  qopt_shape query = qopt_shape_of(a->query);
  return (qopt_shape){
      4,
      {query.dims[0], query.dims[2], query.dims[1], qopt_last_dim(qopt_shape_of(a->value.codes))}};
}

MlirValue qopt_attention(qopt_builder *b, qopt_attention_operands a) {
  return qopt_build(b, "qopt.attention",
                    QOPT_OPERANDS(a.query, a.key.codes, a.key.scale, a.key.zero_point,
                                  a.value.codes, a.value.scale, a.value.zero_point, a.mask),
                    .has_segments = true,
                    QOPT_RESULT(qopt_tensor_type(b->mlir, QOPT_F32, result_shape(&a))),
                    .attrs = {{"scale", qopt_real_attr(b->mlir, a.scale)},
                              {"causal", qopt_flag_attr(b->mlir, a.is_causal)},
                              {"nan_if_hidden", qopt_flag_attr(b->mlir, a.nan_if_hidden)}});
}

MlirValue qopt_attention_by_head(qopt_builder *b, qopt_attention_operands operands,
                                 qopt_format format) {
  return qopt_transpose(b, qopt_cast(b, qopt_attention(b, operands), format),
                        qopt_swap_axes(4, 1, 2));
}

static qopt_attention_input input_at(MlirOperation op, int slot) {
  return (qopt_attention_input){qopt_optional_operand(op, slot),
                                qopt_optional_operand(op, slot + 1),
                                qopt_optional_operand(op, slot + 2)};
}

qopt_attention_operands qopt_attention_operands_of(MlirOperation op) {
  return (qopt_attention_operands){qopt_operand(op, 0),
                                   input_at(op, 1),
                                   input_at(op, 4),
                                   qopt_optional_operand(op, 7),
                                   qopt_real_of(op, "scale", 1),
                                   qopt_has_attr(op, "causal"),
                                   qopt_has_attr(op, "nan_if_hidden")};
}

bool qopt_attention_computes_in(qopt_format format) {
  return format == QOPT_F32 || format == QOPT_BF16 || format == QOPT_F16;
}

bool qopt_attention_reads_codes(qopt_format format) {
  return format == QOPT_I8 || format == QOPT_U8 || (format >= QOPT_E4M3 && format <= QOPT_E5M2FNUZ);
}
