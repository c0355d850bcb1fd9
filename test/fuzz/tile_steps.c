// Steps for a GPU: matrices that are large enough to be cut into tiles and strips.
#include "test/fuzz/generator.h"

/// As `offer`, whatever the value's size.
static void keep(generator *g, MlirValue value) {
  arrput(g->values, value);
}

static MlirValue matrix(generator *g) {
  enum { LARGEST = 1 << 17 };
  int64_t rows = ONE_OF(g, int64_t, 1, 2, 3, 16, 32, 33, 64, 96, 128, 256, 1500, 40000);
  int64_t columns =
      ONE_OF(g, int64_t, 2, 31, 96, 128, 200, 256, 384, 1000, 1024, 4096, 9216, 50000);
  while (rows * columns > LARGEST)
    *(one_in(g, 2) ? &rows : &columns) = one_in(g, 2) ? 128 : 32;
  qopt_shape shape = {2, {g->is_dynamic ? any_length(g, rows) : rows, columns}};
  if (g->is_dynamic && one_in(g, 2) && actual(g, shape.dims[0]) * 32 * columns <= LARGEST)
    shape.dims[0] = qopt_dim_mul(shape.dims[0], 32);
  return new_argument(g, ONE_OF(g, qopt_format, QOPT_BF16, QOPT_BF16, QOPT_F16, QOPT_F32), shape,
                      (contents){NUMBERS});
}

static qopt_block usual_block(generator *g) {
  int64_t size = ONE_OF(g, int64_t, 2, 16, 32, 32, 128, QOPT_WHOLE_AXIS);
  return ONE_OF(g, qopt_block, {2, {1, size}}, {2, {size, 1}}, {2, {size, size}});
}

/// Reorders tiles of the scales, as matmul libraries want them.
static MlirValue swizzle(generator *g, MlirValue scales) {
  qopt_shape shape = qopt_shape_of(scales);
  qopt_shape tiles = {
      4, {qopt_dim_exact_div(shape.dims[0], 8), 8, qopt_dim_exact_div(shape.dims[1], 4), 4}};
  if (tiles.dims[0] == QOPT_DIM_INVALID || tiles.dims[2] == QOPT_DIM_INVALID)
    return qopt_transpose_matrix(g->b, scales);
  scales = qopt_transpose(g->b, qopt_reshape(g->b, scales, tiles), qopt_swap_axes(4, 1, 2));
  tiles = (qopt_shape){4, {qopt_dim_mul(tiles.dims[0], tiles.dims[2]), 2, 4, 4}};
  return qopt_transpose(g->b, qopt_reshape(g->b, scales, tiles), qopt_swap_axes(4, 1, 2));
}

/// Offers the scales, and returns `x` over them.
static MlirValue normalise(generator *g, MlirValue x) {
  qopt_block block = usual_block(g);
  MlirValue total = qopt_reduce(
      g->b, ONE_OF(g, qopt_reduce_kind, QOPT_ABSMAX, QOPT_ABSMAX, QOPT_MAX, QOPT_SUM), x, block);
  MlirValue scales = qopt_binary_with(g->b, QOPT_OP_DIVF, total, 6);
  if (!one_in(g, 4))
    keep(g, one_in(g, 3) ? swizzle(g, scales) : qopt_cast(g->b, scales, QOPT_BF16));
  return qopt_binary(g->b, QOPT_OP_DIVF, x,
                     qopt_broadcast_blocks(g->b, scales, qopt_shape_of(x), block));
}

/// One or two quantized copies of a matrix, which may have been normalised first.
static MlirValue block_copies(generator *g) {
  MlirValue x = qopt_cast(g->b, matrix(g), QOPT_F32);
  if (one_in(g, 3))
    x = normalise(g, x);
  for (int copies = 1 + one_in(g, 2); copies > 0; copies--) {
    qopt_format format = ONE_OF(g, qopt_format, QOPT_E4M3, QOPT_E5M2, QOPT_E2M1, QOPT_BF16);
    keep(g, qopt_cast_with(g->b, normalise(g, x), format, one_in(g, 2), false));
  }
  return QOPT_NO_VALUE;
}

static MlirValue large_quantizer(generator *g) {
  qopt_quantized q = quantized(g, matrix(g));
  keep(g, q.codes);
  return q.scale;
}

const step tile_steps[] = {{block_copies, 3}, {large_quantizer, 1}, {NULL, 0}};
