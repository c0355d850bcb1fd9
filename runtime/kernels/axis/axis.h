// Kernels that work along one axis of a dense tensor, seen as [outer, length, inner]. Compiled code
// calls them, so their signatures are fixed.
#pragma once

#include <qopt/runtime.h>

/// Makes `out` a copy of `target`, unless it is `target`, then writes slice i of `slices`,
/// [outer, count, slice_bytes], at `indices[i]`. The last of equal indices wins. An index out of
/// range is QOPT_INVALID_ARGUMENT, and leaves `out` untouched.
QOPT_API QOPT_MUST_USE qopt_status qopt_scatter_run(void *out, const void *target,
                                                    const int64_t *indices, const void *slices,
                                                    int64_t outer, int64_t length, int64_t count,
                                                    int64_t slice_bytes);

/// Running sums of i64, which wrap, or of f32 or f64, which are kept in f64.
QOPT_API void qopt_cumsum_run(void *out, const void *source, int64_t format, int64_t outer,
                              int64_t length, int64_t inner);
