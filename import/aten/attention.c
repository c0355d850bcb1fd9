// scaled_dot_product_attention, and the CPU operator that tracing turns it into.
#include "dialect/attention.h"
#include "import/aten/operators.h"

#include <math.h>

/// Broadcasts to the result's batch axes, and merges them, to give [batch, heads, rows, columns].
static MlirValue with_four_axes(aten_node *n, MlirValue x, qopt_dim heads, qopt_dim rows,
                                qopt_dim columns) {
  qopt_shape shape = n->shape;
  int rank = shape.rank;
  if (rank < 2)
    aten_reject(n, "its result needs at least two axes");
  shape.dims[rank - 1] = columns;
  shape.dims[rank - 2] = rows;
  if (rank > 2)
    shape.dims[rank - 3] = heads;
  qopt_dim batch = rank > 3 ? qopt_shape_span(shape, 0, rank - 3) : 1;
  return aten_reshape(n, aten_expand(n, aten_of(x), qopt_format_of(x), shape),
                      (qopt_shape){4, {batch, heads, rows, columns}});
}

static qopt_dim from_end(qopt_shape shape, int place) {
  return place <= shape.rank ? shape.dims[shape.rank - place] : 1;
}

static MlirValue attention(aten_node *n) {
  MlirValue query = aten_value(n, "query"), key = aten_value(n, "key"),
            value = aten_value(n, "value");
  MlirValue mask = aten_optional(n, "attn_mask");
  qopt_shape q = qopt_shape_of(query), k = qopt_shape_of(key), v = qopt_shape_of(value);
  if (q.rank < 2 || k.rank < 2 || v.rank < 2)
    aten_reject(n, "its operands need at least two axes");
  if (aten_real(n, "dropout_p", 0) != 0)
    aten_refuse(n, "it draws random numbers; call eval() on the model");
  if (!qopt_attention_computes_in(n->format) || qopt_format_of(query) != n->format ||
      qopt_format_of(key) != n->format || qopt_format_of(value) != n->format)
    aten_refuse(n, "only attention in f32, bf16 or f16 is supported");
  qopt_dim heads = from_end(n->shape, 3), queries = from_end(n->shape, 2);
  qopt_dim key_heads = from_end(k, 3) == 1 ? from_end(v, 3) : from_end(k, 3);
  qopt_dim keys = from_end(k, 2), depth = from_end(q, 1);
  if (key_heads != heads && !qopt_dim_divides(key_heads, heads))
    aten_refuse(n, "cannot show that the key's heads divide the query's");
  if (!aten_has(n, "scale") && !qopt_dim_is_static(depth))
    aten_refuse(n, "its default scale needs a static depth");
  if (qopt_present(mask) && qopt_format_of(mask) != QOPT_BOOL &&
      !qopt_attention_computes_in(qopt_format_of(mask)))
    aten_refuse(n, "its mask is %s", qopt_format_name(qopt_format_of(mask)));
  for (int i = 1; i < arrlen(n->results); i++)
    n->results[i]->problem = "qopt does not compute what the backward pass of attention needs";

  qopt_attention_operands operands = {
      .query = with_four_axes(n, query, heads, queries, depth),
      .key = {with_four_axes(n, key, key_heads, keys, depth)},
      .value = {with_four_axes(n, value, key_heads, keys, from_end(n->shape, 1))},
      .mask = qopt_present(mask) ? with_four_axes(n, mask, heads, queries, keys) : mask,
      .scale = aten_real(n, "scale", depth ? 1 / sqrt((double)depth) : 1),
      .is_causal = aten_flag(n, "is_causal", false)};
  return qopt_attention_by_head(n->b, operands, n->format);
}

const aten_operator aten_attention[] = {
    {"aten.scaled_dot_product_attention", "default", attention},
    {"aten._scaled_dot_product_flash_attention_for_cpu", "default", attention},
    {NULL},
};
