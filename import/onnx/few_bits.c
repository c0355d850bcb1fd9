// ONNX Runtime's operators on weights that are quantized in blocks, and packed into bytes.
#include "dialect/constant.h"
#include "import/onnx/operators.h"

#include <float.h>

/// The first `count` codes of each of the rows that the bytes of `packed` hold.
static MlirValue unpack(onnx_node *n, MlirValue packed, int64_t bits, qopt_dim rows,
                        qopt_dim count) {
  qopt_builder *b = n->b;
  qopt_dim bytes = qopt_dim_exact_div(qopt_count_of(packed), rows);
  if (qopt_format_of(packed) != QOPT_U8 || bytes >= QOPT_DIM_INVALID || bytes * 8 / bits < count)
    onnx_reject(n, "it needs %s rows of bytes with %s codes in each", qopt_print_dim(rows).text,
                qopt_print_dim(count).text);
  qopt_shape shape = {2, {rows, bytes * 8 / bits}};
  MlirOperation constant = qopt_produced_by(packed, QOPT_OP_CONSTANT);
  const void *data = qopt_present(constant) ? qopt_constant_data(b->context, constant) : NULL;
  MlirValue codes = qopt_reshape(b, packed, (qopt_shape){2, {rows, bytes}});
  if (bits == 4) {
    codes =
        data ? qopt_constant(b, QOPT_U4, shape, data, "codes") : qopt_bitcast(b, codes, QOPT_U4);
  } else if (bits == 2) {
    MlirValue places = qopt_cast(b, qopt_iota(b, shape, 1), QOPT_I32);
    MlirValue shifts =
        qopt_binary_with(b, QOPT_OP_MULI, qopt_binary_with(b, QOPT_OP_ANDI, places, 3), bits);
    codes = qopt_broadcast_blocks(b, qopt_cast(b, codes, QOPT_I32), shape,
                                  qopt_block_along(2, 1, 4, 1));
    codes = qopt_binary_with(b, QOPT_OP_ANDI, qopt_binary(b, QOPT_OP_SHRSI, codes, shifts), 3);
    codes = qopt_cast(b, codes, QOPT_U4);
  }
  return qopt_slice(b, codes, 1, 0, count, 1);
}

static MlirValue nbits_weights(onnx_node *n, qopt_shape shape, int64_t block_size) {
  qopt_builder *b = n->b;
  int64_t bits = onnx_int(n, "bits", 4);
  if ((bits != 2 && bits != 4 && bits != 8) || onnx_has_input(n, 4))
    onnx_refuse(n, "it must have 2, 4 or 8 bits, and no g_idx");
  qopt_block block = qopt_block_along(2, 1, block_size, 1);
  qopt_shape grid = qopt_blocks_in(shape, block);
  qopt_quantized q = {unpack(n, onnx_input(n, 1), bits, shape.dims[0], shape.dims[1])};
  q.quantizer = qopt_quantizer_for(qopt_format_of(q.codes), block);
  q.scale = onnx_reshape(n, onnx_narrow(n, onnx_input(n, 2)), grid);
  MlirValue zero = onnx_optional(n, 3);
  if (qopt_present(zero) && qopt_format_is_float(qopt_format_of(zero))) {
    zero = qopt_broadcast_blocks(b, onnx_reshape(n, onnx_narrow(n, zero), grid), shape, block);
    MlirValue steps = qopt_binary(b, QOPT_OP_SUBF, onnx_narrow(n, q.codes), zero);
    return qopt_binary(b, QOPT_OP_MULF, steps, qopt_broadcast_blocks(b, q.scale, shape, block));
  }
  q.zero_point = qopt_present(zero) ? unpack(n, zero, bits, grid.dims[0], grid.dims[1])
                                    : qopt_splat_int(b, q.quantizer.format, grid, 1 << (bits - 1));
  return qopt_dequantize(b, q, qopt_format_of(q.scale));
}

/// What accuracy_level 4 allows: each block of the activations becomes int8, scaled by its amax.
static MlirValue through_int8(qopt_builder *b, MlirValue x, int64_t block_size) {
  int rank = qopt_shape_of(x).rank;
  qopt_quantized q = {
      .quantizer = qopt_quantizer_for(QOPT_I8, qopt_block_along(rank, rank - 1, block_size, 1))};
  q.quantizer.rule = QOPT_RULE_AMAX;
  q.quantizer.divisor = INT8_MAX;
  q.quantizer.scale_min = FLT_MIN;
  q.quantizer.apply = QOPT_RECIPROCAL;
  MlirValue wide = qopt_cast(b, x, QOPT_F32);
  q.scale = qopt_scale(b, wide, QOPT_NO_VALUE, q.quantizer);
  q.codes = qopt_quantize(b, wide, q);
  return qopt_cast(b, qopt_dequantize(b, q, QOPT_F32), qopt_format_of(x));
}

