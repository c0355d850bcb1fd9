// The kinds of attention that ONNX Runtime's transformer optimizer and its GenAI builder write.
#include "dialect/formulas.h"
#include "import/onnx/attention.h"
#include "import/onnx/lengths.h"

#include <math.h>
#include <string.h>

static const qopt_shape scalar = {0};

static qopt_dim length_of(MlirValue x, int axis) {
  return qopt_shape_of(x).dims[axis];
}

/// Cuts the last axis of `packed` into the queries, the keys and the values.
static void cut_in_three(onnx_node *n, MlirValue packed, const qopt_dim *widths, MlirValue *parts) {
  int last = onnx_axis(n, -1, qopt_shape_of(packed).rank);
  qopt_dim start = 0;
  for (int i = 0; i < 3; i++) {
    if (widths[i] < 1 || widths[i] >= QOPT_DIM_INVALID)
      onnx_refuse(n, "its queries, keys and values need static widths");
    parts[i] = qopt_slice(n->b, packed, last, start, widths[i], 1);
    start = qopt_dim_add(start, widths[i]);
  }
  onnx_equate(n, start, length_of(packed, last));
}

static void add_bias(onnx_node *n, onnx_heads *h, MlirValue bias) {
  if (!qopt_present(bias))
    return;
  bias = qopt_cast(n->b, bias, QOPT_F32);
  h->bias = qopt_present(h->bias) ? onnx_binary(n, QOPT_OP_ADDF, h->bias, bias) : bias;
}

// ---- Encoders ----

/// One axis has each row's length, and then perhaps each row's start. More axes have a flag for
/// each key. What is masked only gets a large negative score.
static void add_padding_mask(onnx_node *n, onnx_heads *h, MlirValue mask) {
  qopt_builder *b = n->b;
  if (!qopt_present(mask))
    return;
  qopt_shape shape = qopt_shape_of(mask);
  qopt_dim batch = length_of(h->query, 0);
  MlirValue is_seen;
  if (shape.rank == 1) {
    bool has_starts = shape.dims[0] == qopt_dim_mul(batch, 2);
    MlirValue ends =
        onnx_per_row(n, has_starts ? qopt_slice(b, mask, 0, 0, batch, 1) : mask, batch);
    is_seen = onnx_compare_places(n, QOPT_CMPI_LT, onnx_key_places(n, h), ends);
    if (has_starts) {
      MlirValue starts = onnx_per_row(n, qopt_slice(b, mask, 0, batch, batch, 1), batch);
      is_seen = onnx_binary(n, QOPT_OP_ANDI, is_seen,
                            onnx_compare_places(n, QOPT_CMPI_GE, onnx_key_places(n, h), starts));
    }
  } else if (shape.rank == 2 || shape.rank == 3) {
    shape = (qopt_shape){
        4, {shape.dims[0], 1, shape.rank == 3 ? shape.dims[1] : 1, qopt_last_dim(shape)}};
    mask = qopt_reshape(b, qopt_cast(b, mask, QOPT_I32), shape);
    is_seen = qopt_compare(b, QOPT_CMPI_GT, mask, qopt_splat_like(b, mask, 0));
  } else {
    onnx_refuse(n, "its mask must have one, two or three axes");
  }
  shape = qopt_shape_of(is_seen);
  add_bias(n, h,
           qopt_select(b, is_seen, qopt_splat(b, QOPT_F32, shape, 0),
                       qopt_splat(b, QOPT_F32, shape, onnx_real(n, "mask_filter_value", -10000))));
}

/// The keys at index 0 of a past of five axes, or the values at 1. Null without a past.
static MlirValue half_of_past(onnx_node *n, MlirValue past, int index) {
  if (!qopt_present(past))
    return past;
  qopt_shape shape = qopt_shape_of(past);
  if (shape.rank != 5)
    onnx_reject(n, "its past needs five axes");
  onnx_equate(n, shape.dims[0], 2);
  return qopt_reshape(n->b, qopt_slice(n->b, past, 0, index, 1, 1),
                      onnx_shape(n, (onnx_list){4, shape.dims + 1}));
}

