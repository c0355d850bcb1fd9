#include "lowering/cpu/sweep.h"

#include "lowering/emit/formats.h"
#include "lowering/emit/reduce.h"

/// The lanes of a vector for runs of `length` elements. A length of 0 stands for long runs.
static int lanes_for(const qopt_target *target, qopt_dim length) {
  int lanes = target->sweep_lanes;
  while (length != 0 && lanes / 2 >= length)
    lanes /= 2;
  bool half_fits = length > lanes && length < 8 * lanes && length % lanes == lanes / 2;
  return half_fits ? lanes / 2 : lanes;
}

typedef struct sweeper sweeper;
typedef void (*vector_fn)(sweeper *s, const qopt_position *at);

struct sweeper {
  qopt_puller *p;
  qopt_emitter *e;
  const qopt_sweep *sweep;
  int lanes;
  MlirValue *totals; ///< stb_ds array: a variable for each reduction.
  /// A long f32 sum moves its total into an f64 variable every `period` steps, or its error would
  /// grow with its length. Otherwise `period` is 0.
  int64_t period;
  MlirValue steps, *wide_totals;
};

// ---- Loops over elements ----

static qopt_range scale_range(qopt_emitter *e, qopt_range rows, qopt_dim length) {
  return (qopt_range){emit_index_mul(e, rows.begin, length), emit_index_mul(e, rows.end, length),
                      qopt_dim_mul(rows.multiple, length), qopt_dim_mul(rows.length, length)};
}

static MlirValue first_lanes(qopt_emitter *e, MlirValue count, int lanes) {
  // With AVX-512, LLVM 22 turns a narrowing store under a constant mask of one lane into a scalar
  // store of the wide type, which runs past the buffer. So it must not see the count.
  if (e->target->has_mask_registers)
    count = emit_opaque(e, count);
  return emit_compare(e, QOPT_CMPI_LT, emit_lane_numbers(e, e->i32, lanes),
                      emit_splat(e, emit_resize(e, count, e->i32, false), lanes));
}

/// Visits a run as whole vectors, and then a masked one. `at` has the facts that hold for them all.
static void each_vector(sweeper *s, qopt_range run, qopt_position at, vector_fn visit) {
  qopt_emitter *e = s->e;
  bool is_static = run.length < QOPT_DIM_INVALID;
  bool has_tail = !qopt_dim_divides(s->lanes, is_static ? run.length : run.multiple);
  MlirValue length =
      run.length != QOPT_DIM_INVALID ? emit_dim(e, run.length) : emit_sub(e, run.end, run.begin);
  MlirValue whole = has_tail ? emit_with(e, "arith.andi", length, -s->lanes) : length;
  at.lanes = s->lanes;
  at.step = 1;
  at.is_even = s->lanes > 1 && qopt_dim_divides(2, run.multiple);
  at.is_local = s->sweep->is_local;

  if (!is_static || run.length >= s->lanes) {
    qopt_scope loop = emit_for(e, emit_i64(e, 0), whole, s->lanes);
    at.first = emit_add(e, run.begin, loop.index);
    visit(s, &at);
    emit_end(e, loop);
  }
  if (has_tail) {
    qopt_scope tail = emit_if(e, emit_compare(e, QOPT_CMPI_LT, whole, length));
    at.first = emit_add(e, run.begin, whole);
    at.mask = first_lanes(e, emit_sub(e, length, whole), s->lanes);
    visit(s, &at);
    emit_end(e, tail);
  }
}

/// Visits a range so that no vector crosses a multiple of `line`.
static void each_line(sweeper *s, qopt_range range, qopt_dim line, vector_fn visit) {
  qopt_emitter *e = s->e;
  bool has_whole_vectors = qopt_dim_divides(s->lanes, qopt_dim_gcd(range.multiple, line));
  if (line == 0 || (has_whole_vectors && line == s->lanes)) {
    each_vector(s, range,
                (qopt_position){.line = has_whole_vectors ? s->lanes : 0, .is_aligned = true},
                visit);
    return;
  }
  if (has_whole_vectors && range.length == range.multiple && qopt_dim_divides(range.length, line)) {
    each_vector(s, range, (qopt_position){.line = line, .is_aligned = true}, visit);
    return;
  }
  bool has_whole_lines = qopt_dim_divides(line, range.multiple);
  MlirValue last =
      has_whole_lines ? range.end : emit_add(e, range.end, emit_dim(e, qopt_dim_sub(line, 1)));
  qopt_scope loop =
      emit_for(e, emit_index_div(e, range.begin, line), emit_index_div(e, last, line), 1);
  qopt_range run = {emit_index_mul(e, loop.index, line), .multiple = line, .length = line};
  run.end = emit_add(e, run.begin, emit_dim(e, line));
  if (!has_whole_lines)
    run = (qopt_range){emit_max(e, run.begin, range.begin), emit_min(e, run.end, range.end),
                       qopt_dim_gcd(range.multiple, line), QOPT_DIM_INVALID};
  each_vector(s, run,
              (qopt_position){.line = line, .is_aligned = has_whole_lines || has_whole_vectors},
              visit);
  emit_end(e, loop);
}

