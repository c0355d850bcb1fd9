// ONNX's Attention, and the parts that ONNX Runtime's kinds of it are built from too.
#include "import/onnx/attention.h"

#include "dialect/attention.h"
#include "dialect/constant.h"
#include "dialect/formulas.h"
#include "import/onnx/lengths.h"

#include <math.h>

static qopt_dim length_of(MlirValue x, int axis) {
  return qopt_shape_of(x).dims[axis];
}

// ---- Heads ----

MlirValue onnx_split_heads(onnx_node *n, MlirValue x, int64_t heads) {
  qopt_shape shape = qopt_shape_of(x);
  if (shape.rank == 4)
    return x;
  if (shape.rank != 3 || heads < 1)
    onnx_refuse(n, "it needs operands of four axes, or of three and a number of heads");
  if (!qopt_equate_multiple(&n->model->equations, shape.dims[2], heads))
    onnx_refuse(n, "cannot show that its heads divide %s", qopt_print_dim(shape.dims[2]).text);
  shape = (qopt_shape){
      4, {shape.dims[0], shape.dims[1], heads, qopt_dim_exact_div(shape.dims[2], heads)}};
  return qopt_transpose(n->b, qopt_reshape(n->b, x, shape), qopt_swap_axes(4, 1, 2));
}

MlirValue onnx_merge_heads(onnx_node *n, MlirValue x) {
  qopt_shape shape = qopt_shape_of(x);
  return qopt_reshape(
      n->b, x, (qopt_shape){3, {shape.dims[0], shape.dims[1], qopt_shape_span(shape, 2, 4)}});
}

qopt_dim onnx_prepend_past(onnx_node *n, onnx_heads *heads, MlirValue keys, MlirValue values) {
  if (qopt_present(keys) != qopt_present(values))
    onnx_reject(n, "it needs both past keys and past values, or neither");
  if (!qopt_present(keys))
    return 0;
  heads->key = onnx_concat(n, (MlirValue[]){keys, heads->key}, 2, 2);
  heads->value = onnx_concat(n, (MlirValue[]){values, heads->value}, 2, 2);
  return length_of(keys, 2);
}

// ---- Masks ----

MlirValue onnx_query_places(onnx_node *n, const onnx_heads *heads) {
  return qopt_iota(n->b, (qopt_shape){4, {1, 1, length_of(heads->query, 2), 1}}, 2);
}

MlirValue onnx_key_places(onnx_node *n, const onnx_heads *heads) {
  return qopt_iota(n->b, (qopt_shape){4, {1, 1, 1, length_of(heads->key, 2)}}, 3);
}

MlirValue onnx_per_row(onnx_node *n, MlirValue numbers, qopt_dim batch) {
  return onnx_reshape(n, qopt_cast(n->b, numbers, QOPT_I64), (qopt_shape){4, {batch, 1, 1, 1}});
}

MlirValue onnx_compare_places(onnx_node *n, qopt_predicate predicate, MlirValue x, MlirValue y) {
  qopt_shape shape = onnx_joint_shape(n, qopt_shape_of(x), qopt_shape_of(y));
  return qopt_compare(n->b, predicate, qopt_broadcast_to(n->b, x, shape),
                      qopt_broadcast_to(n->b, y, shape));
}

void onnx_show_only(onnx_node *n, onnx_heads *heads, MlirValue condition) {
  heads->visible = qopt_present(heads->visible)
                       ? onnx_binary(n, QOPT_OP_ANDI, heads->visible, condition)
                       : condition;
}

void onnx_limit_window(onnx_node *n, onnx_heads *heads, MlirValue offset, int64_t before,
                       int64_t after) {
  if (after == 0 && qopt_is_splat_of(offset, 0)) {
    heads->is_causal = true;
    after = -1;
  }
  MlirValue own = onnx_binary(n, QOPT_OP_ADDI, onnx_query_places(n, heads), offset);
  MlirValue keys = onnx_key_places(n, heads);
  if (before >= 0) {
    MlirValue first = qopt_binary_with(n->b, QOPT_OP_SUBI, own, (double)before);
    onnx_show_only(n, heads, onnx_compare_places(n, QOPT_CMPI_GE, keys, first));
  }
  if (after >= 0) {
    MlirValue last = qopt_binary_with(n->b, QOPT_OP_ADDI, own, (double)after);
    onnx_show_only(n, heads, onnx_compare_places(n, QOPT_CMPI_LE, keys, last));
  }
}

void onnx_hide_future(onnx_node *n, onnx_heads *heads, qopt_dim past) {
  onnx_limit_window(n, heads, qopt_splat_dim(n->b, QOPT_I64, (qopt_shape){0}, past), -1, 0);
}

