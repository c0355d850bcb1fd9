// qopt.experts: a linear in which each row meets the matrices that it chooses.
#pragma once

#include "dialect/quantized.h"

typedef struct qopt_experts_operands {
  qopt_quantized input;  ///< [R, K]
  qopt_quantized weight; ///< [E, N, K]
  MlirValue choices;     ///< [R, C] of i64. Row r * C + c of the result uses expert choices[r, c].
  /// The result takes QOPT_INTERLEAVED_COLUMNS from each half of the N in turn.
  bool interleaves;
} qopt_experts_operands;

/// The result is [R * C, N], in f32.
MlirValue qopt_experts(qopt_builder *b, qopt_experts_operands operands);
qopt_experts_operands qopt_experts_operands_of(MlirOperation op);

/// The same op on other codes.
MlirValue qopt_experts_like(qopt_builder *b, MlirOperation op, qopt_quantized input,
                            qopt_quantized weight);