/// `packed` is [B, M, widths], in the result's format.
static MlirValue attend_to_self(onnx_node *n, MlirValue packed, MlirValue mask, MlirValue past,
                                MlirValue bias) {
  if (onnx_int(n, "do_rotary", 0) || onnx_int(n, "past_present_share_buffer", 0))
    onnx_refuse(n, "qopt takes neither do_rotary nor past_present_share_buffer");
  onnx_list given = onnx_integers(n, "qkv_hidden_sizes", -1);
  qopt_dim third = qopt_dim_exact_div(qopt_last_dim(qopt_shape_of(packed)), 3);
  if (qopt_shape_of(packed).rank != 3 || (given.count != 0 && given.count != 3))
    onnx_reject(n, "it needs an input of three axes, and three hidden sizes or none");
  MlirValue parts[3];
  cut_in_three(n, packed, given.count ? given.at : (qopt_dim[]){third, third, third}, parts);
  for (int i = 0; i < 3; i++)
    parts[i] = onnx_split_heads(n, parts[i], onnx_int(n, "num_heads", 0));
  onnx_heads h = {parts[0], parts[1], parts[2]};
  qopt_dim earlier = onnx_prepend_past(n, &h, half_of_past(n, past, 0), half_of_past(n, past, 1));
  if (onnx_is_read(n, 1)) {
    qopt_shape shape = qopt_shape_of(h.key);
    shape = (qopt_shape){5, {1, shape.dims[0], shape.dims[1], shape.dims[2], shape.dims[3]}};
    MlirValue both[] = {onnx_reshape(n, h.key, shape), onnx_reshape(n, h.value, shape)};
    onnx_set_output(n, 1, qopt_concat(n->b, both, 2, 0), false);
  }
  add_padding_mask(n, &h, mask);
  add_bias(n, &h, bias);
  if (onnx_int(n, "unidirectional", 0))
    onnx_hide_future(n, &h, earlier);
  return qopt_cast(n->b, onnx_merge_heads(n, onnx_attend(n, h, NULL)), qopt_format_of(packed));
}

#define SELF_ATTENTION_ATTRIBUTES                                                                  \
  "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes "              \
  "rotary_embedding_dim scale unidirectional"

static MlirValue self_attention(onnx_node *n) {
  onnx_expect_only(n, 6, SELF_ATTENTION_ATTRIBUTES);
  MlirValue x = onnx_input(n, 0);
  x = onnx_narrow(n, onnx_plus_input(n, onnx_float_product(n, x, onnx_input(n, 1)), 2, 1));
  return attend_to_self(n, x, onnx_optional(n, 3), onnx_optional(n, 4), onnx_optional(n, 5));
}

static MlirValue quantized_self_attention(onnx_node *n) {
  onnx_expect_only(n, 9, SELF_ATTENTION_ATTRIBUTES);
  qopt_quantized input = onnx_quantized_input(n, 0, 3, 6);
  MlirValue x =
      onnx_plus_input(n, onnx_scaled_product(n, input, onnx_quantized_input(n, 1, 4, 7)), 2, 1);
  return attend_to_self(n, qopt_cast(n->b, x, qopt_format_of(input.scale)), onnx_optional(n, 5),
                        onnx_optional(n, 8), QOPT_NO_VALUE);
}

