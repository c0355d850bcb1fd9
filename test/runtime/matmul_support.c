#include "test/runtime/matmul_support.h"

#include "runtime/memory.h"

#include <stdatomic.h>
#include <stdlib.h>

static int64_t count_blocks(int64_t size, int64_t block) {
  return block ? (size + block - 1) / block : 1;
}

static matrix matrix_create(qopt_matmul_operand form, int64_t rows, int64_t k, bool is_transposed) {
  matrix x = {.form = form,
              .rows = rows,
              .k = k,
              .groups = count_blocks(k, form.block_k),
              .row_stride = is_transposed ? 1 : k,
              .k_stride = is_transposed ? rows : 1};
  x.blocks = count_blocks(rows, form.block_rows) * x.groups;
  x.codes = guarded_create(qopt_format_bytes(form.format, rows * k));
  x.scales = guarded_create(qopt_format_bytes(form.scale_format, x.blocks));
  x.zero_points = guarded_create(qopt_format_bytes(form.zero_point_format, x.blocks));
  for (int64_t i = 0; i < rows * k; i++)
    qopt_code_store(form.format, x.codes, i, random_code(form.format));
  for (int64_t i = 0; form.scale_format && i < x.blocks; i++)
    qopt_format_store(form.scale_format, x.scales, i, (1 + random_below(4000)) * 1e-3, false);
  for (int64_t i = 0; form.zero_point_format && i < x.blocks; i++)
    qopt_format_store(form.zero_point_format, x.zero_points, i,
                      qopt_format_decode(form.format, random_code(form.format)), false);
  return x;
}

static void matrix_destroy(matrix *x) {
  guarded_destroy(x->codes, qopt_format_bytes(x->form.format, x->rows * x->k));
  guarded_destroy(x->scales, qopt_format_bytes(x->form.scale_format, x->blocks));
  guarded_destroy(x->zero_points, qopt_format_bytes(x->form.zero_point_format, x->blocks));
}

problem problem_create(qopt_matmul_operand a, qopt_matmul_operand w, int64_t m, int64_t n,
                       int64_t k, int transposes) {
  problem p = {.result_format = QOPT_F32};
  p.a = matrix_create(a, m, k, transposes & TRANSPOSE_A);
  p.w = matrix_create(w, n, k, transposes & TRANSPOSE_W);
  return p;
}

void problem_destroy(problem *p) {
  matrix_destroy(&p->a);
  matrix_destroy(&p->w);
}

qopt_matmul matmul_of(const problem *p) {
  return (qopt_matmul){p->w.rows, p->w.k, p->a.form, p->w.form, p->result_format};
}

qopt_matmul_data data_of(const matrix *x) {
  return (qopt_matmul_data){x->codes, x->row_stride, x->k_stride, x->scales, x->zero_points};
}

static int64_t block_of(const matrix *x, int64_t row, int64_t k) {
  return (x->form.block_rows ? row / x->form.block_rows : 0) * x->groups +
         (x->form.block_k ? k / x->form.block_k : 0);
}

void set_value(matrix *x, int64_t row, int64_t k, double value) {
  qopt_format_store(x->form.format, x->codes, row * x->row_stride + k * x->k_stride, value, false);
}

void set_scale(matrix *x, int64_t row, int64_t k, double scale) {
  qopt_format_store(x->form.scale_format, x->scales, block_of(x, row, k), scale, false);
}

typedef struct output {
  float *values;
  int64_t n;
  atomic_long delivered, misaligned;
} output;

static void collect(void *context, const void *tile, int64_t stride, int64_t m_begin, int64_t m_end,
                    int64_t n_begin, int64_t n_end) {
  output *out = context;
  out->misaligned +=
      n_begin % QOPT_MATMUL_TILE_COLUMNS || (n_end % QOPT_MATMUL_TILE_COLUMNS && n_end != out->n);
  out->delivered += (m_end - m_begin) * (n_end - n_begin);
  for (int64_t m = m_begin; m < m_end; m++)
    memcpy(out->values + m * out->n + n_begin, (const float *)tile + (m - m_begin) * stride,
           (n_end - n_begin) * sizeof(float));
}

