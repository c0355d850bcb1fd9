// Matrix products of codes: y[m, n] = sum over k of value(a[m, k]) * value(w[n, k]), where
// value(c) = (c - zero point) * scale. Bias and whatever else follows belong to the epilogue.
//
// Compiled code calls these functions and stores a qopt_matmul and its packed weights, so the
// structs have only 64-bit fields and their meaning is fixed.
#pragma once

#include "runtime/exec/cpu.h"

/// How one operand, [rows, k], is quantized.
typedef struct qopt_matmul_operand {
  int64_t format;       ///< A qopt_format: of the codes, or f32, bf16 or f16.
  int64_t scale_format; ///< QOPT_FORMAT_NONE without scales.
  int64_t block_rows;   ///< Rows that share a scale; 0 for all of them.
  int64_t block_k;      ///< Columns that share a scale; 0 for all. The last block may be short.
  int64_t zero_point_format; ///< QOPT_FORMAT_NONE without zero points. They are shaped as scales.
} qopt_matmul_operand;

typedef struct qopt_matmul {
  int64_t n, k;
  qopt_matmul_operand a, w;
  int64_t result_format; ///< QOPT_F32, or QOPT_I32 for the exact sum of unscaled integers.
} qopt_matmul;

/// An operand in memory. Scales and zero points are dense, [row blocks, k blocks].
typedef struct qopt_matmul_data {
  const void *codes;
  int64_t row_stride, k_stride; ///< In elements.
  const void *scales;
  const void *zero_points;
} qopt_matmul_data;

/// A tile's first column is a multiple of this, and so is its last unless that is n.
enum { QOPT_MATMUL_TILE_COLUMNS = 64 };

/// Receives each finished tile once, on the thread that made it and while it is in cache.
/// `tile[(m - m_begin) * stride + (n - n_begin)]` is y[m, n].
typedef void (*qopt_epilogue_fn)(void *context, const void *tile, int64_t stride, int64_t m_begin,
                                 int64_t m_end, int64_t n_begin, int64_t n_end);

/// QOPT_UNSUPPORTED, with the reason, if there is no kernel for this product.
QOPT_API QOPT_MUST_USE qopt_status qopt_matmul_check(const qopt_matmul *matmul);

/// Names the kernel that runs `m` rows under `isa`. With m < 0, names all that might.
QOPT_API void qopt_matmul_describe(const qopt_matmul *matmul, qopt_isa isa, int64_t m, char *name,
                                   size_t size);

/// Settles a name that ends in "|split" for these rows: the steps in each 16-bit sum, or 0 if they
/// are not split.
QOPT_API int qopt_matmul_split_steps(const qopt_matmul *matmul, qopt_isa isa, int64_t m,
                                     const qopt_matmul_data *a);

QOPT_API size_t qopt_matmul_packed_bytes(const qopt_matmul *matmul);

/// Packs weights, scales and zero points into `packed`, which is cache-line aligned. The layout is
/// the same for every instruction set, and holds no pointers.
QOPT_API QOPT_MUST_USE qopt_status qopt_matmul_pack(const qopt_matmul *matmul,
                                                    const qopt_matmul_data *w, void *packed);

/// Multiplies `m` rows of `a` by packed weights. Each y[m, n] depends only on its own row and
/// column: not on n, the position of the column, or the number of threads. docs/kernels.md says
/// when it depends on m.
QOPT_API QOPT_MUST_USE qopt_status qopt_matmul_run(const qopt_matmul *matmul, int64_t m,
                                                   const qopt_matmul_data *a, const void *packed,
                                                   qopt_epilogue_fn epilogue, void *context);

/// The same for weights that change from call to call, packing them as it goes.
QOPT_API QOPT_MUST_USE qopt_status qopt_matmul_run_unpacked(const qopt_matmul *matmul, int64_t m,
                                                            const qopt_matmul_data *a,
                                                            const qopt_matmul_data *w,
                                                            qopt_epilogue_fn epilogue,
                                                            void *context);
