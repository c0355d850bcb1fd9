// Embedding bags that read a table of codes in place: y[b, :] is the sum or mean, over the indices
// i of bag b, of weight[i] * (table[index[i], :] - zero point) * scale.
//
// Compiled code calls these functions, so the structs have only 64-bit fields and their meaning is
// fixed.
#pragma once

#include "runtime/exec/cpu.h"

typedef struct qopt_bag {
  int64_t dim;
  int64_t format;        ///< Of the table: an 8-bit float, i8, u8, f16, bf16 or f32.
  int64_t is_per_row;    ///< Nonzero if each row has its own scale and zero point.
  int64_t index_format;  ///< QOPT_I32 or QOPT_I64.
  int64_t offset_format; ///< QOPT_I32 or QOPT_I64.
  int64_t is_mean;
  int64_t includes_last_offset; ///< Nonzero if one more offset ends the last bag.
  int64_t padding_index;        ///< A row that is neither summed nor counted, or -1.
} qopt_bag;

/// Dense buffers, all borrowed.
typedef struct qopt_bag_data {
  const void *table; ///< [rows, dim]
  int64_t rows;
  const float *scales;        ///< One, or one per row. May be NULL.
  const int32_t *zero_points; ///< Likewise, for integer tables.
  const void *indices;
  int64_t num_indices;
  const void *offsets; ///< Where each bag starts in `indices`.
  int64_t num_bags;
  const float *sample_weights; ///< One per index. May be NULL.
} qopt_bag_data;

/// QOPT_UNSUPPORTED, with the reason, if there is no kernel for this bag.
QOPT_API QOPT_MUST_USE qopt_status qopt_bag_check(const qopt_bag *bag);

/// Names the kernel that runs under `isa`.
QOPT_API const char *qopt_bag_describe(qopt_isa isa);

/// Writes `out`, [num_bags, dim]. An empty bag gives zeros. A bad index or offset is
/// QOPT_INVALID_ARGUMENT, and leaves `out` untouched.
QOPT_API QOPT_MUST_USE qopt_status qopt_bag_run(const qopt_bag *bag, const qopt_bag_data *data,
                                                float *out);
