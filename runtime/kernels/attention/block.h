// A block of rows and a tile of keys: finding them, fetching them, and which keys each row sees.
#pragma once

#include "runtime/kernels/attention/kernel.h"
#include "runtime/kernels/attention/lanes.h"

enum {
  TILE_KEYS = 64, ///< So that the keys that a row sees are the bits of one word.
  TILE_VECTORS = TILE_KEYS / LANES,
  BLOCK_VECTORS = REGISTERS == 32 ? 4 : 3,
  BLOCK_ROWS = BLOCK_VECTORS * LANES,
  MAX_SLOTS = 32,
};

/// An operand's matrix for one head.
typedef struct matrix {
  const qopt_codec *codec;
  const char *data;
  int64_t row_bytes, columns;
  int64_t vectors; ///< How many vectors a row takes as f32.
  float scale, zero_point;
} matrix;

typedef struct block {
  const qopt_attention_call *call;
  int rows;
  matrix query, key, value, mask; ///< The first and the last have their rows below.
  const char *query_rows[BLOCK_ROWS], *mask_rows[BLOCK_ROWS];
  int64_t positions[BLOCK_ROWS], last_position;
  float *out_rows[BLOCK_ROWS];
  int64_t first_key, end_key; ///< All keys, or one section of them.
  /// In the worker's workspace. The regime decides how `queries` and `sums` are laid out.
  f32v *queries, *sums, *keys, *values, *spare;
  /// `keys` and `values` have room for this many tiles. All but the last are kept for the next
  /// block, and `kept_counts` says how many keys of its head they hold.
  int64_t slots;
  uint8_t kept_counts[MAX_SLOTS];
} block;

typedef struct tile {
  int64_t first;
  int count;       ///< Up to the last key that some row sees; 0 if there is none.
  bool hides_some; ///< Some row does not see one of those keys.
  bool has_bias;   ///< The mask has numbers other than 0 and -Inf.
  uint64_t visible[BLOCK_ROWS];
} tile;

static matrix matrix_of(const qopt_attention_operand *operand, int64_t columns) {
  bool is_bool = !operand->data || operand->format == QOPT_BOOL;
  const qopt_codec *codec = qopt_codec_of(is_bool ? QOPT_U8 : (qopt_format)operand->format);
  return (matrix){codec,
                  operand->data,
                  operand->row_stride * codec->bits / 8,
                  columns,
                  qopt_ceil_div(columns, LANES),
                  operand->scale ? *operand->scale : 1,
                  operand->zero_point ? *operand->zero_point : 0};
}

static const char *row_of(const qopt_attention_operand *operand, const matrix *m, int64_t batch,
                          int64_t head, int64_t row) {
  int64_t index = batch * operand->batch_stride + head * operand->head_stride;
  return operand->data
             ? (const char *)operand->data + index * (m->codec->bits / 8) + row * m->row_bytes
             : NULL;
}

// ---- Fetching ----

enum { CACHE_LINE = 64 };

/// The last columns, which fill no vector. They are rare, so every caller shares one copy.
__attribute__((noinline)) static void fetch_tail(f32v *to, matrix m, const char *from,
                                                 int64_t first, int64_t end) {
  *to = (f32v){0};
  for (int64_t i = first; i < end; i++)
    (*to)[i - first] = (qopt_value_at(m.codec, from, i) - m.zero_point) * m.scale;
}

/// Writes whole vectors of f32 values, with zeros after the last column.
INLINE void fetch_row(f32v *to, const matrix *m, const char *from, int64_t columns) {
  int64_t whole = columns / LANES;
  if (m->codec->format == QOPT_BF16) {
    for (int64_t i = 0; i < whole; i++)
      to[i] = (f32v)(load_u16(from + i * LANES * 2) << 16);
  } else if (m->codec->format == QOPT_F32) {
    for (int64_t i = 0; i < whole; i++)
      to[i] = (f32v)load(from + i * LANES * 4);
  } else {
    for (int64_t i = 0, step = LANES * m->codec->bits / 8; i < whole; i++)
      to[i] = (load_values(m->codec, from + i * step) - m->zero_point) * m->scale;
  }
  if (columns % LANES != 0)
    fetch_tail(to + whole, *m, from, whole * LANES, columns);
}

/// One shared copy of fetch_row, for the callers that are not worth a copy of their own.
__attribute__((noinline)) static void fetch_lone_row(f32v *to, const matrix *m, const char *from,
                                                     int64_t columns) {
  fetch_row(to, m, from, columns);
}

