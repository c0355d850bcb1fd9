// The regime for many rows. Each lane is a row, so the softmax never looks across lanes, and both
// products broadcast words of K or V. A word is an f32, or two bf16 that are summed together.
#pragma once

#include "runtime/kernels/attention/block.h"
#include "runtime/kernels/matmul/isa/dot.h"

enum { PER_WORD = QOPT_DOT == QOPT_DOT_BF16 ? 2 : 1, STRIP = 4 };

/// One number for each row of a block.
typedef f32v column[BLOCK_VECTORS];

/// to[j] = to[j] * shrink + the sum over k of words[j * j_stride + k * k_stride] * from[k].
/// Without `shrink`, `to` starts as zeros.
typedef struct product {
  column *to, *from;
  const f32v *shrink;
  const void *words;
  int64_t j_count, j_stride, k_count, k_stride;
} product;

INLINE void multiply_vectors(const product p, int vectors) {
  for (int64_t j = 0; j < p.j_count; j += STRIP) {
    u32v sums[STRIP][BLOCK_VECTORS];
    UNROLL
    for (int i = 0; i < STRIP; i++)
      UNROLL
    for (int v = 0; v < vectors; v++)
      sums[i][v] = p.shrink ? (u32v)(p.to[j + i][v] * p.shrink[v]) : splat(0);
    NO_UNROLL
    for (int64_t k = 0; k < p.k_count; k++) {
      UNROLL
      for (int i = 0; i < STRIP; i++) {
        u32v word = broadcast((const uint32_t *)p.words + (j + i) * p.j_stride + k * p.k_stride);
        UNROLL
        for (int v = 0; v < vectors; v++)
          sums[i][v] = dot(sums[i][v], (u32v)p.from[k][v], word);
#if HAS_FEW_REGISTERS // Otherwise the compiler broadcasts ahead of the sums, and runs out of them.
        FINISH_BEFORE_LOADING(sums[i][vectors - 1]);
#endif
      }
    }
    UNROLL
    for (int i = 0; i < STRIP; i++)
      UNROLL
    for (int v = 0; v < vectors; v++)
      p.to[j + i][v] = (f32v)sums[i][v];
  }
}

static void multiply(const product *p, int vectors) {
  if (vectors == BLOCK_VECTORS)
    multiply_vectors(*p, BLOCK_VECTORS);
  else if (vectors == 3)
    multiply_vectors(*p, 3);
  else if (vectors == 2)
    multiply_vectors(*p, 2);
  else
    multiply_vectors(*p, 1);
}

// ---- Operands as words ----

/// Two f32 as a pair of bf16, each rounded to nearest.
INLINE f32v pair(f32v low, f32v high) {
  return (f32v)(((u32v)low + 0x8000) >> 16 | (((u32v)high + 0x8000) & 0xFFFF0000));
}

/// A row of queries or keys, in the room that it would take as f32.
INLINE void fetch_words(f32v *to, const matrix *m, const char *from) {
  if (PER_WORD == 1) {
    fetch_lone_row(to, m, from, m->columns);
    return;
  }
  int64_t bytes = m->columns * 2, whole = bytes / (int64_t)sizeof *to,
          rest = bytes % (int64_t)sizeof *to;
  for (int64_t i = 0; i < whole; i++)
    to[i] = (f32v)load(from + i * sizeof *to);
  if (rest) {
    to[whole] = (f32v){0};
    memcpy(&to[whole], from + bytes - rest, rest);
  }
}

static void fetch_queries(const block *b, int vectors) {
  int64_t stride = b->query.vectors;
  for (int64_t v = 0; v < vectors; v++) {
    for (int i = 0; i < LANES; i++) // Spare lanes repeat the first row.
      fetch_words(b->spare + i * stride, &b->query,
                  b->query_rows[v * LANES + i < b->rows ? v * LANES + i : 0]);
    for (int64_t d = 0; d < qopt_ceil_div(stride, PER_WORD); d++)
      transpose_square(b->queries + d * LANES * BLOCK_VECTORS + v, BLOCK_VECTORS, b->spare + d,
                       stride);
  }
}

static void fetch_keys(f32v *to, const matrix key, const tile *t) {
  for (int64_t i = 0; i < qopt_round_up(t->count, STRIP); i++)
    fetch_words(to + i * key.vectors, &key,
                key.data + (t->first + qopt_min(i, t->count - 1)) * key.row_bytes);
}

static void fetch_values(f32v *to, const matrix *value, const tile *t) {
  int64_t words = qopt_ceil_div(t->count, PER_WORD);
  fetch_rows(to, value, t, 0, (int)words * PER_WORD, (rows_ahead){value, .count = 0});
  for (int64_t i = 0; PER_WORD == 2 && i < words; i++)
    for (int64_t d = 0, stride = value->vectors; d < stride; d++)
      to[i * stride + d] =
          (f32v)((u32v)to[2 * i * stride + d] >> 16 | (u32v)to[(2 * i + 1) * stride + d]);
}

typedef struct tile_words {
  f32v *keys, *values;
} tile_words;

