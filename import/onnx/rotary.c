// Rotary position embeddings.
#include "dialect/formulas.h"
#include "import/onnx/attention.h"

MlirValue onnx_angles_at(onnx_node *n, int index, MlirValue positions) {
  MlirValue table = onnx_input(n, index);
  qopt_shape shape = qopt_shape_of(positions);
  if (qopt_shape_of(table).rank != 2 || shape.rank != 2)
    onnx_reject(n, "its tables and its positions need two axes each");
  onnx_append_axis(n, &shape, qopt_shape_of(table).dims[1]);
  return qopt_reshape(n->b, qopt_take(n->b, table, 0, qopt_cast(n->b, positions, QOPT_I64)), shape);
}

/// Angles as f32 of the shape [B, M, H, pairs].
static MlirValue for_all_heads(onnx_node *n, MlirValue angles, qopt_shape shape) {
  qopt_shape from = qopt_shape_of(angles);
  if (from.rank != 3)
    onnx_reject(n, "its cosines and sines need three axes");
  from = (qopt_shape){4, {from.dims[0], from.dims[1], 1, from.dims[2]}};
  onnx_equate(n, from.dims[3], shape.dims[3]);
  return onnx_broadcast(n, qopt_reshape(n->b, qopt_cast(n->b, angles, QOPT_F32), from), shape);
}

/// It works with the heads after the positions, which is how a linear leaves them.
MlirValue onnx_rotate(onnx_node *n, MlirValue x, MlirValue cos, MlirValue sin,
                      bool is_interleaved) {
  qopt_builder *b = n->b;
  qopt_format format = qopt_format_of(x);
  if (format != QOPT_F32 && format != QOPT_F16 && format != QOPT_BF16)
    onnx_refuse(n, "qopt rotates only f32, bf16 or f16");
  x = qopt_cast(b, qopt_transpose(b, x, qopt_swap_axes(4, 1, 2)), QOPT_F32);
  qopt_dim depth = qopt_last_dim(qopt_shape_of(x)), pairs = qopt_last_dim(qopt_shape_of(cos));
  if (!qopt_dim_is_static(depth) || pairs < 1 || pairs > depth / 2)
    onnx_refuse(n, "it needs heads of a static depth, with at most one angle for two elements");
  int64_t step = is_interleaved ? 2 : 1;
  MlirValue real = qopt_slice(b, x, 3, 0, pairs, step);
  MlirValue imaginary = qopt_slice(b, x, 3, is_interleaved ? 1 : pairs, pairs, step);
  qopt_shape shape = qopt_shape_of(real);
  cos = for_all_heads(n, cos, shape);
  sin = for_all_heads(n, sin, shape);
  MlirValue parts[] = {qopt_binary(b, QOPT_OP_SUBF, qopt_binary(b, QOPT_OP_MULF, cos, real),
                                   qopt_binary(b, QOPT_OP_MULF, sin, imaginary)),
                       qopt_binary(b, QOPT_OP_ADDF, qopt_binary(b, QOPT_OP_MULF, sin, real),
                                   qopt_binary(b, QOPT_OP_MULF, cos, imaginary))};
  for (int i = 0; is_interleaved && i < 2; i++)
    parts[i] = qopt_reshape(b, parts[i], (qopt_shape){2, {qopt_shape_count(shape), 1}});
  shape.dims[3] = 2 * pairs;
  parts[0] = qopt_reshape(b, qopt_concat(b, parts, 2, is_interleaved ? 1 : 3), shape);
  parts[1] = qopt_slice(b, x, 3, 2 * pairs, depth - 2 * pairs, 1);
  x = qopt_cast(b, onnx_concat(n, parts, 2, 3), format);
  return qopt_transpose(b, x, qopt_swap_axes(4, 1, 2));
}

static MlirValue rotate_input(onnx_node *n, MlirValue heads, MlirValue cos, MlirValue sin) {
  MlirValue x = onnx_rotate(n, heads, cos, sin, onnx_int(n, "interleaved", 0));
  return qopt_shape_of(onnx_input(n, 0)).rank == 4
             ? x
             : onnx_merge_heads(n, qopt_transpose(n->b, x, qopt_swap_axes(4, 1, 2)));
}

static qopt_dim count_pairs(onnx_node *n, MlirValue heads) {
  int64_t turned = onnx_int(n, "rotary_embedding_dim", 0);
  return qopt_dim_floor_div(turned ? turned : qopt_last_dim(qopt_shape_of(heads)), 2);
}

static MlirValue rotary_embedding(onnx_node *n) {
  MlirValue x = onnx_split_heads(n, onnx_input(n, 0), onnx_int(n, "num_heads", 0)), angles[2];
  for (int i = 0; i < 2; i++)
    angles[i] =
        onnx_has_input(n, 3) ? onnx_angles_at(n, i + 1, onnx_input(n, 3)) : onnx_input(n, i + 1);
  onnx_equate(n, qopt_last_dim(qopt_shape_of(angles[0])), count_pairs(n, x));
  return rotate_input(n, x, angles[0], angles[1]);
}

/// ONNX Runtime's has its inputs in another order. One position stands for those from it on.
static MlirValue fused_rotary_embedding(onnx_node *n) {
  qopt_builder *b = n->b;
  onnx_expect_only(n, 4, "interleaved is_packed_batching num_heads rotary_embedding_dim scale");
  if (onnx_int(n, "is_packed_batching", 0) || onnx_real(n, "scale", 1) != 1)
    onnx_refuse(n, "qopt takes neither a packed batch nor a scale");
  MlirValue x = onnx_input(n, 0), positions = onnx_input(n, 1);
  qopt_dim heads = onnx_int(n, "num_heads", 0);
  if (heads == 0)
    heads = qopt_dim_exact_div(qopt_last_dim(qopt_shape_of(x)),
                               qopt_dim_mul(qopt_last_dim(qopt_shape_of(onnx_input(n, 2))), 2));
  x = onnx_split_heads(n, x, heads < QOPT_DIM_INVALID ? heads : 0);
  if (qopt_shape_of(positions).rank < 2) {
    MlirValue steps = qopt_iota(b, (qopt_shape){2, {1, qopt_shape_of(x).dims[2]}}, 1);
    positions = qopt_cast(b, onnx_reshape(n, positions, (qopt_shape){0}), QOPT_I64);
    positions = qopt_binary_broadcast(b, QOPT_OP_ADDI, steps, positions);
  }
  MlirValue cos = onnx_angles_at(n, 2, positions), sin = onnx_angles_at(n, 3, positions);
  onnx_equate(n, qopt_last_dim(qopt_shape_of(cos)), count_pairs(n, x));
  return rotate_input(n, x, cos, sin);
}

const onnx_operator onnx_rotary[] = {
    {"RotaryEmbedding", rotary_embedding},
    {"com.microsoft.RotaryEmbedding", fused_rotary_embedding},
    {NULL},
};