/// Keys and values that are split into heads already get no bias.
static MlirValue multi_head_attention(onnx_node *n) {
  enum { BIAS = 3, PADDING, ATTENTION_BIAS, PAST_KEY, PAST_VALUE };
  onnx_expect_only(n, PAST_VALUE + 1, "mask_filter_value num_heads scale unidirectional");
  if (!onnx_has_input(n, 1) || !onnx_has_input(n, 2) || qopt_shape_of(onnx_input(n, 0)).rank != 3)
    onnx_refuse(n, "it needs queries, keys and values that are not packed together");
  MlirValue parts[3];
  qopt_dim start = 0;
  for (int i = 0; i < 3; i++) {
    parts[i] = onnx_input(n, i);
    qopt_shape shape = qopt_shape_of(parts[i]);
    if (onnx_has_input(n, BIAS) && shape.rank == 3) {
      MlirValue bias = onnx_input(n, BIAS);
      bias = qopt_slice(n->b, bias, onnx_axis(n, 0, qopt_shape_of(bias).rank), start, shape.dims[2],
                        1);
      parts[i] = onnx_binary(n, QOPT_OP_ADDF, parts[i], bias);
      start = qopt_dim_add(start, shape.dims[2]);
    }
    parts[i] = onnx_split_heads(n, parts[i], onnx_int(n, "num_heads", 0));
  }
  onnx_heads h = {parts[0], parts[1], parts[2]};
  qopt_dim past =
      onnx_prepend_past(n, &h, onnx_optional(n, PAST_KEY), onnx_optional(n, PAST_VALUE));
  onnx_set_output(n, 1, h.key, false);
  onnx_set_output(n, 2, h.value, false);
  add_padding_mask(n, &h, onnx_optional(n, PADDING));
  add_bias(n, &h, onnx_optional(n, ATTENTION_BIAS));
  if (onnx_int(n, "unidirectional", 0)) {
    onnx_equate(n, length_of(parts[0], 2), length_of(parts[1], 2));
    onnx_hide_future(n, &h, past);
  }
  return onnx_narrow(n, onnx_merge_heads(n, onnx_attend(n, h, NULL)));
}

// ---- Decoders ----

enum {
  QUERY,
  KEY,
  VALUE,
  PAST_KEY,
  PAST_VALUE,
  LAST_PLACES,
  TOTAL_LENGTH,
  COSINES,
  SINES,
  POSITIONS,
  ATTENTION_BIAS,
  SINK,
  KEY_SCALE,
  VALUE_SCALE,
  QUERY_NORM,
  KEY_NORM,
};

static onnx_heads grouped_heads(onnx_node *n) {
  int64_t counts[] = {onnx_int(n, "num_heads", 0), onnx_int(n, "kv_num_heads", 0),
                      onnx_int(n, "kv_num_heads", 0)};
  MlirValue parts[] = {onnx_input(n, QUERY), onnx_optional(n, KEY), onnx_optional(n, VALUE)};
  if (qopt_shape_of(parts[0]).rank != 3 || counts[0] < 1 || counts[1] < 1 ||
      qopt_present(parts[1]) != qopt_present(parts[2]))
    onnx_reject(n, "it needs queries of three axes, numbers of heads, and keys only with values");
  if (!qopt_present(parts[1])) {
    qopt_dim depth = qopt_dim_exact_div(length_of(parts[0], 2), counts[0] + 2 * counts[1]),
             widths[3];
    for (int i = 0; i < 3; i++)
      widths[i] = qopt_dim_mul(depth, counts[i]);
    cut_in_three(n, parts[0], widths, parts);
  }
  for (int i = 0; i < 3; i++)
    parts[i] = onnx_split_heads(n, parts[i], counts[i]);
  for (int i = 1; i < 3; i++) {
    onnx_equate(n, length_of(parts[0], 0), length_of(parts[i], 0));
    onnx_equate(n, length_of(parts[0], 2), length_of(parts[i], 2));
  }
  return (onnx_heads){parts[0], parts[1], parts[2], .softcap = onnx_real(n, "softcap", 0)};
}

/// An RMS norm of each head, if the node has weights for one.
static MlirValue normalize_heads(onnx_node *n, MlirValue heads, int weights) {
  qopt_builder *b = n->b;
  if (!onnx_has_input(n, weights))
    return heads;
  MlirValue x = qopt_cast(b, heads, QOPT_F32);
  MlirValue spread = onnx_mean(n, qopt_binary(b, QOPT_OP_MULF, x, x), onnx_trailing_axes(n, x, 3));
  spread = qopt_binary_with(b, QOPT_OP_ADDF, spread, onnx_real(n, "qk_norm_epsilon", 1e-6));
  x = qopt_binary_broadcast(b, QOPT_OP_DIVF, x, qopt_unary(b, QOPT_OP_SQRT, spread));
  MlirValue factors =
      onnx_broadcast(n, qopt_cast(b, onnx_input(n, weights), QOPT_F32), qopt_shape_of(x));
  return onnx_narrow(n, qopt_binary(b, QOPT_OP_MULF, x, factors));
}