/// Fetches the tile, unless an earlier block has left just these keys in its slot.
static tile_words words_of(block *b, const tile *t) {
  int64_t slot = qopt_min(t->first / TILE_KEYS, b->slots - 1);
  tile_words words = {b->keys + slot * TILE_KEYS * b->key.vectors,
                      b->values + slot * TILE_KEYS * b->value.vectors};
  if (slot == b->slots - 1 || b->kept_counts[slot] != t->count) {
    fetch_keys(words.keys, b->key, t);
    fetch_values(words.values, &b->value, t);
    b->kept_counts[slot] = t->count;
  }
  return words;
}

static void score_tile(const block *b, const tile *t, int vectors, const f32v *keys,
                       column *scores) {
  multiply(&(product){scores, (column *)b->queries, NULL, keys, qopt_round_up(t->count, STRIP),
                      b->key.vectors * LANES, qopt_ceil_div(b->key.columns, PER_WORD), 1},
           vectors);
}

static void add_tile(const block *b, const tile *t, int vectors, const f32v *values,
                     column *weights, const f32v *shrink) {
  multiply(&(product){(column *)b->sums, weights, shrink, values,
                      qopt_round_up(b->value.columns, STRIP), 1, qopt_ceil_div(t->count, PER_WORD),
                      b->value.vectors * LANES},
           vectors);
}

// ---- From scores to weights, for one vector of rows ----

static void add_bias(const block *b, const tile *t, int v, float scale, column *scores) {
  f32v rows[LANES][TILE_VECTORS], bias[LANES];
  for (int i = 0; i < LANES; i++)
    fetch_bias(rows[i], b, t, (int)qopt_min(v * LANES + i, b->rows - 1), t->count);
  for (int key = 0; key < t->count; key++) {
    if (key % LANES == 0)
      transpose_square(bias, 1, &rows[0][key / LANES], TILE_VECTORS);
    scores[key][v] = scores[key][v] * scale + bias[key % LANES];
  }
}

/// Scales and masks the scores, and returns their largest.
static f32v mask_scores(const block *b, const tile *t, int v, column *scores) {
  float scale = (float)b->call->scale;
  if (t->has_bias) {
    add_bias(b, t, v, scale, scores);
    scale = 1;
  }
  const f32v hidden = splat_float(-INFINITY);
  f32v peak = hidden, other_peak = hidden;
  for (int half = 0; half < t->count; half += 32) {
    u32v visible = splat(UINT32_MAX);
    if (t->hides_some) {
      const char *words = (const char *)&t->visible[(ptrdiff_t)v * LANES];
      f32v a = (f32v)load(words), z = (f32v)load(words + sizeof a);
      visible = (u32v)(half ? odds(a, z) : evens(a, z));
    }
    for (int key = half, end = (int)qopt_min(half + 32, t->count); key < end;
         key++, visible >>= 1) {
      scores[key][v] = choose_float((visible & 1) != 0, scores[key][v] * scale, hidden);
      f32v latest = larger(scores[key][v], other_peak); // Two chains hide the latency.
      other_peak = peak;
      peak = latest;
    }
  }
  return larger(peak, other_peak);
}

/// Replaces the scores with words of weights, and returns by what the old sums shrink.
static f32v weigh_rows(const block *b, const tile *t, int v, softmax *s, column *scores) {
  f32v shrink, shift = raise_peak(s, mask_scores(b, t, v, scores), &shrink), total = {0};
  if (t->count % 2 == 1)
    scores[t->count][v] = splat_float(-INFINITY);
  for (int key = 0, count = t->count; key < count; key += 2) {
    f32v even = exponential(scores[key][v] - shift), odd = exponential(scores[key + 1][v] - shift);
    total += even + odd;
    if (PER_WORD == 2) {
      scores[key / 2][v] = pair(even, odd);
    } else {
      scores[key][v] = even;
      scores[key + 1][v] = odd;
    }
  }
  s->total += total;
  return shrink;
}

static void write_rows(const block *b, int v, f32v factor) {
  column *sums = (column *)b->sums;
  int64_t stride = b->value.vectors;
  for (int64_t d = 0; d < stride * LANES; d++)
    sums[d][v] *= factor;
  for (int64_t d = 0; d < stride; d++)
    transpose_square(b->spare + d, stride, &sums[d * LANES][v], BLOCK_VECTORS);
  for (int i = 0; i < LANES && v * LANES + i < b->rows; i++)
    memcpy(b->out_rows[v * LANES + i], b->spare + i * stride, b->value.columns * sizeof(float));
}

static void attend_in_tiles(block *b) {
  int vectors = (int)qopt_ceil_div(b->rows, LANES);
  softmax states[BLOCK_VECTORS];
  for (int v = 0; v < BLOCK_VECTORS; v++)
    states[v] = (softmax){splat_float(-INFINITY)};
  fetch_queries(b, vectors);
  memset(b->sums, 0, b->value.vectors * LANES * sizeof(column));

  for (tile t = {0}; next_tile(b, &t);) {
    column scores[TILE_KEYS], shrink;
    tile_words words = words_of(b, &t);
    score_tile(b, &t, vectors, words.keys, scores);
    for (int v = 0; v < vectors; v++)
      shrink[v] = weigh_rows(b, &t, v, &states[v], scores);
    add_tile(b, &t, vectors, words.values, scores, shrink);
  }
  for (int v = 0; v < vectors; v++)
    write_rows(b, v, normalizer(b, states[v].total));
}
