// Which elements of a tensor a vector's lanes stand for, and how views move them.
//
// A view splits a flat index into coordinates. When the lanes are known to stay within one line of
// the view, that takes one scalar division, and the access stays contiguous or becomes a splat.
// Otherwise every lane is divided, and gathered. So lines decide speed, never correctness.
#pragma once

#include "dialect/access.h"
#include "lowering/emit/emit.h"

typedef struct qopt_position {
  int lanes;
  MlirValue mask; ///< Null if all lanes are active. Lane 0 always is, unless `each` is set.

  MlirValue first; ///< Lane i is element first + i * step,
  qopt_dim step;
  MlirValue each; ///< unless this vector gives every lane's element.

  // What is known when step is 1:
  qopt_dim line;   ///< The active lanes do not cross a multiple of this. 0 if nothing is known.
  bool is_aligned; ///< `first` lies a whole number of vectors into its line.
  bool is_even;    ///< `first` is even, so it starts a byte of 4-bit elements.

  bool is_local; ///< The elements belong to the rows that the kernel is working on.
} qopt_position;

/// A range of rows or elements.
typedef struct qopt_range {
  MlirValue begin, end;
  qopt_dim multiple; ///< Both ends are multiples of this,
  qopt_dim length;   ///< and they are this far apart; QOPT_DIM_INVALID if that varies.
} qopt_range;

static inline bool qopt_is_uniform(const qopt_position *at) {
  return !qopt_present(at->each) && at->step == 0;
}
/// Whether the lanes are known not to cross a multiple of `length`.
bool qopt_stays_within(const qopt_position *at, qopt_dim length);
/// Every lane's element, as a vector of i64.
MlirValue emit_each_index(qopt_emitter *e, const qopt_position *at);

/// Divides a scalar or vector index by a length, which may be zero only if nothing is then read.
MlirValue emit_index_div(qopt_emitter *e, MlirValue index, qopt_dim length);
MlirValue emit_index_mul(qopt_emitter *e, MlirValue index, qopt_dim factor);
MlirValue emit_index_mod(qopt_emitter *e, MlirValue index, qopt_dim length);

qopt_position emit_mapped(qopt_emitter *e, const qopt_position *at, const qopt_index_map *map);
/// The line that keeps `map` cheap, if its source needs `source_line`. 0 stands for no need.
qopt_dim qopt_line_through(const qopt_index_map *map, qopt_dim source_line);

/// Loads or stores the elements of a dense buffer, to or from the registers of formats.h.
MlirValue emit_load_at(qopt_emitter *e, MlirValue buffer, qopt_format format,
                       const qopt_position *at);
/// 4-bit elements must be consecutive and start a byte, or come one lane at a time in order.
void emit_store_at(qopt_emitter *e, MlirValue x, MlirValue buffer, qopt_format format,
                   const qopt_position *at);

/// Asks for `count` elements of at least a byte, which may lie past the buffer's end.
void emit_prefetch_elements(qopt_emitter *e, MlirValue buffer, qopt_format format, MlirValue first,
                            int count);

/// No vector has more lanes.
enum { QOPT_MAX_LANES = 32 };