/// The same numbers, but a call fails unless each is from 0 to `limit`.
static MlirValue checked_up_to(onnx_node *n, MlirValue numbers, qopt_dim limit) {
  MlirValue all = qopt_iota(n->b, (qopt_shape){1, {qopt_dim_add(limit, 1)}}, 0);
  return qopt_reshape(n->b, qopt_take(n->b, all, 0, numbers), qopt_shape_of(numbers));
}

/// Each row of the batch keeps its first `kept` old entries. The new ones follow, and then zeros.
static MlirValue updated_cache(onnx_node *n, MlirValue past, MlirValue fresh, MlirValue kept,
                               qopt_dim length) {
  qopt_builder *b = n->b;
  qopt_shape shape = qopt_shape_of(fresh);
  qopt_dim count = shape.dims[2];
  shape.dims[2] = length;
  if (qopt_format_of(past) != qopt_format_of(fresh))
    onnx_refuse(n, "its cache must have the type of its queries");
  for (int axis = 0; axis < 4; axis++)
    if (axis != 2)
      onnx_equate(n, shape.dims[axis], length_of(past, axis));
  onnx_shape(n, (onnx_list){4, shape.dims});
  MlirValue zero = qopt_splat(b, qopt_format_of(fresh), scalar, 0);
  past = qopt_pad(b, past, 2, 0, qopt_dim_sub(length, length_of(past, 2)), zero);
  MlirValue places = qopt_iota(b, (qopt_shape){4, {1, 1, length, 1}}, 2);
  places = onnx_binary(n, QOPT_OP_SUBI, places, kept);
  MlirValue last = qopt_splat_dim(b, QOPT_I64, qopt_shape_of(places), qopt_dim_sub(count, 1));
  MlirValue sources = qopt_binary(b, QOPT_OP_MINSI, qopt_clamp(b, places, 0, INFINITY), last);
  fresh = qopt_gather(b, fresh, qopt_broadcast_to(b, sources, shape), 2);
  MlirValue is_used = qopt_broadcast_to(b, qopt_compare(b, QOPT_CMPI_LE, places, last), shape);
  fresh = qopt_select(b, is_used, fresh, qopt_broadcast_to(b, zero, shape));
  return qopt_select(b, qopt_broadcast_to(b, onnx_is_below(n, places, 0), shape), past, fresh);
}

/// In the first call, ONNX Runtime reads only the first of the positions that it is given, and
/// counts on from that in every row.
static MlirValue find_positions(onnx_node *n, const onnx_heads *h, MlirValue kept) {
  qopt_builder *b = n->b;
  qopt_shape shape = {2, {length_of(h->query, 0), length_of(h->query, 2)}};
  if (!onnx_has_input(n, POSITIONS))
    return qopt_reshape(b, onnx_binary(n, QOPT_OP_ADDI, onnx_query_places(n, h), kept), shape);
  MlirValue given = onnx_broadcast(n, qopt_cast(b, onnx_input(n, POSITIONS), QOPT_I64), shape);
  MlirValue first = qopt_slice(b, qopt_slice(b, given, 0, 0, 1, 1), 1, 0, 1, 1);
  MlirValue counted = qopt_binary_broadcast(b, QOPT_OP_ADDI, qopt_iota(b, shape, 1), first);
  qopt_dim earlier = qopt_dim_sub(onnx_one_integer(n, TOTAL_LENGTH), shape.dims[1]);
  return qopt_select(b, qopt_cast(b, qopt_splat_dim(b, QOPT_I64, shape, earlier), QOPT_BOOL), given,
                     counted);
}

static void rotate_heads(onnx_node *n, onnx_heads *h, MlirValue kept) {
  MlirValue positions = find_positions(n, h, kept);
  MlirValue cos = onnx_angles_at(n, COSINES, positions), sin = onnx_angles_at(n, SINES, positions);
  h->query = onnx_rotate(n, h->query, cos, sin, onnx_int(n, "rotary_interleaved", 0));
  h->key = onnx_rotate(n, h->key, cos, sin, onnx_int(n, "rotary_interleaved", 0));
}