/// Both masks as one of `shape`. It has bools unless there is a bias, and is null without either.
static MlirValue joint_mask(onnx_node *n, const onnx_heads *heads, qopt_shape shape) {
  MlirValue mask = qopt_present(heads->bias) ? heads->bias : heads->visible;
  if (qopt_present(heads->bias) && qopt_present(heads->visible)) {
    MlirValue both[] = {heads->visible, heads->bias};
    onnx_broadcast_together(n, both, 2);
    mask = qopt_select(n->b, both[0], both[1], qopt_splat_like(n->b, both[1], -INFINITY));
  }
  return qopt_present(mask) ? onnx_broadcast(n, mask, shape) : mask;
}

// ---- Attending ----

static MlirValue for_each_head(onnx_node *n, MlirValue x, qopt_dim heads) {
  qopt_shape shape = qopt_shape_of(x);
  qopt_shape copies = {5, {shape.dims[0], shape.dims[1], 1, shape.dims[2], shape.dims[3]}};
  x = qopt_reshape(n->b, qopt_cast(n->b, x, QOPT_F32), copies);
  copies.dims[2] = qopt_dim_exact_div(heads, shape.dims[1]);
  shape.dims[1] = heads;
  return qopt_reshape(n->b, qopt_broadcast_to(n->b, x, copies), shape);
}

/// A query that sees no key gets weights of zero.
static MlirValue weigh(onnx_node *n, MlirValue scores, MlirValue sink) {
  qopt_builder *b = n->b;
  qopt_block line = onnx_trailing_axes(n, scores, 3);
  MlirValue peak = qopt_reduce(b, QOPT_MAX, scores, line), zero = qopt_splat_like(b, peak, 0);
  if (qopt_present(sink))
    peak =
        qopt_binary(b, QOPT_OP_MAXIMUMF, peak, sink = onnx_broadcast(n, sink, qopt_shape_of(peak)));
  MlirValue is_hidden = qopt_compare(b, QOPT_CMPF_EQ, peak, qopt_splat_like(b, peak, -INFINITY));
  peak = qopt_select(b, is_hidden, zero, peak);
  MlirValue weights =
      qopt_unary(b, QOPT_OP_EXP, qopt_binary_broadcast(b, QOPT_OP_SUBF, scores, peak));
  MlirValue total = qopt_reduce(b, QOPT_SUM, weights, line);
  if (qopt_present(sink))
    total = qopt_binary(b, QOPT_OP_ADDF, total,
                        qopt_unary(b, QOPT_OP_EXP, qopt_binary(b, QOPT_OP_SUBF, sink, peak)));
  total = qopt_select(b, is_hidden, qopt_splat_like(b, total, 1), total);
  return qopt_binary_broadcast(b, QOPT_OP_DIVF, weights, total);
}

static MlirValue spell_out(onnx_node *n, onnx_heads h, double scale, onnx_scores *s) {
  qopt_builder *b = n->b;
  qopt_dim heads = length_of(h.query, 1);
  MlirValue keys = qopt_transpose_matrix(b, for_each_head(n, h.key, heads));
  MlirValue x = qopt_matmul_op(b, qopt_cast(b, h.query, QOPT_F32), keys);
  s->scaled = x = qopt_binary_with(b, QOPT_OP_MULF, x, scale);
  if (h.softcap > 0) {
    x = qopt_unary(b, QOPT_OP_TANH, qopt_binary_with(b, QOPT_OP_DIVF, x, h.softcap));
    x = qopt_binary_with(b, QOPT_OP_MULF, x, h.softcap);
  }
  s->capped = x;
  if (h.is_causal)
    onnx_show_only(
        n, &h,
        onnx_compare_places(n, QOPT_CMPI_LE, onnx_key_places(n, &h), onnx_query_places(n, &h)));
  if (qopt_present(h.bias))
    x = qopt_binary(b, QOPT_OP_ADDF, x, onnx_broadcast(n, h.bias, qopt_shape_of(x)));
  if (qopt_present(h.visible))
    x = qopt_select(b, onnx_broadcast(n, h.visible, qopt_shape_of(x)), x,
                    qopt_splat_like(b, x, -INFINITY));
  s->biased = x;
  s->weights = weigh(n, x, h.sink);
  x = qopt_matmul_op(b, s->weights, for_each_head(n, h.value, heads));
  return qopt_transpose(b, x, qopt_swap_axes(4, 1, 2));
}

