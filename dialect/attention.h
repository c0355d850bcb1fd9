// qopt.attention: softmax(scale * Q K^T + mask) V.
#pragma once

#include "dialect/builder.h"

/// 8-bit codes may have a scale, and then a zero point: one f32 each, with no axes.
typedef struct qopt_attention_input {
  MlirValue codes, scale, zero_point;
} qopt_attention_input;

typedef struct qopt_attention_operands {
  MlirValue query;            ///< [B, H, M, D]
  qopt_attention_input key;   ///< [B, G, N, D], where G divides H.
  qopt_attention_input value; ///< [B, G, N, E]
  MlirValue mask;             ///< [B, H, M, N], bool or float. May be null.
  double scale;
  bool is_causal, nan_if_hidden;
} qopt_attention_operands;

/// The result is f32, [B, M, H, E]: the layout in which the next layer reads it.
MlirValue qopt_attention(qopt_builder *b, qopt_attention_operands a);
/// The same in `format`, as [B, H, M, E].
MlirValue qopt_attention_by_head(qopt_builder *b, qopt_attention_operands operands,
                                 qopt_format format);
qopt_attention_operands qopt_attention_operands_of(MlirOperation op);

/// Whether a query or a float mask may have this format,
bool qopt_attention_computes_in(qopt_format format);
/// and whether keys and values may be codes of it.
bool qopt_attention_reads_codes(qopt_format format);
