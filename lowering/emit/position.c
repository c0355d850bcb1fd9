#include "lowering/emit/position.h"

#include "lowering/emit/formats.h"
#include "lowering/target/hooks.h"
#include "runtime/memory.h"

static MlirValue dim_like(qopt_emitter *e, MlirValue like, qopt_dim dim) {
  MlirValue scalar = emit_dim(e, dim);
  return lanes_of(like) ? emit_splat(e, scalar, lanes_of(like)) : scalar;
}

MlirValue emit_index_div(qopt_emitter *e, MlirValue index, qopt_dim length) {
  if (length == 1 || length == 0)
    return index;
  MlirValue divisor = dim_like(e, index, length);
  if (!qopt_dim_is_static(length))
    divisor = emit_max(e, divisor, int_like(e, index, 1));
  return emit_div(e, index, divisor);
}

MlirValue emit_index_mul(qopt_emitter *e, MlirValue index, qopt_dim factor) {
  return factor == 1 ? index : emit_mul(e, index, dim_like(e, index, factor));
}

MlirValue emit_index_mod(qopt_emitter *e, MlirValue index, qopt_dim length) {
  return emit_sub(e, index, emit_index_mul(e, emit_index_div(e, index, length), length));
}

MlirValue emit_each_index(qopt_emitter *e, const qopt_position *at) {
  if (qopt_present(at->each))
    return at->each;
  return emit_add(e, emit_splat(e, at->first, at->lanes),
                  emit_index_mul(e, emit_lane_numbers(e, e->i64, at->lanes), at->step));
}

/// The shortest line that the lanes are known not to cross. An aligned vector is such a line
/// itself.
static qopt_dim finest_line(const qopt_position *at) {
  return at->is_aligned && at->line && qopt_dim_divides(at->lanes, at->line) ? at->lanes : at->line;
}

bool qopt_stays_within(const qopt_position *at, qopt_dim length) {
  if (qopt_present(at->each))
    return false;
  return at->step == 0 || at->lanes == 1 ||
         (at->step == 1 && qopt_dim_divides(finest_line(at), length));
}

static MlirValue apply_map(qopt_emitter *e, MlirValue index, const qopt_index_map *map) {
  MlirValue sum = dim_like(e, index, map->offset);
  for (int i = map->count - 1; i >= 0; i--) {
    struct qopt_map_axis axis = map->axes[i];
    if (axis.stride != 0) {
      MlirValue coordinate = i > 0 ? emit_index_mod(e, index, axis.length) : index;
      sum = emit_add(e, sum,
                     emit_index_mul(e, emit_index_div(e, coordinate, axis.block), axis.stride));
    }
    if (i > 0)
      index = emit_index_div(e, index, axis.length);
  }
  return sum;
}

/// Works out the line and alignment of the lanes after the map. They must be consecutive, and stay
/// on its last axis, whose stride is 1.
static void carry_facts(const qopt_position *at, const qopt_index_map *map, qopt_position *to) {
  qopt_dim length = map->count > 1 ? map->axes[map->count - 1].length : 0, jumps = 0;
  for (int i = 0; i < map->count - 1; i++)
    jumps = qopt_dim_gcd(jumps, map->axes[i].stride);
  qopt_dim common = qopt_dim_gcd(qopt_dim_gcd(jumps, length), map->offset), line = finest_line(at);
  to->is_even = at->is_even && qopt_dim_divides(2, common);
  if (qopt_dim_divides(line, common)) {
    to->line = line;
    to->is_aligned = at->is_aligned;
  } else if (jumps != 0 && qopt_dim_at_most(qopt_dim_add(map->offset, length), jumps)) {
    to->line = jumps;
    to->is_aligned = at->is_aligned && qopt_dim_divides(at->lanes, map->offset) &&
                     (line == length || line == at->lanes);
  }
}

