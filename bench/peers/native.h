// What native.py times: reading memory, and oneDNN's matmul with nothing of qopt's around it.
#pragma once

#include <qopt/runtime.h>

/// Brings every cache line in, on all threads.
QOPT_API void bench_read(void *data, int64_t bytes);

typedef struct bench_matmul bench_matmul;

/// Borrows four row-major `buffers`: the input [m, k], the weight [k, n], f32 scales [k / 32, n]
/// that only s4 weights use, and the f32 output [m, n]. NULL if oneDNN cannot do it.
QOPT_API bench_matmul *bench_matmul_create(int64_t m, int64_t n, int64_t k, const char *input_type,
                                           const char *weight_type, void *const *buffers);
QOPT_API void bench_matmul_destroy(bench_matmul *op);
QOPT_API const char *bench_matmul_implementation(const bench_matmul *op);
QOPT_API bool bench_matmul_run(const bench_matmul *op);
