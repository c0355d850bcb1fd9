// Random products, and an f64 oracle that shares nothing with the kernels.
#pragma once

#include "runtime/kernels/matmul/matmul.h"
#include "test/runtime/kernel_support.h"

typedef struct matrix {
  qopt_matmul_operand form;
  int64_t rows, k, groups, blocks;
  int64_t row_stride, k_stride;
  void *codes, *scales, *zero_points;
} matrix;

typedef struct problem {
  matrix a, w;
  qopt_format result_format;
} problem;

enum { TRANSPOSE_A = 1, TRANSPOSE_W = 2 };

problem problem_create(qopt_matmul_operand a, qopt_matmul_operand w, int64_t m, int64_t n,
                       int64_t k, int transposes);
void problem_destroy(problem *p);

qopt_matmul matmul_of(const problem *p);
qopt_matmul_data data_of(const matrix *x);
void set_value(matrix *x, int64_t row, int64_t k, double value);
void set_scale(matrix *x, int64_t row, int64_t k, double scale);

/// The [m, n] results, each delivered exactly once. Release them with free().
float *multiply(const problem *p, bool is_packed);

/// Checks the results against the oracle, and that packing first changes no bit.
void check(const problem *p);
