// The regime for a few rows, as in decoding one token. Lanes run along a row's depth.
#pragma once

#include "runtime/kernels/attention/block.h"

enum { CACHE_LINE = 64 };

/// A cache that was last read a whole model ago comes from memory.
static void prefetch_rows(const matrix *m, int64_t first, int64_t count) {
  int64_t bytes = m->columns * m->codec->bits / 8;
  for (int64_t row = first; row < first + count; row++)
    for (int64_t at = 0; at < bytes; at += CACHE_LINE)
      __builtin_prefetch(m->data + row * m->row_bytes + at);
}

/// One query against LANES keys.
INLINE f32v score_keys(const f32v *query, const f32v *keys, int64_t vectors) {
  f32v sums[LANES] = {0};
  for (int64_t d = 0; d < vectors; d++)
    UNROLL
  for (int i = 0; i < LANES; i++)
    sums[i] = multiply_add(query[d], keys[i * vectors + d], sums[i]);
  return sums_of_lanes(sums);
}

/// Turns the row's scores into weights, and returns by what its old sums shrink.
static f32v weigh_row(const block *b, const tile *t, int row, softmax *s, f32v *weights) {
  int vectors = (int)qopt_ceil_div(t->count, LANES);
  f32v bias[TILE_VECTORS], peak = splat_float(-INFINITY), shrink;
  if (t->has_bias)
    fetch_bias(bias, b, t, row, t->count);
  for (int64_t i = 0; i < vectors; i++) {
    f32v scores = score_keys(b->queries + row * b->key.vectors,
                             b->keys + i * LANES * b->key.vectors, b->key.vectors);
    scores = scores * (float)b->call->scale + (t->has_bias ? bias[i] : (f32v){0});
    u32v is_visible = splat((uint32_t)(t->visible[row] >> i * LANES)) >> (u32v){LANE_NUMBERS} & 1;
    weights[i] = choose_float(is_visible != 0, scores, splat_float(-INFINITY));
    peak = larger(weights[i], peak);
  }
  f32v shift = raise_peak(s, largest_lane(peak), &shrink);
  for (int i = 0; i < vectors; i++) {
    weights[i] = exponential(weights[i] - shift);
    s->total += weights[i];
  }
  return shrink;
}

static void add_values(const block *b, const tile *t, const float *weights, f32v shrink,
                       f32v *sums) {
  enum { CHAINS = 4 };
  int64_t vectors = b->value.vectors;
  for (int64_t d = 0; d < vectors; d++) {
    f32v chains[CHAINS] = {sums[d] * shrink};
    for (int key = 0; key < t->count; key += CHAINS)
      UNROLL
    for (int i = 0; i < CHAINS; i++)
      chains[i] = multiply_add(splat_float(weights[key + i]), b->values[(key + i) * vectors + d],
                               chains[i]);
    sums[d] = (chains[0] + chains[1]) + (chains[2] + chains[3]);
  }
}

/// Runs each row's softmax over the block's keys, and sets `sums` to its weighted sums of values.
/// Returns false, having written nothing, if no row sees a key.
static bool weigh_keys(const block *b, softmax *states, f32v *sums) {
  tile t = {b->first_key};
  if (!next_tile(b, &t))
    return false;
  for (int row = 0; row < b->rows; row++) {
    states[row] = (softmax){splat_float(-INFINITY)};
    fetch_row(b->queries + row * b->query.vectors, &b->query, b->query_rows[row], b->query.columns);
  }
  memset(sums, 0, b->rows * b->value.vectors * sizeof(f32v));

  do {
    int64_t padded = qopt_round_up(t.count, LANES), next = t.first + TILE_KEYS;
    if (t.first == b->first_key)
      prefetch_rows(&b->value, t.first, t.count);
    fetch_tile(b->keys, &b->key, &t, padded);
    fetch_tile(b->values, &b->value, &t, padded);
    int64_t ahead = t.count == TILE_KEYS ? qopt_min(TILE_KEYS, b->call->keys - next) : 0;
    int64_t share = qopt_ceil_div(ahead, b->rows);
    for (int row = 0; row < b->rows; row++) {
      int64_t count = qopt_min(share, ahead - row * share);
      f32v weights[TILE_VECTORS];
      prefetch_rows(&b->key, next + row * share, count);
      f32v shrink = weigh_row(b, &t, row, &states[row], weights);
      prefetch_rows(&b->value, next + row * share, count);
      add_values(b, &t, (const float *)weights, shrink, sums + row * b->value.vectors);
    }
  } while (next_tile(b, &t));
  return true;
}

/// Divides the row's weighted sums by the sum of its weights, which is in every lane of `total`.
static void write_row(const block *b, int row, f32v *sums, f32v total) {
  f32v factor = normalizer(b, total);
  for (int64_t d = 0; d < b->value.vectors; d++)
    sums[d] *= factor;
  memcpy(b->out_rows[row], sums, b->value.columns * sizeof(float));
}

static void attend_streaming(const block *b) {
  softmax states[QOPT_MAX_STREAM_QUERIES];
  bool sees_keys = weigh_keys(b, states, b->sums);
  if (!sees_keys)
    memset(b->sums, 0, b->rows * b->value.vectors * sizeof(f32v));
  for (int row = 0; row < b->rows; row++)
    write_row(b, row, b->sums + row * b->value.vectors,
              sees_keys ? sum_of_lanes(states[row].total) : (f32v){0});
}

// ---- Sections of keys ----

static void attend_to_section(const block *b, qopt_attention_section *to) {
  softmax states[QOPT_MAX_STREAM_QUERIES];
  to->is_empty = !weigh_keys(b, states, (f32v *)to->sums);
  for (int row = 0; row < b->rows && !to->is_empty; row++) {
    to->peaks[row] = states[row].peak[0];
    to->totals[row] = sum_of_lanes(states[row].total)[0];
  }
}

/// Adds up `count` sections in order, as the running softmax does with tiles. Each takes `bytes`.
static void merge_sections(const block *b, const uint8_t *sections, int64_t count, int64_t bytes) {
  const int64_t vectors = b->value.vectors;
  softmax states[QOPT_MAX_STREAM_QUERIES];
  for (int row = 0; row < b->rows; row++)
    states[row] = (softmax){splat_float(-INFINITY)};
  memset(b->sums, 0, b->rows * vectors * sizeof(f32v));
  for (int64_t i = 0; i < count; i++) {
    const qopt_attention_section *section = (const void *)(sections + i * bytes);
    // Other cores wrote the sections, so their cache misses must overlap.
    for (int64_t at = 0; i + 1 < count && at < bytes; at += CACHE_LINE)
      __builtin_prefetch(sections + (i + 1) * bytes + at);
    for (int row = 0; row < b->rows && !section->is_empty; row++) {
      const f32v peak = splat_float(section->peaks[row]);
      const f32v *added = (const f32v *)section->sums + row * vectors;
      f32v *sums = b->sums + row * vectors, shrink;
      f32v weight = exponential(peak - raise_peak(&states[row], peak, &shrink));
      states[row].total += weight * section->totals[row];
      for (int64_t d = 0; d < vectors; d++)
        sums[d] = multiply_add(weight, added[d], sums[d] * shrink);
    }
  }
  for (int row = 0; row < b->rows; row++)
    write_row(b, row, b->sums + row * vectors, states[row].total);
}