// ---- Reductions ----

static MlirOperation reduce_op(const sweeper *s, ptrdiff_t index) {
  return qopt_producer(s->p->schedule->homes[s->sweep->reduces[index]].value);
}

static MlirType total_type(const sweeper *s, ptrdiff_t index, int lanes) {
  return vector_of(register_type(s->e, qopt_format_of(qopt_result(reduce_op(s, index)))), lanes);
}

static bool is_f32_sum(MlirOperation reduce) {
  return qopt_reduce_kind_of(reduce) == QOPT_SUM && qopt_format_of(qopt_result(reduce)) == QOPT_F32;
}

static bool has_wide_total(const sweeper *s, ptrdiff_t index) {
  return s->period && is_f32_sum(reduce_op(s, index));
}

/// Decides how often an f32 sum must move into f64. A sum of n terms may be off by 8 + 4 * sqrt(n)
/// roundings. When `sharers` lanes share it, each lane rounds once for every `sharers` terms.
static void plan_wide_totals(sweeper *s, int sharers) {
  qopt_emitter *e = s->e;
  int64_t period = INT64_C(16) * sharers;
  for (ptrdiff_t i = 0; i < arrlen(s->sweep->reduces); i++)
    if (is_f32_sum(reduce_op(s, i)) && s->sweep->reduction.block > period * sharers)
      s->period = period;
  if (s->period)
    s->steps = emit_stack_slot(e, e->i64, 1);
  for (ptrdiff_t i = 0; i < arrlen(s->sweep->reduces); i++)
    arrput(s->wide_totals, has_wide_total(s, i) ? emit_stack_slot(e, vector_of(e->f64, s->lanes), 1)
                                                : QOPT_NO_VALUE);
}

static void clear_totals(sweeper *s) {
  qopt_emitter *e = s->e;
  if (s->period)
    emit_store(e, emit_i64(e, 0), s->steps, QOPT_NO_VALUE);
  for (ptrdiff_t i = 0; i < arrlen(s->sweep->reduces); i++) {
    emit_store(e, emit_identity(e, reduce_op(s, i), s->lanes), s->totals[i], QOPT_NO_VALUE);
    if (has_wide_total(s, i))
      emit_store(e, emit_real(e, vector_of(e->f64, s->lanes), 0), s->wide_totals[i], QOPT_NO_VALUE);
  }
}

static MlirValue load_running_total(sweeper *s, ptrdiff_t index) {
  return emit_load(s->e, total_type(s, index, s->lanes), s->totals[index], QOPT_NO_VALUE);
}

static MlirValue sum_both_totals(sweeper *s, ptrdiff_t index) {
  qopt_emitter *e = s->e;
  return emit_add(e,
                  emit_load(e, vector_of(e->f64, s->lanes), s->wide_totals[index], QOPT_NO_VALUE),
                  emit_as(e, "arith.extf", load_running_total(s, index), e->f64));
}

static MlirValue load_total(sweeper *s, ptrdiff_t index) {
  return has_wide_total(s, index)
             ? emit_as(s->e, "arith.truncf", sum_both_totals(s, index), s->e->f32)
             : load_running_total(s, index);
}

static void count_step(sweeper *s) {
  qopt_emitter *e = s->e;
  MlirValue steps = emit_with(e, "arith.addi", emit_load(e, e->i64, s->steps, QOPT_NO_VALUE), 1);
  emit_store(e, steps, s->steps, QOPT_NO_VALUE);
  qopt_scope due =
      emit_if(e, emit_compare(e, QOPT_CMPI_EQ, emit_with(e, "arith.andi", steps, s->period - 1),
                              emit_i64(e, 0)));
  for (ptrdiff_t i = 0; i < arrlen(s->sweep->reduces); i++) {
    if (!has_wide_total(s, i))
      continue;
    emit_store(e, sum_both_totals(s, i), s->wide_totals[i], QOPT_NO_VALUE);
    emit_store(e, emit_identity(e, reduce_op(s, i), s->lanes), s->totals[i], QOPT_NO_VALUE);
  }
  emit_end(e, due);
}