/// Rows of keys or values that are needed next. A cache that was last read a whole model ago comes
/// from memory, so each row that is fetched asks for one of these.
typedef struct rows_ahead {
  const matrix *of;
  int64_t first, count;
} rows_ahead;

/// Fetches `count` of the tile's rows from `begin` on. Those past its end are zeros.
static void fetch_rows(f32v *to, const matrix *m, const tile *t, int begin, int count,
                       rows_ahead ahead) {
  const matrix local = *m;
  const int64_t ahead_bytes = ahead.of->columns * ahead.of->codec->bits / 8;
  const int64_t end = qopt_min(begin + count, t->count);
  for (int64_t row = begin; row < end; row++, to += local.vectors) {
    for (int64_t at = 0; row < ahead.count && at < ahead_bytes; at += CACHE_LINE)
      __builtin_prefetch(ahead.of->data + (ahead.first + row) * ahead.of->row_bytes + at, 0, 2);
    fetch_row(to, &local, local.data + (t->first + row) * local.row_bytes, local.columns);
  }
  if (end < begin + count)
    memset(to, 0, (begin + count - end) * local.vectors * sizeof *to);
}

/// The mask's numbers for one row of the tile.
static void fetch_bias(f32v *to, const block *b, const tile *t, int row, int count) {
  fetch_lone_row(to, &b->mask, b->mask_rows[row] + t->first * (b->mask.codec->bits / 8), count);
}

// ---- Visibility ----

INLINE uint64_t low_bits(int64_t count) {
  return count <= 0 ? 0 : count >= 64 ? UINT64_MAX : (UINT64_C(1) << count) - 1;
}

static uint64_t unmasked_keys(const block *b, tile *t, int row, int count) {
  if (b->mask.codec->is_integer)
    return true_bytes(b->mask_rows[row] + t->first, count);
  f32v bias[TILE_VECTORS];
  fetch_bias(bias, b, t, row, count);
  uint64_t bits = 0, nonzero = 0;
  for (int i = 0; i * LANES < count; i++) {
    bits |= lane_bits(bias[i] != -INFINITY) << i * LANES;
    nonzero |= lane_bits(bias[i] != 0) << i * LANES;
  }
  t->has_bias |= (bits & nonzero) != 0;
  return bits & low_bits(count);
}

/// Moves `t` on to the next tile of which some row sees a key. It starts at the block's first key,
/// and is otherwise zeroed.
static bool next_tile(const block *b, tile *t) {
  const qopt_attention_call *call = b->call;
  int64_t end = call->is_causal ? qopt_min(b->end_key, b->last_position + 1) : b->end_key;
  for (t->first += t->count ? TILE_KEYS : 0; t->first < end; t->first += TILE_KEYS) {
    int count = (int)qopt_min(TILE_KEYS, end - t->first);
    uint64_t some = 0, all = UINT64_MAX, unmasked = low_bits(count);
    t->has_bias = false;
    for (int row = 0; row < b->rows; row++) {
      if (b->mask_rows[row] && (row == 0 || b->mask_rows[row] != b->mask_rows[row - 1]))
        unmasked = unmasked_keys(b, t, row, count);
      t->visible[row] =
          call->is_causal ? unmasked & low_bits(b->positions[row] + 1 - t->first) : unmasked;
      some |= t->visible[row];
      all &= t->visible[row];
    }
    if (some) {
      t->count = 64 - __builtin_clzll(some);
      t->hides_some = all != low_bits(t->count);
      return true;
    }
  }
  return false;
}

// ---- The running softmax ----

/// For each lane: the largest score so far, and the sum of e^(score - that).
typedef struct softmax {
  f32v peak, total;
} softmax;

/// Raises the peak. Returns what to subtract from new scores, and by what old sums shrink.
INLINE f32v raise_peak(softmax *s, f32v peak, f32v *shrink) {
  peak = larger(peak, s->peak);
  f32v shift = choose_float(peak == -INFINITY, (f32v){0}, peak);
  *shrink = exponential(s->peak - shift);
  s->total *= *shrink;
  s->peak = peak;
  return shift;
}

/// What turns weighted sums into results.
INLINE f32v normalizer(const block *b, f32v total) {
  return choose_float(total == 0, splat_float(b->call->nan_if_hidden ? NAN : 0), 1 / total);
}
