// Carrying scales and zero points through views, for the patterns that move quantizer ops.
#pragma once

#include "passes/match.h"

/// Moves the quantizer's block, the scale and the zero point, but not the codes.
void qopt_transpose_parameters(qopt_builder *b, qopt_quantized *q, qopt_permutation permutation);

/// Whether a range of `axis` has scales of its own: it starts on a block, and takes every element.
bool qopt_can_slice_parameters(const qopt_quantized *q, int axis, qopt_dim start, int64_t step);
void qopt_slice_parameters(qopt_builder *b, qopt_quantized *q, int axis, qopt_dim start,
                           qopt_dim length, int64_t step);