/// Finds the step of the mapped lanes. False if they are not evenly spaced, for all we know.
static bool map_step(const qopt_position *at, const qopt_index_map *map, qopt_position *to) {
  if (qopt_present(at->each))
    return false;
  if (at->step == 0 || at->lanes == 1 || map->count == 0)
    return true;
  int along = map->count - 1;
  qopt_dim step = at->step;
  for (; along > 0 && qopt_dim_divides(map->axes[along].length, step); along--)
    step = qopt_dim_exact_div(step, map->axes[along].length);
  struct qopt_map_axis axis = map->axes[along];
  bool is_last = along == map->count - 1;
  if (along > 0 && !(is_last && qopt_stays_within(at, axis.length)))
    return false;
  if (axis.block > 1)
    return is_last && (qopt_stays_within(at, axis.block) ||
                       (at->step == 1 && at->is_aligned && at->line == axis.length &&
                        axis.block % at->lanes == 0));
  to->step = qopt_dim_mul(step, axis.stride);
  if (at->step == 1 && to->step == 1)
    carry_facts(at, map, to);
  return true;
}

qopt_position emit_mapped(qopt_emitter *e, const qopt_position *at, const qopt_index_map *map) {
  qopt_position to = {at->lanes, at->mask, .is_local = at->is_local};
  if (map_step(at, map, &to))
    to.first = apply_map(e, at->first, map);
  else
    to.each = apply_map(e, emit_each_index(e, at), map);
  return to;
}

qopt_dim qopt_line_through(const qopt_index_map *map, qopt_dim source_line) {
  if (map->count == 0)
    return 0;
  struct qopt_map_axis last = map->axes[map->count - 1];
  qopt_dim line = map->count > 1 || last.block > 1 ? last.length : 0;
  if (last.block > 1) // Aligned vectors never straddle a block that is a multiple of their width.
    return last.block % QOPT_MAX_LANES == 0 ? line : qopt_dim_gcd(line, last.block);
  if (last.stride != 1 || source_line == 0)
    return line;
  bool fits_whole = line != 0 && (qopt_dim_at_most(qopt_dim_add(map->offset, line), source_line) ||
                                  (qopt_dim_divides(QOPT_MAX_LANES, source_line) &&
                                   qopt_dim_divides(QOPT_MAX_LANES, map->offset)));
  return fits_whole ? line : qopt_dim_gcd(qopt_dim_gcd(line, source_line), map->offset);
}

// ---- Loads and stores ----

static bool is_contiguous(const qopt_position *at) {
  return !qopt_present(at->each) && (at->step == 1 || at->lanes == 1);
}

static bool starts_bytes(const qopt_position *at) {
  return is_contiguous(at) && at->is_even && at->lanes > 1;
}

static MlirValue mask_of_pairs(qopt_emitter *e, const qopt_position *at) {
  return qopt_present(at->mask) ? emit_take_lanes(e, at->mask, at->mask, 0, 2, at->lanes / 2)
                                : at->mask;
}

/// Whether the lanes lie side by side at a multiple of their size, which lets a GPU move them as
/// one.
static bool is_aligned_in_memory(const qopt_emitter *e, const qopt_position *at) {
  return e->has_aligned_buffers && is_contiguous(at) && !qopt_present(at->mask) && at->is_aligned &&
         finest_line(at) == at->lanes;
}

static MlirValue load_vector(qopt_emitter *e, MlirType type, MlirValue address, MlirValue mask,
                             const qopt_position *at) {
  return is_aligned_in_memory(e, at) && !lanes_of(address) ? emit_load_aligned(e, type, address)
                                                           : emit_load(e, type, address, mask);
}

/// The element or byte `index`, which is a scalar or a vector, in each lane.
static MlirValue load_elements(qopt_emitter *e, MlirValue buffer, MlirType element, MlirValue index,
                               const qopt_position *at) {
  MlirValue address = emit_address(e, buffer, element, index);
  if (qopt_is_uniform(at))
    return emit_splat(e, emit_load(e, element, address, QOPT_NO_VALUE), at->lanes);
  return load_vector(e, vector_of(element, at->lanes), address, at->mask, at);
}