static MlirValue read_sink(onnx_node *n, qopt_dim heads) {
  if (onnx_has_input(n, SINK))
    return onnx_reshape(n, qopt_cast(n->b, onnx_input(n, SINK), QOPT_F32),
                        (qopt_shape){3, {heads, 1, 1}});
  return onnx_int(n, "smooth_softmax", 0) == 1 ? qopt_splat(n->b, QOPT_F32, scalar, 0)
                                               : QOPT_NO_VALUE;
}

/// Each row of the batch has its own length. A prompt that is shorter than the others is padded at
/// its end, and later tokens then take the place of the padding.
static MlirValue group_query_attention(onnx_node *n) {
  qopt_builder *b = n->b;
  onnx_expect_only(n, KEY_NORM + 1,
                   "causal do_rotary k_quant_type kv_num_heads local_window_size num_heads "
                   "qk_norm_epsilon qk_output rotary_interleaved scale sliding_window_cache "
                   "smooth_softmax softcap v_quant_type");
  if (onnx_has_input(n, KEY_SCALE) || onnx_has_input(n, VALUE_SCALE) ||
      onnx_int(n, "sliding_window_cache", 0) || !onnx_int(n, "causal", 1))
    onnx_refuse(n, "it must be causal, with a cache that is neither quantized nor sliding");
  onnx_heads h = grouped_heads(n);
  qopt_shape empty = qopt_shape_of(h.key);
  qopt_dim batch = empty.dims[0], count = empty.dims[2];
  empty.dims[2] = 0;
  MlirValue past[2];
  for (int i = 0; i < 2; i++) {
    past[i] = onnx_has_input(n, PAST_KEY + i) ? onnx_input(n, PAST_KEY + i)
                                              : qopt_splat(b, qopt_format_of(h.key), empty, 0);
    if (qopt_shape_of(past[i]).rank != 4)
      onnx_reject(n, "its past needs four axes");
  }
  qopt_dim room = length_of(past[0], 2);
  onnx_equate(n, room, length_of(past[1], 2));
  qopt_dim growth = onnx_positive_part(n, qopt_dim_sub(onnx_one_integer(n, TOTAL_LENGTH), room));
  qopt_dim length = qopt_dim_add(room, growth);

  MlirValue totals = onnx_per_row(n, onnx_input(n, LAST_PLACES), batch);
  totals = checked_up_to(n, qopt_binary_with(b, QOPT_OP_ADDI, totals, 1), length);
  MlirValue kept = onnx_binary(n, QOPT_OP_SUBI, totals, qopt_splat_dim(b, QOPT_I64, scalar, count));
  kept = checked_up_to(n, qopt_clamp(b, kept, 0, INFINITY), room);
  h.query = normalize_heads(n, h.query, QUERY_NORM);
  h.key = normalize_heads(n, h.key, KEY_NORM);
  if (onnx_int(n, "do_rotary", 0))
    rotate_heads(n, &h, kept);
  h.key = updated_cache(n, past[0], h.key, kept, length);
  h.value = updated_cache(n, past[1], h.value, kept, length);
  onnx_set_output(n, 1, h.key, false);
  onnx_set_output(n, 2, h.value, false);

  int64_t window = onnx_int(n, "local_window_size", -1);
  onnx_show_only(n, &h, onnx_compare_places(n, QOPT_CMPI_LT, onnx_key_places(n, &h), totals));
  onnx_limit_window(n, &h, kept, window > 0 ? window - 1 : -1, 0);
  add_bias(n, &h, onnx_optional(n, ATTENTION_BIAS));
  h.sink = read_sink(n, length_of(h.query, 1));
  return onnx_narrow(n, onnx_merge_heads(n, onnx_attend(n, h, NULL)));
}

const onnx_operator onnx_fused_attention[] = {
    {"com.microsoft.Attention", self_attention},
    {"com.microsoft.GroupQueryAttention", group_query_attention},
    {"com.microsoft.MultiHeadAttention", multi_head_attention},
    {"com.microsoft.QAttention", quantized_self_attention},
    {NULL},
};