MlirValue onnx_attend(onnx_node *n, onnx_heads h, onnx_scores *scores) {
  qopt_shape query = qopt_shape_of(h.query), key = qopt_shape_of(h.key);
  if (!qopt_attention_computes_in(qopt_format_of(h.query)) ||
      !qopt_attention_computes_in(qopt_format_of(h.key)) ||
      !qopt_attention_computes_in(qopt_format_of(h.value)))
    onnx_refuse(n, "only attention in f32, bf16 or f16 is supported");
  for (int axis = 0; axis < 3; axis++)
    onnx_equate(n, key.dims[axis], length_of(h.value, axis));
  onnx_equate(n, query.dims[0], key.dims[0]);
  onnx_equate(n, query.dims[3], key.dims[3]);
  if (key.dims[1] == 0 || !qopt_dim_divides(key.dims[1], query.dims[1]))
    onnx_refuse(n, "cannot show that the key's heads divide the query's");
  double scale = onnx_real(n, "scale", 0);
  // ONNX Runtime's operators write 0 for the default.
  if (!onnx_attribute(n, "scale") || (scale == 0 && n->proto->domain && *n->proto->domain == 'c')) {
    if (!qopt_dim_is_static(query.dims[3]) || query.dims[3] == 0)
      onnx_refuse(n, "its default scale needs a static depth");
    scale = 1 / sqrt((double)query.dims[3]);
  }
  query.dims[3] = key.dims[2];
  qopt_shape pairs = onnx_shape(n, (onnx_list){4, query.dims});
  if (scores || h.softcap > 0 || qopt_present(h.sink))
    return spell_out(n, h, scale, scores ? scores : &(onnx_scores){0});
  return qopt_attention(
      n->b, (qopt_attention_operands){
                h.query, {h.key}, {h.value}, joint_mask(n, &h, pairs), scale, h.is_causal});
}

// ---- The standard operator ----

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, LENGTHS };

/// A mask may be shorter than the keys, and then hides the rest.
static void read_mask(onnx_node *n, onnx_heads *h) {
  MlirValue mask = onnx_input(n, MASK);
  bool has_bools = qopt_format_of(mask) == QOPT_BOOL;
  mask = has_bools ? mask : qopt_cast(n->b, mask, QOPT_F32);
  int last = onnx_axis(n, -1, qopt_shape_of(mask).rank);
  qopt_dim missing = qopt_dim_sub(length_of(h->key, 2), length_of(mask, last));
  if (missing > 0 && qopt_dim_at_most(0, missing))
    mask = qopt_pad(
        n->b, mask, last, 0, missing,
        qopt_splat(n->b, qopt_format_of(mask), (qopt_shape){0}, has_bools ? 0 : -INFINITY));
  onnx_equate(n, length_of(mask, last), length_of(h->key, 2));
  *(has_bools ? &h->visible : &h->bias) = mask;
}

static MlirValue attention(onnx_node *n) {
  qopt_builder *b = n->b;
  onnx_expect_only(n, LENGTHS + 1,
                   "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode "
                   "right_window_size scale softcap softmax_precision");
  onnx_heads h = {onnx_split_heads(n, onnx_input(n, QUERY), onnx_int(n, "q_num_heads", 0)),
                  onnx_split_heads(n, onnx_input(n, KEY), onnx_int(n, "kv_num_heads", 0)),
                  onnx_split_heads(n, onnx_input(n, VALUE), onnx_int(n, "kv_num_heads", 0)),
                  .softcap = onnx_real(n, "softcap", 0)};
  qopt_dim past =
      onnx_prepend_past(n, &h, onnx_optional(n, PAST_KEY), onnx_optional(n, PAST_VALUE));
  onnx_set_output(n, 1, h.key, false);
  onnx_set_output(n, 2, h.value, false);
  if (onnx_has_input(n, MASK))
    read_mask(n, &h);
  MlirValue offset = qopt_splat_dim(b, QOPT_I64, (qopt_shape){0}, past);
  if (onnx_has_input(n, LENGTHS)) {
    MlirValue lengths = onnx_per_row(n, onnx_input(n, LENGTHS), length_of(h.query, 0));
    onnx_show_only(n, &h, onnx_compare_places(n, QOPT_CMPI_LT, onnx_key_places(n, &h), lengths));
    offset = onnx_binary(n, QOPT_OP_SUBI, lengths,
                         qopt_splat_dim(b, QOPT_I64, (qopt_shape){0}, length_of(h.query, 2)));
  }
  onnx_limit_window(n, &h, offset, onnx_int(n, "left_window_size", -1),
                    onnx_int(n, "is_causal", 0) ? 0 : onnx_int(n, "right_window_size", -1));

  onnx_scores s;
  MlirValue y = onnx_narrow(n, onnx_attend(n, h, onnx_is_read(n, 3) ? &s : NULL));
  if (onnx_is_read(n, 3)) {
    MlirValue stages[] = {s.scaled, s.capped, s.biased, s.weights};
    int64_t mode = onnx_int(n, "qk_matmul_output_mode", 0);
    if (mode < 0 || mode > 3)
      onnx_reject(n, "its qk_matmul_output_mode must be from 0 to 3");
    onnx_set_output(n, 3, onnx_narrow(n, stages[mode]), false);
  }
  return qopt_shape_of(onnx_input(n, QUERY)).rank == 3
             ? onnx_merge_heads(n, y)
             : qopt_transpose(b, y, qopt_swap_axes(4, 1, 2));
}

const onnx_operator onnx_attention[] = {{"Attention", attention}, {NULL}};