static MlirValue load_nibbles(qopt_emitter *e, MlirValue buffer, const qopt_position *at) {
  if (starts_bytes(at)) {
    MlirValue address = emit_address(e, buffer, e->i8, emit_index_div(e, at->first, 2));
    MlirValue bytes =
        load_vector(e, vector_of(e->i8, at->lanes / 2), address, mask_of_pairs(e, at), at);
    return emit_interleave(e, bytes, emit_with(e, "arith.shrui", bytes, 4));
  }
  MlirValue each = emit_each_index(e, at);
  MlirValue bytes = load_elements(e, buffer, e->i8,
                                  emit_index_div(e, qopt_is_uniform(at) ? at->first : each, 2), at);
  MlirValue shift = emit_with(e, "arith.shli", emit_with(e, "arith.andi", each, 1), 2);
  return emit_binary(e, "arith.shrui", bytes, emit_resize(e, shift, e->i8, false));
}

MlirValue emit_load_at(qopt_emitter *e, MlirValue buffer, qopt_format format,
                       const qopt_position *at) {
  if (qopt_format_bits(format) == 4)
    return emit_from_memory(e, load_nibbles(e, buffer, at), format);
  MlirValue index = is_contiguous(at) || qopt_is_uniform(at) ? at->first : emit_each_index(e, at);
  return emit_from_memory(e, load_elements(e, buffer, memory_type(e, format), index, at), format);
}

static void store_nibbles(qopt_emitter *e, MlirValue codes, MlirValue buffer,
                          const qopt_position *at) {
  MlirValue address = emit_address(e, buffer, e->i8, emit_index_div(e, at->first, 2));
  if (starts_bytes(at) && is_aligned_in_memory(e, at) && e->target->hooks->pack_nibbles) {
    emit_store_aligned(e, e->target->hooks->pack_nibbles(e, emit_resize(e, codes, e->i32, false)),
                       address);
    return;
  }
  if (starts_bytes(at)) {
    if (qopt_present(at->mask))
      codes = emit_select(e, at->mask, codes, int_like(e, codes, 0));
    MlirValue pairs = emit_bits_as(e, codes, vector_of(e->i16, at->lanes / 2));
    pairs = emit_binary(e, "arith.ori", pairs, emit_with(e, "arith.shrui", pairs, 4));
    emit_store(e, emit_resize(e, pairs, e->i8, false), address, mask_of_pairs(e, at));
    return;
  }
  MlirValue code = emit_lane(e, codes, 0);
  MlirValue is_high = emit_resize(e, at->first, e->i1, false);
  MlirValue low = emit_load(e, e->i8, address, QOPT_NO_VALUE);
  MlirValue both = emit_binary(e, "arith.ori", low, emit_with(e, "arith.shli", code, 4));
  emit_store(e, emit_select(e, is_high, both, code), address, QOPT_NO_VALUE);
}

void emit_store_at(qopt_emitter *e, MlirValue x, MlirValue buffer, qopt_format format,
                   const qopt_position *at) {
  MlirValue stored = emit_to_memory(e, x, format);
  if (qopt_format_bits(format) == 4) {
    store_nibbles(e, stored, buffer, at);
    return;
  }
  MlirValue index = is_contiguous(at) ? at->first : emit_each_index(e, at);
  MlirValue address = emit_address(e, buffer, element_of(stored), index);
  if (is_aligned_in_memory(e, at))
    emit_store_aligned(e, stored, address);
  else
    emit_store(e, stored, address, at->mask);
}

void emit_prefetch_elements(qopt_emitter *e, MlirValue buffer, qopt_format format, MlirValue first,
                            int count) {
  for (int i = 0; i < count; i += QOPT_ALIGNMENT / (int)qopt_format_bytes(format, 1))
    emit_prefetch(
        e, emit_address(e, buffer, memory_type(e, format), emit_with(e, "arith.addi", first, i)));
}