static MlirValue matmul_nbits(onnx_node *n) {
  enum { INT8_ACCURACY = 4 };
  onnx_wide_input(n, 0);
  if (onnx_int(n, "weight_prepacked", 0))
    onnx_refuse(n, "its weights are packed for another machine");
  MlirValue x = onnx_input(n, 0);
  int64_t block_size = onnx_int(n, "block_size", 0);
  qopt_shape shape =
      onnx_shape(n, (onnx_list){2, (qopt_dim[]){onnx_int(n, "N", 0), onnx_int(n, "K", 0)}});
  if (block_size < 1 || block_size > QOPT_MAX_ELEMENTS || qopt_shape_count(shape) == 0 ||
      qopt_shape_of(x).rank == 0)
    onnx_reject(n, "it needs a positive K, N and block_size, and an input with an axis");
  MlirValue weights = qopt_transpose_matrix(n->b, nbits_weights(n, shape, block_size));
  if (onnx_int(n, "accuracy_level", 0) == INT8_ACCURACY)
    x = through_int8(n->b, x, block_size);
  return onnx_narrow(n, onnx_plus_input(n, onnx_float_product(n, x, weights), 5, 1));
}

// ---- Tables ----

/// Unpacks the last axis of bytes into `count` codes.
static MlirValue unpack_rows(onnx_node *n, MlirValue packed, int64_t bits, qopt_dim count) {
  qopt_shape shape = qopt_shape_of(packed);
  qopt_dim rows = qopt_shape_span(shape, 0, shape.rank - 1);
  shape.dims[shape.rank - 1] = count;
  return rows == 0 ? qopt_splat(n->b, QOPT_U4, shape, 0)
                   : qopt_reshape(n->b, unpack(n, packed, bits, rows, count), shape);
}

/// An axis of length 1 among the scales is shared by the whole axis of the table.
static MlirValue stretch_parameter(onnx_node *n, MlirValue x, int axis, qopt_dim length) {
  qopt_shape shape = qopt_shape_of(x);
  shape.dims[axis] = length;
  return onnx_broadcast(n, x, shape);
}

/// Where it can, it gathers the stored rows and dequantizes only those.
static MlirValue gather_block_quantized(onnx_node *n) {
  qopt_builder *b = n->b;
  qopt_quantized q = onnx_quantized_input(n, 0, 2, 3);
  qopt_format format = qopt_format_of(q.codes), to = qopt_format_of(q.scale);
  qopt_shape table = qopt_shape_of(q.codes);
  int gathered = onnx_axis(n, onnx_int(n, "gather_axis", 0), table.rank);
  int blocked = onnx_axis(n, onnx_int(n, "quantize_axis", 1), table.rank);
  int64_t bits = format == QOPT_U8 ? onnx_int(n, "bits", 4) : 8;
  int64_t size = onnx_int(n, "block_size", 128);
  onnx_wide_input(n, 2);
  if (size < 0 || size > QOPT_MAX_ELEMENTS || (bits != 2 && bits != 4 && bits != 8) ||
      qopt_format_bits(format) > 8 || qopt_shape_of(q.scale).rank != table.rank ||
      (qopt_present(q.zero_point) &&
       (qopt_shape_of(q.zero_point).rank != table.rank || qopt_format_of(q.zero_point) != format)))
    onnx_reject(n, "its bits, block_size, scales or zero points do not suit its table");
  if (bits < 8 && (gathered == table.rank - 1 || !qopt_has_static_shape(q.codes)))
    onnx_refuse(n, "a packed table must have a static shape, and be gathered by rows");

  MlirValue indices = onnx_input(n, 1),
            flat = qopt_reshape(b, indices, (qopt_shape){1, {qopt_count_of(indices)}});
  if (gathered != blocked) {
    q.codes = onnx_take(n, q.codes, gathered, flat);
    q.scale = stretch_parameter(n, q.scale, gathered, table.dims[gathered]);
    q.scale = onnx_take(n, q.scale, gathered, flat);
    if (qopt_present(q.zero_point))
      q.zero_point = onnx_take(n, q.zero_point, gathered, flat);
  }
  if (bits < 8)
    q.codes = unpack_rows(n, q.codes, bits, qopt_last_dim(table) * 8 / bits);
  q.quantizer =
      qopt_quantizer_for(qopt_format_of(q.codes), qopt_block_along(table.rank, blocked, size, 1));
  qopt_shape grid = qopt_blocks_in(qopt_shape_of(q.codes), q.quantizer.block);
  q.scale = onnx_broadcast(n, q.scale, grid);
  if (qopt_present(q.zero_point) && bits < 8)
    q.zero_point = unpack_rows(n, q.zero_point, bits, qopt_last_dim(grid));
  if (qopt_present(q.zero_point))
    q.zero_point = onnx_reshape(n, q.zero_point, grid);
  else if (format == QOPT_U8)
    q.zero_point = qopt_splat_int(b, q.quantizer.format, grid, 1 << (bits - 1));
  MlirValue x = qopt_cast(b, qopt_dequantize(b, q, QOPT_F32), to);
  return gathered == blocked
             ? onnx_take(n, x, gathered, indices)
             : onnx_reshape(n, x, onnx_taken_shape(n, qopt_shape_of(x), gathered, indices));
}

const onnx_operator onnx_few_bits[] = {
    {"com.microsoft.GatherBlockQuantized", gather_block_quantized},
    {"com.microsoft.MatMulNBits", matmul_nbits},
    {NULL},
};