static void prefetch_next_tile(sweeper *s, MlirValue argument, const qopt_position *at) {
  qopt_emitter *e = s->e;
  const qopt_schedule *schedule = s->p->schedule;
  qopt_dim tile = qopt_dim_mul(schedule->homes[s->sweep->stores[0]].length, schedule->tile_rows);
  emit_prefetch_elements(e, s->p->arguments[mlirBlockArgumentGetArgNumber(argument)],
                         qopt_format_of(argument), emit_add(e, at->first, emit_dim(e, tile)),
                         at->lanes);
}

/// Does a sweep's work for one vector of elements.
static void visit_elements(sweeper *s, const qopt_position *at) {
  qopt_emitter *e = s->e;
  for (ptrdiff_t i = 0; i < arrlen(s->sweep->prefetches); i++)
    prefetch_next_tile(s, s->sweep->prefetches[i], at);
  qopt_pull_reset(s->p);
  for (ptrdiff_t i = 0; i < arrlen(s->sweep->stores); i++) {
    int home = s->sweep->stores[i];
    qopt_store_home(s->p, home, qopt_pull(s->p, s->p->schedule->homes[home].value, at), at);
  }
  for (ptrdiff_t i = 0; i < arrlen(s->sweep->reduces); i++) {
    MlirOperation reduce = reduce_op(s, i);
    MlirValue x = qopt_pull(s->p, qopt_operand(reduce, 0), at), total = load_running_total(s, i);
    if (qopt_reduce_kind_of(reduce) == QOPT_ABSMAX)
      x = emit_unary(e, "math.absf", x);
    MlirValue next = emit_combine(e, reduce, total, x);
    emit_store(e, qopt_present(at->mask) ? emit_select(e, at->mask, next, total) : next,
               s->totals[i], QOPT_NO_VALUE);
  }
  if (s->period)
    count_step(s);
}

/// Along an outer axis, each lane keeps its own total.
static void reduce_columns(sweeper *s, const qopt_position *results) {
  qopt_emitter *e = s->e;
  const qopt_reduction *r = &s->sweep->reduction;
  qopt_range block = emit_block_range(e, r, emit_index_div(e, results->first, r->inner));
  MlirValue column = emit_index_mod(e, results->first, r->inner);
  clear_totals(s);
  qopt_scope loop = emit_for(e, block.begin, block.end, 1);
  qopt_position at = *results;
  at.first = emit_add(e, emit_index_mul(e, loop.index, r->inner), column);
  visit_elements(s, &at);
  emit_end(e, loop);
  for (ptrdiff_t i = 0; i < arrlen(s->sweep->reduces); i++)
    qopt_store_home(s->p, s->sweep->reduces[i], load_total(s, i), results);
}

static void reduce_one_block(sweeper *s, MlirValue number) {
  const qopt_reduction *r = &s->sweep->reduction;
  qopt_range block = emit_block_range(s->e, r, number);
  clear_totals(s);
  if (s->sweep->line != 0 && !qopt_dim_divides(r->length, s->sweep->line)) {
    each_line(s, block, s->sweep->line, visit_elements);
    return;
  }
  bool is_aligned = !r->is_ragged || qopt_dim_divides(s->lanes, r->block);
  each_vector(s, block, (qopt_position){.line = r->length, .is_aligned = is_aligned},
              visit_elements);
}

/// Totals `count` registers at once: lane i of the result combines all the lanes of register i.
static MlirValue transposing_tree(qopt_emitter *e, MlirOperation reduce, MlirValue *registers,
                                  int count) {
  for (int left = count; left > 1; left /= 2)
    for (int i = 0; i < left / 2; i++)
      registers[i] = emit_combine(
          e, reduce, emit_take_lanes(e, registers[2 * i], registers[2 * i + 1], 0, 2, count),
          emit_take_lanes(e, registers[2 * i], registers[2 * i + 1], 1, 2, count));
  return registers[0];
}

