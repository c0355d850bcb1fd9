// The packed form of weights. docs/kernels.md draws it; stored libraries depend on it.
#pragma once

#include "runtime/weights/codes.h"

enum {
  QOPT_STRIP = QOPT_MATMUL_TILE_COLUMNS, ///< The columns that are packed and multiplied together.
  QOPT_STRIP_WORD_BYTES = QOPT_STRIP * 4 ///< One 32-bit word of codes from each of them.
};

/// Where the parts of packed weights are, as byte offsets. The codes come first.
typedef struct qopt_packed_layout {
  qopt_operand_form w;
  int64_t n;
  int64_t words; ///< Per column.
  /// Scales and zero points are packed by strip if each column has its own, and otherwise copied.
  bool is_per_column;
  size_t scales, zero_points, unusual_columns, bytes;
} qopt_packed_layout;

qopt_packed_layout qopt_packed_layout_of(const qopt_matmul *matmul);

/// One strip as the kernels read it, always QOPT_STRIP columns wide.
typedef struct qopt_strip {
  const uint8_t *codes;                             ///< [words][QOPT_STRIP] words.
  const uint8_t *scales, *zero_points;              ///< [groups][QOPT_STRIP], or NULL.
  const qopt_codec *scale_codec, *zero_point_codec; ///< Zero points are i8, u8 or i32.
  uint64_t unusual_columns; ///< Those that the fast kernels would get wrong.
} qopt_strip;

/// The scratch that the two functions below need.
size_t qopt_strip_scratch_bytes(const qopt_packed_layout *layout);

/// The strip that starts at `column`. It points into `packed` where it can.
qopt_strip qopt_strip_of_packed(const qopt_packed_layout *layout, const uint8_t *packed,
                                int64_t column, uint8_t *scratch);

/// Packs the strip that starts at `column` into `scratch`.
qopt_strip qopt_strip_of_unpacked(const qopt_packed_layout *layout, const qopt_matmul_data *w,
                                  int64_t column, uint8_t *scratch);
