// Matrix products of codes: y[m, n] = sum over k of value(a[m, k]) * value(w[n, k]), where
// value(c) = (c - zero point) * scale. Bias and whatever else follows belong to the epilogue.
#pragma once

#include "runtime/exec/cpu.h"

/// QOPT_UNSUPPORTED, with the reason, if there is no kernel for this product.
QOPT_API QOPT_MUST_USE qopt_status qopt_matmul_check(const qopt_matmul *matmul);

/// Names the kernel that runs `m` rows under `isa`. With m < 0, names all that might.
QOPT_API void qopt_matmul_describe(const qopt_matmul *matmul, qopt_isa isa, int64_t m, char *name,
                                   size_t size);

/// The most tasks that threads can share for `m` rows of packed weights.
QOPT_API int64_t qopt_matmul_tasks(const qopt_matmul *matmul, qopt_isa isa, int64_t m);

/// Settles a name that ends in "|split" for these rows: the steps in each 16-bit sum, or 0 if they
/// are not split.
int qopt_matmul_split_steps(const qopt_matmul *matmul, qopt_isa isa, int64_t m,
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