/// Along the last axis, each block leaves one register, and a tree finishes a group of them.
static void reduce_blocks(sweeper *s, qopt_range blocks) {
  qopt_emitter *e = s->e;
  int group = s->lanes < e->target->register_lanes ? s->lanes : e->target->register_lanes;
  ptrdiff_t count = arrlen(s->sweep->reduces);
  MlirValue *partials = NULL;
  for (ptrdiff_t i = 0; i < count; i++)
    arrput(partials, emit_stack_slot(e, total_type(s, i, group), group));

  qopt_scope groups = emit_for(e, blocks.begin, blocks.end, group);
  qopt_position results = {group, .first = groups.index, .step = 1};
  MlirValue size = emit_i64(e, group);
  if (!qopt_dim_divides(group, blocks.multiple)) {
    size = emit_min(e, size, emit_sub(e, blocks.end, groups.index));
    results.mask = first_lanes(e, size, group);
  }
  qopt_scope member = emit_for(e, emit_i64(e, 0), size, 1);
  reduce_one_block(s, emit_add(e, groups.index, member.index));
  for (ptrdiff_t i = 0; i < count; i++) {
    MlirValue total = emit_fold_lanes(e, reduce_op(s, i), load_total(s, i), group);
    emit_store(e, total, emit_address(e, partials[i], type_of(total), member.index), QOPT_NO_VALUE);
  }
  emit_end(e, member);

  for (ptrdiff_t i = 0; i < count; i++) {
    MlirType type = total_type(s, i, group);
    MlirValue registers[QOPT_MAX_LANES];
    for (int k = 0; k < group; k++) // Those past `size` hold leftovers, which end up masked off.
      registers[k] =
          emit_load(e, type, emit_address(e, partials[i], type, emit_i64(e, k)), QOPT_NO_VALUE);
    qopt_store_home(s->p, s->sweep->reduces[i],
                    transposing_tree(e, reduce_op(s, i), registers, group), &results);
  }
  emit_end(e, groups);
  arrfree(partials);
}

static void emit_reductions(sweeper *s, qopt_range rows) {
  qopt_emitter *e = s->e;
  const qopt_reduction *r = &s->sweep->reduction;
  qopt_dim line = s->sweep->line;
  qopt_range results = scale_range(e, rows, s->p->schedule->homes[s->sweep->reduces[0]].length);
  if (r->inner != 1)
    line = qopt_dim_gcd(line, r->inner);
  else if (line == 0 || qopt_dim_divides(r->length, line))
    line = r->block;
  s->lanes = lanes_for(e->target, line);
  for (ptrdiff_t i = 0; i < arrlen(s->sweep->reduces); i++)
    arrput(s->totals, emit_stack_slot(e, total_type(s, i, s->lanes), 1));
  plan_wide_totals(s, r->inner != 1 ? 1 : s->lanes);
  if (r->inner != 1)
    each_line(s, results, line, reduce_columns);
  else
    reduce_blocks(s, results);
  arrfree(s->totals);
  arrfree(s->wide_totals);
}

static void emit_stores(sweeper *s, qopt_range rows) {
  const qopt_home *homes = s->p->schedule->homes;
  qopt_range range = scale_range(s->e, rows, homes[s->sweep->stores[0]].length);
  qopt_dim line = s->sweep->line;
  s->lanes = lanes_for(s->e->target, line                               ? line
                                     : range.length == QOPT_DIM_INVALID ? 0
                                                                        : range.length);
  for (ptrdiff_t i = 0; i < arrlen(s->sweep->stores); i++) {
    if (qopt_format_bits(qopt_home_format(&homes[s->sweep->stores[i]])) > 4)
      continue;
    // A tile starts on a byte. It may end inside one, and so may a line, if it is odd.
    if (!qopt_dim_divides(2, qopt_dim_gcd(line, range.multiple)))
      s->lanes = 1;
  }
  each_line(s, range, line, visit_elements);
}

void emit_sweep(qopt_puller *p, const qopt_sweep *sweep, qopt_range rows) {
  sweeper s = {p, p->e, sweep};
  (sweep->reduces ? emit_reductions : emit_stores)(&s, rows);
  for (ptrdiff_t i = 0; i < arrlen(sweep->stores); i++)
    p->homes[sweep->stores[i]].is_filled = true;
  for (ptrdiff_t i = 0; i < arrlen(sweep->reduces); i++)
    p->homes[sweep->reduces[i]].is_filled = true;
}
