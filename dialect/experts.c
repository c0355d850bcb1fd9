#include "dialect/experts.h"

enum { CHOICES_SLOT = 6 };

MlirValue qopt_experts(qopt_builder *b, qopt_experts_operands o) {
  qopt_shape shape = {2, {qopt_count_of(o.choices), qopt_shape_of(o.weight.codes).dims[1]}};
  MlirAttribute input_attr = qopt_complete_for_reading(b, &o.input);
  MlirAttribute weight_attr = qopt_complete_for_reading(b, &o.weight);
  MlirValue choices = qopt_cast(b, o.choices, QOPT_I64);
  return qopt_build(b, "qopt.experts",
                    QOPT_OPERANDS(o.input.codes, o.input.scale, o.input.zero_point, o.weight.codes,
                                  o.weight.scale, o.weight.zero_point, choices),
                    .has_segments = true, QOPT_RESULT(qopt_tensor_type(b->mlir, QOPT_F32, shape)),
                    .attrs = {{"input_quantizer", input_attr},
                              {"weight_quantizer", weight_attr},
                              {"interleave", qopt_flag_attr(b->mlir, o.interleaves)}});
}

qopt_experts_operands qopt_experts_operands_of(MlirOperation op) {
  return (qopt_experts_operands){
      qopt_quantized_of(op, QOPT_ROLE_FIRST), qopt_quantized_of(op, QOPT_ROLE_SECOND),
      qopt_optional_operand(op, CHOICES_SLOT), qopt_has_attr(op, "interleave")};
}

MlirValue qopt_experts_like(qopt_builder *b, MlirOperation op, qopt_quantized input,
                            qopt_quantized weight) {
  qopt_experts_operands operands = qopt_experts_operands_of(op);
  operands.input = input;
  operands.weight = weight;
  return qopt_experts(b, operands);
}
