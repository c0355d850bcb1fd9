// The quantizer attribute, and the ops that carry it.
#pragma once

#include "dialect/builder.h"

/// A dictionary of the fields that differ from their defaults.
MlirAttribute qopt_quantizer_attr(MlirContext mlir, const qopt_quantizer *quantizer);
/// On failure, `problem` says which field is wrong and why.
bool qopt_quantizer_from_attr(MlirAttribute attr, qopt_quantizer *quantizer, qopt_label *problem);

/// Defaults for everything but the two fields that have none.
qopt_quantizer qopt_quantizer_for(qopt_format format, qopt_block block);

/// Codes with what gives them meaning. Without a scale they are plain numbers.
typedef struct qopt_quantized {
  MlirValue codes, scale, zero_point; ///< The last two may be null.
  qopt_quantizer quantizer;
} qopt_quantized;

/// Which of an op's quantized operands.
typedef enum qopt_role {
  QOPT_ROLE_FIRST,  ///< Of a (de)quantize or a bag; a linear's input; what a requantize reads.
  QOPT_ROLE_SECOND, ///< A linear's weight; what a requantize writes.
} qopt_role;

/// For an op that makes codes, `codes` is its result.
qopt_quantized qopt_quantized_of(MlirOperation op, qopt_role role);
/// The name of the attribute that holds that operand's quantizer.
const char *qopt_quantizer_attr_name(MlirOperation op, qopt_role role);
/// The quantizer of a scale, quantize or dequantize op.
qopt_quantizer qopt_quantizer_of(MlirOperation op);

// The builders reshape scales and zero points to the blocks' grid, and fill in the fields that the
// operands imply: the scale's format, and a zero point's presence (after rounding by default).

/// Does that for codes that an op reads, and returns their attribute: null without a scale.
MlirAttribute qopt_complete_for_reading(qopt_builder *b, qopt_quantized *q);

/// `tensor_scale` may be null.
MlirValue qopt_scale(qopt_builder *b, MlirValue x, MlirValue tensor_scale,
                     qopt_quantizer quantizer);
/// `as.codes` is ignored.
MlirValue qopt_quantize(qopt_builder *b, MlirValue x, qopt_quantized as);
MlirValue qopt_dequantize(qopt_builder *b, qopt_quantized from, qopt_format format);
MlirValue qopt_requantize(qopt_builder *b, qopt_quantized from, qopt_format through,
                          qopt_quantized to);
MlirValue qopt_linear(qopt_builder *b, qopt_quantized input, qopt_quantized weight,
                      qopt_format format);

typedef struct qopt_bag_operands {
  qopt_quantized table;
  MlirValue indices, offsets;
  MlirValue weights; ///< f32, or null.
  bool mean, has_last_offset;
  int64_t padding_index; ///< -1 for none.
} qopt_bag_operands;

MlirValue qopt_embedding_bag(qopt_builder *b, qopt_bag_operands bag);
qopt_bag_operands qopt_bag_operands_of(MlirOperation op);
