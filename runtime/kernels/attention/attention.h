// softmax(scale * Q K^T + mask) V, a tile of keys at a time, so that no score matrix is stored.
//
// Compiled code calls these functions, so the structs have only 64-bit fields and their meaning is
// fixed.
#pragma once

#include "runtime/exec/cpu.h"

/// [batch, head, row, column], with adjacent columns. Strides are in elements and may be 0.
typedef struct qopt_attention_operand {
  const void *data;
  int64_t format; ///< f32, bf16, f16, an 8-bit float, i8 or u8. A mask may be bool.
  int64_t batch_stride, head_stride, row_stride;
  /// One number each, or NULL. An element stands for (code - zero point) * scale.
  const float *scale, *zero_point;
} qopt_attention_operand;

typedef struct qopt_attention_call {
  int64_t batch, heads;
  int64_t key_heads; ///< Divides `heads`. Consecutive heads of queries share one.
  int64_t queries, keys, depth, value_depth;
  qopt_attention_operand query, key, value;
  /// A row for each query and a column for each key; no data if there is none. False and -Inf hide
  /// a key, and other numbers are added to its score.
  qopt_attention_operand mask;
  double scale;
  int64_t is_causal;     ///< Nonzero if query i sees only keys 0 to i.
  int64_t nan_if_hidden; ///< Nonzero if a query that sees no key gives NaN rather than 0.
} qopt_attention_call;

/// Names the kernel that runs under `isa`, from the formats alone.
QOPT_API const char *qopt_attention_describe(const qopt_attention_call *call, qopt_isa isa);

/// Writes `out`, [batch, queries, heads, value_depth].
QOPT_API QOPT_MUST_USE qopt_status qopt_attention_run(const qopt_attention_call *call, float *out);