float *multiply(const problem *p, bool is_packed) {
  enum { GUARD = 256, POISON = 0x7B };
  qopt_matmul matmul = matmul_of(p);
  qopt_matmul_data a = data_of(&p->a), w = data_of(&p->w);
  int64_t m = p->a.rows;
  output out = {qopt_allocate(m * matmul.n * sizeof(float)), matmul.n};
  memset(out.values, POISON, m * matmul.n * sizeof(float));
  if (is_packed) {
    size_t bytes = qopt_matmul_packed_bytes(&matmul);
    uint8_t *packed = memset(qopt_allocate(bytes + GUARD), POISON, bytes + GUARD);
    assert_int_equal(qopt_matmul_pack(&matmul, &w, packed), QOPT_OK);
    for (size_t i = bytes; i < bytes + GUARD; i++)
      assert_int_equal(packed[i], POISON);
    assert_int_equal(qopt_matmul_run(&matmul, m, &a, packed, collect, &out), QOPT_OK);
    free(packed);
  } else {
    assert_int_equal(qopt_matmul_run_unpacked(&matmul, m, &a, &w, collect, &out), QOPT_OK);
  }
  assert_int_equal(out.delivered, m * matmul.n);
  assert_int_equal(out.misaligned, 0);
  return out.values;
}

static double *dequantize(const matrix *x, bool applies_scales) {
  double *values = qopt_allocate(x->rows * x->k * sizeof *values);
  for (int64_t row = 0; row < x->rows; row++)
    for (int64_t k = 0; k < x->k; k++) {
      int64_t block = block_of(x, row, k);
      double value =
          qopt_format_load(x->form.format, x->codes, row * x->row_stride + k * x->k_stride);
      if (x->form.zero_point_format)
        value -= qopt_format_load(x->form.zero_point_format, x->zero_points, block);
      if (x->form.scale_format && applies_scales)
        value *= qopt_format_load(x->form.scale_format, x->scales, block);
      values[row * x->k + k] = value;
    }
  return values;
}

void check(const problem *p) {
  int64_t m = p->a.rows, n = p->w.rows, k = p->w.k;
  bool is_float = p->result_format == QOPT_F32;
  float *results = multiply(p, true), *unpacked = multiply(p, false);
  double *a = dequantize(&p->a, is_float), *w = dequantize(&p->w, is_float);
  for (int64_t i = 0; i < m * n; i++) {
    const double *row = a + i / n * k, *column = w + i % n * k;
    double sum = 0, magnitude = 0;
    for (int64_t at = 0; at < k; at++) {
      sum += row[at] * column[at];
      magnitude += fabs(row[at] * column[at]);
    }
    double got = qopt_format_load(p->result_format, results, i);
    double bound = is_float && isfinite(sum) ? 0x1p-24 * (32 + (double)k / 128) * magnitude : 0;
    if (got == sum || fabs(got - sum) <= bound || (isnan(got) && isnan(sum)))
      continue;
    fail_msg("%s/%s/%ld x %s/%s/%ld, %ld x %ld x %ld: y[%ld, %ld] is %.9g, not %.9g",
             qopt_format_name(p->a.form.format), qopt_format_name(p->a.form.scale_format),
             (long)p->a.form.block_k, qopt_format_name(p->w.form.format),
             qopt_format_name(p->w.form.scale_format), (long)p->w.form.block_k, (long)m, (long)n,
             (long)k, (long)(i / n), (long)(i % n), got, sum);
  }
  assert_memory_equal(results, unpacked, m * n * sizeof(float));
  free(results);
  free(unpacked);
  free(a);
  free(w);
}
