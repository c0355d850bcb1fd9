// What ONNX's attention and ONNX Runtime's kinds of it share.
#pragma once

#include "import/onnx/operators.h"

/// B is the batch, H the heads, G the heads of keys, M the queries and N the keys.
typedef struct onnx_heads {
  MlirValue query;      ///< [B, H, M, D]
  MlirValue key, value; ///< [B, G, N, D] and [B, G, N, E]
  MlirValue visible;    ///< Bools that broadcast to [B, H, M, N]. Null if every key is.
  MlirValue bias;       ///< The same for f32 that are added to the scores.
  MlirValue sink;       ///< The same for [B, H, M, 1]: one more score, whose value is zero.
  double softcap;       ///< Unless it is 0, scores are squeezed into this range before the bias.
  bool is_causal;       ///< Query i sees the keys up to i.
} onnx_heads;

/// The stages of the scores, which a node may have to return.
typedef struct onnx_scores {
  MlirValue scaled, capped, biased, weights;
} onnx_scores;

/// Gives f32, as [B, M, H, E]. It reads the node's `scale`. With `scores`, a softcap or a sink it
/// is spelled out in products, and is otherwise one qopt.attention.
MlirValue onnx_attend(onnx_node *n, onnx_heads heads, onnx_scores *scores);

/// [B, M, H * D] as [B, H, M, D]. A tensor of four axes is that already.
MlirValue onnx_split_heads(onnx_node *n, MlirValue x, int64_t heads);
/// [B, M, H, E] as [B, M, H * E].
MlirValue onnx_merge_heads(onnx_node *n, MlirValue x);

/// Each query's index as [1, 1, M, 1], or each key's as [1, 1, 1, N].
MlirValue onnx_query_places(onnx_node *n, const onnx_heads *heads);
MlirValue onnx_key_places(onnx_node *n, const onnx_heads *heads);
/// One integer for each row of the batch, as i64 of shape [B, 1, 1, 1].
MlirValue onnx_per_row(onnx_node *n, MlirValue numbers, qopt_dim batch);
/// Compares integers, which are broadcast to each other.
MlirValue onnx_compare_places(onnx_node *n, qopt_predicate predicate, MlirValue x, MlirValue y);

/// Hides each key for which `condition` is false.
void onnx_show_only(onnx_node *n, onnx_heads *heads, MlirValue condition);
/// Hides the keys more than `before` places before a query, or more than `after` after it. A
/// negative number is no limit. `offset` is the place of the first query among the keys.
void onnx_limit_window(onnx_node *n, onnx_heads *heads, MlirValue offset, int64_t before,
                       int64_t after);
/// Puts earlier keys and values in front, unless they are null. Returns how many there were.
qopt_dim onnx_prepend_past(onnx_node *n, onnx_heads *heads, MlirValue keys, MlirValue values);
/// Hides the keys after each query, which has `past` keys before the first.
void onnx_hide_future(onnx_node *n, onnx_heads *heads, qopt_dim past);

/// Turns the first `2 * cos.last` elements of each head of [B, H, M, D], in pairs that are either
/// neighbours or half of that apart. `cos` and `sin` are [B or 1, M, pairs].
MlirValue onnx_rotate(onnx_node *n, MlirValue x, MlirValue cos, MlirValue sin, bool is_interleaved);
/// The rows at `positions` of the table that is input `index`.
MlirValue onnx_angles_at(onnx_node *n, int index, MlirValue positions);
