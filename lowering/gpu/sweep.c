// Every loop that holds a shuffle or a barrier runs equally often in all threads of the block.
// Threads without work skip only the loads and stores inside it.
#include "lowering/gpu/sweep.h"

#include "dialect/kernel.h"
#include "lowering/emit/formats.h"
#include "lowering/emit/reduce.h"
#include "lowering/gpu/casts.h"
#include "lowering/gpu/nvvm.h"

enum {
  UNROLLED_ROUNDS = 8,
  UNROLLED_COST = 150 ///< Of an element, above which unrolling only slows compilation.
};

typedef struct sweeper {
  qopt_block_writer *w;
  qopt_emitter *e;
  const qopt_schedule *schedule;
  const qopt_sweep *sweep;
  qopt_teams teams;
  MlirValue team, member; ///< This thread's numbers.
  MlirValue *totals;      ///< stb_ds array: a variable for each reduction.
} sweeper;

// ---- Elements of the tile ----

/// How many elements of `value` this tile has.
static MlirValue emit_tile_count(const sweeper *s, MlirValue value) {
  return qopt_present(s->w->rows)
             ? emit_index_mul(s->e, s->w->rows, qopt_strip_length(s->schedule, value))
             : emit_dim(s->e, qopt_tile_count(s->schedule, value));
}

/// The position of `lanes` elements of `value`, from the one that is number `index` in the tile.
static qopt_position position_in_tile(const sweeper *s, MlirValue value, MlirValue index,
                                      int lanes) {
  qopt_emitter *e = s->e;
  int64_t width = qopt_width_of(&s->schedule->strips, value);
  int64_t columns = width / s->schedule->strips.count;
  if (width)
    index = emit_add(e, emit_index_mul(e, emit_index_div(e, index, columns), width),
                     emit_index_mod(e, index, columns));
  return (qopt_position){lanes,           .first = index,     .step = 1,
                         .line = lanes,   .is_aligned = true, .is_even = lanes > 1,
                         .is_local = true};
}

static qopt_scope emit_if_below(qopt_emitter *e, MlirValue index, MlirValue end) {
  return emit_if(e, emit_compare(e, QOPT_CMPI_LT, index, end));
}

/// A loop over at most `most` elements, `step` at a time.
static qopt_scope emit_rounds(const sweeper *s, qopt_dim most, int step) {
  qopt_scope rounds = emit_for(s->e, emit_i64(s->e, 0), emit_dim(s->e, most), step);
  const qopt_schedule *schedule = s->schedule;
  if (most <= UNROLLED_ROUNDS * step && qopt_dim_is_static(schedule->longest) &&
      schedule->row_cost / schedule->longest <= UNROLLED_COST)
    emit_unroll(s->e, rounds);
  return rounds;
}

/// A loop in which `workers` take turns at steps of `unit` elements. Worker number `worker` has a
/// step at `first` in each round, and the body runs if that lies below `end`, which is at most
/// `most`.
typedef struct turns {
  qopt_scope rounds, has_work;
  MlirValue first;
} turns;

static turns emit_turns(const sweeper *s, MlirValue end, qopt_dim most, MlirValue worker,
                        int workers, int unit) {
  turns t = {emit_rounds(s, most, workers * unit)};
  t.first = emit_add(s->e, t.rounds.index, emit_index_mul(s->e, worker, unit));
  t.has_work = emit_if_below(s->e, t.first, end);
  return t;
}

static void emit_end_turns(qopt_emitter *e, turns t) {
  emit_end(e, t.has_work);
  emit_end(e, t.rounds);
}

/// A result may have a second home, in shared memory.
static void store_value(const sweeper *s, MlirValue value, MlirValue vector,
                        const qopt_position *at) {
  for (int i = 0; i < arrlen(s->schedule->homes); i++)
    if (qopt_same(s->schedule->homes[i].value, value))
      qopt_store_home(s->w->p, i, vector, at);
}

static MlirOperation reduce_op(const sweeper *s, ptrdiff_t index) {
  return qopt_producer(s->schedule->homes[s->sweep->reduces[index]].value);
}

/// What a reduction takes in. The GPU's plain maximum drops NaN by itself, and works on two bf16
/// at once.
typedef struct terms {
  MlirValue source;
  bool drops_nans, is_bf16;
} terms;

static terms terms_of(MlirOperation reduce) {
  MlirValue source = qopt_skip_reshapes(qopt_operand(reduce, 0));
  if (qopt_reduce_kind_of(reduce) != QOPT_ABSMAX)
    return (terms){source};
  MlirValue with_nans = qopt_before_dropping_nans(source);
  source = qopt_present(with_nans) ? with_nans : source;
  MlirOperation cast = qopt_produced_by(qopt_skip_reshapes(source), QOPT_OP_CAST);
  bool is_widened = qopt_present(cast) && qopt_format_of(source) == QOPT_F32 &&
                    qopt_format_of(qopt_operand(cast, 0)) == QOPT_BF16;
  return (terms){source, qopt_present(with_nans),
                 is_widened || qopt_format_of(source) == QOPT_BF16};
}

/// The total of no elements, in the form in which a thread keeps its own. Along the last axis that
/// is one register.
static MlirValue empty_total(const sweeper *s, MlirOperation reduce) {
  int lanes = s->teams.lanes, in_register = terms_of(reduce).is_bf16 ? 2 : 1;
  lanes = s->sweep->reduction.inner == 1 && lanes > in_register ? in_register : lanes;
  MlirValue identity = emit_identity(s->e, reduce, lanes);
  return terms_of(reduce).is_bf16 ? emit_gpu_narrow(s->e, identity) : identity;
}

static MlirValue load_total(const sweeper *s, ptrdiff_t index) {
  return emit_load(s->e, type_of(empty_total(s, reduce_op(s, index))), s->totals[index],
                   QOPT_NO_VALUE);
}

static MlirValue accumulate(const sweeper *s, ptrdiff_t index, const qopt_position *at) {
  qopt_emitter *e = s->e;
  MlirOperation reduce = reduce_op(s, index);
  terms t = terms_of(reduce);
  MlirValue x = qopt_pull(s->w->p, t.source, at), total = load_total(s, index);
  x = t.is_bf16 ? emit_gpu_narrow(e, x) : x;
  x = qopt_reduce_kind_of(reduce) == QOPT_ABSMAX ? emit_unary(e, "math.absf", x) : x;
  for (int first = 0; first < lanes_of(x); first += lanes_of(total)) {
    MlirValue part = emit_take_lanes(e, x, x, first, 1, lanes_of(total));
    total = t.drops_nans ? emit_binary(e, "arith.maxnumf", total, part)
                         : emit_combine(e, reduce, total, part);
  }
  return total;
}

/// The body of every sweep.
static void visit_elements(const sweeper *s, const qopt_position *at) {
  qopt_pull_reset(s->w->p);
  for (ptrdiff_t i = 0; i < arrlen(s->sweep->stores); i++) {
    MlirValue value = s->schedule->homes[s->sweep->stores[i]].value;
    store_value(s, value, qopt_pull(s->w->p, value, at), at);
  }
  for (ptrdiff_t i = 0; i < arrlen(s->sweep->reduces); i++)
    emit_store(s->e, accumulate(s, i, at), s->totals[i], QOPT_NO_VALUE);
}

// ---- Sweeps that only store ----

static void visit_one_by_one(const sweeper *s, MlirValue value, MlirValue begin, MlirValue end) {
  qopt_scope loop = emit_for(s->e, begin, end, 1);
  qopt_position at = position_in_tile(s, value, loop.index, 1);
  visit_elements(s, &at);
  emit_end(s->e, loop);
}

static bool stores_nibbles(const sweeper *s) {
  for (ptrdiff_t i = 0; i < arrlen(s->sweep->stores); i++)
    if (qopt_format_bits(qopt_home_format(&s->schedule->homes[s->sweep->stores[i]])) == 4)
      return true;
  return false;
}

static void emit_stores(const sweeper *s) {
  qopt_emitter *e = s->e;
  MlirValue value = s->schedule->homes[s->sweep->stores[0]].value, end = emit_tile_count(s, value);
  qopt_dim count = qopt_tile_count(s->schedule, value);
  qopt_dim multiple = qopt_tile_multiple(s->schedule, value);
  // Tiles start at a whole vector. Only the last may end inside one.
  qopt_dim starts = s->schedule->strips.count > 1 ? multiple : count;
  int lanes = (int)qopt_dim_gcd(QOPT_GPU_LANES, qopt_dim_gcd(starts, s->sweep->line));
  int least = stores_nibbles(s) ? 2 : 1; // One thread writes both halves of a byte.
  while (lanes > least && count <= s->w->threads * lanes / 2)
    lanes /= 2;

  int unit = lanes > least ? lanes : least;
  turns t = emit_turns(s, end, count, s->w->thread, s->w->threads, unit);
  MlirValue next = emit_with(e, "arith.addi", t.first, unit);
  qopt_position at = position_in_tile(s, value, t.first, lanes);
  if (lanes < unit) {
    visit_one_by_one(s, value, t.first, emit_min(e, next, end));
  } else if (qopt_dim_divides(lanes, multiple)) {
    visit_elements(s, &at);
  } else {
    qopt_scope whole = emit_if(e, emit_compare(e, QOPT_CMPI_LE, next, end));
    visit_elements(s, &at);
    emit_end(e, whole);
    qopt_scope tail = emit_if(e, emit_compare(e, QOPT_CMPI_GT, next, end));
    visit_one_by_one(s, value, t.first, end);
    emit_end(e, tail);
  }
  emit_end_turns(e, t);
}

// ---- Sweeps that reduce ----

/// Adds this thread's share of the elements behind the totals at `results` to its variables.
static void visit_share(const sweeper *s, MlirValue total, qopt_position results) {
  qopt_emitter *e = s->e;
  const qopt_reduction *r = &s->sweep->reduction;
  if (!s->sweep->is_local)
    results = qopt_position_in_tensor(s->w->p, total, &results);
  qopt_range block = emit_block_range(e, r, emit_index_div(e, results.first, r->inner));
  MlirValue length = r->is_ragged ? emit_sub(e, block.end, block.begin) : emit_dim(e, r->block);
  turns t = emit_turns(s, length, r->block, s->member, s->teams.members,
                       r->inner == 1 ? s->teams.lanes : 1);
  qopt_position at = results;
  at.line = at.lanes = s->teams.lanes;
  at.is_even = at.lanes > 1;
  at.first = emit_add(e, block.begin, t.first);
  if (r->inner != 1)
    at.first = emit_add(e, emit_index_mul(e, at.first, r->inner),
                        emit_index_mod(e, results.first, r->inner));
  visit_elements(s, &at);
  emit_end_turns(e, t);
}

/// Combines the totals of the team's members in this warp. Each of them gets the result.
static MlirValue combine_in_warp(const sweeper *s, MlirOperation reduce, MlirValue total) {
  int apart = s->sweep->reduction.inner == 1 ? 1 : s->teams.count;
  for (int i = 1; i < s->teams.members / s->teams.warps; i *= 2)
    total = emit_combine(s->e, reduce, total, emit_butterfly(s->e, total, i * apart));
  return total;
}

static qopt_scope emit_if_first_in_warp(const sweeper *s) {
  MlirValue place = emit_index_mod(s->e, s->member, s->teams.members / s->teams.warps);
  return emit_if(s->e, emit_compare(s->e, QOPT_CMPI_EQ, place, emit_i64(s->e, 0)));
}

/// Each warp leaves its part of the totals in shared memory, and then one thread finishes each
/// total. They are those from number `first` of the tile on.
static void combine_warps(const sweeper *s, MlirOperation reduce, MlirValue part, MlirValue first,
                          MlirValue end) {
  qopt_emitter *e = s->e;
  MlirType element = element_of(part), stored = qopt_same(element, e->i1) ? e->i32 : element;
  int lanes = lanes_of(part), totals = s->teams.count * lanes;
  if (s->w->is_exchanging)
    emit_barrier(e);
  qopt_scope leads = emit_if_first_in_warp(s);
  MlirValue warp = emit_index_div(e, s->member, s->teams.members / s->teams.warps);
  MlirValue slot = emit_add(e, emit_index_mul(e, warp, totals), emit_index_mul(e, s->team, lanes));
  emit_store_aligned(e, emit_as(e, "arith.extui", part, stored),
                     emit_address(e, s->w->exchange, stored, slot));
  emit_end(e, leads);
  emit_barrier(e);
  s->w->is_exchanging = true;

  MlirValue count = emit_min(e, emit_i64(e, totals), emit_sub(e, end, first));
  turns t = emit_turns(s, count, totals, s->w->thread, s->w->threads, 1);
  MlirValue parts[QOPT_WARP];
  for (int i = 0; i < s->teams.warps; i++) {
    slot = emit_with(e, "arith.addi", t.first, i * totals);
    parts[i] = emit_as(
        e, "arith.trunci",
        emit_load_aligned(e, vector_of(stored, 1), emit_address(e, s->w->exchange, stored, slot)),
        element);
  }
  for (int half = s->teams.warps / 2; half > 0; half /= 2)
    for (int i = 0; i < half; i++)
      parts[i] = emit_combine(e, reduce, parts[i], parts[i + half]);
  qopt_position at = position_in_tile(s, qopt_result(reduce), emit_add(e, first, t.first), 1);
  store_value(s, qopt_result(reduce), parts[0], &at);
  emit_end_turns(e, t);
}

/// Along the last axis, a team's threads are neighbours and make one total. Along an outer axis,
/// neighbours belong to different teams, and each lane makes a total. Either way, neighbouring
/// threads read neighbouring elements.
static void emit_reductions(sweeper *s) {
  qopt_emitter *e = s->e;
  qopt_teams teams = s->teams = qopt_teams_for(s->schedule, s->sweep, s->w->threads);
  bool is_last_axis = s->sweep->reduction.inner == 1;
  int fastest = is_last_axis ? teams.members : teams.count, lanes = is_last_axis ? 1 : teams.lanes;
  *(is_last_axis ? &s->member : &s->team) = emit_index_mod(e, s->w->thread, fastest);
  *(is_last_axis ? &s->team : &s->member) = emit_index_div(e, s->w->thread, fastest);
  MlirValue value = qopt_result(reduce_op(s, 0)), end = emit_tile_count(s, value);
  s->w->is_exchanging |=
      teams.warps > 1 && qopt_tile_count(s->schedule, value) > teams.count * lanes;

  qopt_scope rounds = emit_rounds(s, qopt_tile_count(s->schedule, value), teams.count * lanes);
  for (ptrdiff_t i = 0; i < arrlen(s->sweep->reduces); i++) {
    MlirValue identity = empty_total(s, reduce_op(s, i));
    arrput(s->totals, emit_stack_slot(e, type_of(identity), 1));
    emit_store(e, identity, s->totals[i], QOPT_NO_VALUE);
  }
  MlirValue index = emit_add(e, rounds.index, emit_index_mul(e, s->team, lanes));
  qopt_position results = position_in_tile(s, value, index, lanes);
  qopt_scope has_work = emit_if_below(e, index, end);
  visit_share(s, value, results);
  emit_end(e, has_work);

  for (ptrdiff_t i = 0; i < arrlen(s->sweep->reduces); i++) {
    MlirOperation reduce = reduce_op(s, i);
    MlirValue total = load_total(s, i);
    total = terms_of(reduce).is_bf16 ? emit_gpu_widen(e, total) : total;
    total = combine_in_warp(s, reduce, emit_fold_lanes(e, reduce, total, lanes));
    if (teams.warps > 1) {
      combine_warps(s, reduce, total, rounds.index, end);
      continue;
    }
    has_work = emit_if_below(e, index, end);
    qopt_scope leads = emit_if_first_in_warp(s);
    store_value(s, qopt_result(reduce), total, &results);
    emit_end(e, leads);
    emit_end(e, has_work);
  }
  emit_end(e, rounds);
  arrfree(s->totals);
}

// ---- The block ----

static void stage_argument(const sweeper *s, int home) {
  qopt_emitter *e = s->e;
  qopt_puller *p = s->w->p;
  MlirValue argument = s->schedule->homes[home].value;
  MlirType element = memory_type(e, qopt_format_of(argument));
  int lanes = QOPT_WIDEST_LOAD / bytes_of_type(element);
  turns t = emit_turns(s, emit_tile_count(s, argument), qopt_tile_count(s->schedule, argument),
                       s->w->thread, s->w->threads, lanes);
  qopt_position at = position_in_tile(s, argument, t.first, lanes);
  MlirValue source = p->arguments[mlirBlockArgumentGetArgNumber(argument)];
  emit_copy_to_shared(
      e, emit_address(e, p->homes[home].address, element, t.first),
      emit_address(e, source, element, qopt_position_in_tensor(p, argument, &at).first));
  emit_end_turns(e, t);
  p->homes[home].is_filled = true;
}

static void mark_filled(qopt_puller *p, const int *homes) {
  for (ptrdiff_t i = 0; i < arrlen(homes); i++)
    for (ptrdiff_t k = 0; k < arrlen(p->homes); k++)
      p->homes[k].is_filled |=
          qopt_same(p->schedule->homes[k].value, p->schedule->homes[homes[i]].value);
}

void emit_gpu_sweeps(qopt_block_writer *w) {
  const qopt_schedule *schedule = w->p->schedule;
  sweeper s = {w, w->p->e, schedule};
  bool stages = false;
  for (int i = 0; i < arrlen(schedule->homes); i++) {
    if (mlirValueIsABlockArgument(schedule->homes[i].value) && schedule->homes[i].result < 0) {
      stage_argument(&s, i);
      stages = true;
    }
  }
  if (stages) {
    emit_wait_for_copies(s.e);
    emit_barrier(s.e);
  }
  // What a sweep stores may be read only once a barrier has ended its phase.
  const qopt_sweep *unread = schedule->sweeps;
  for (s.sweep = unread; s.sweep < schedule->sweeps + arrlen(schedule->sweeps); s.sweep++) {
    if (s.sweep->phase != unread->phase) {
      emit_barrier(s.e);
      w->is_exchanging = false;
      for (; unread < s.sweep; unread++) {
        mark_filled(w->p, unread->stores);
        mark_filled(w->p, unread->reduces);
      }
    }
    if (s.sweep->reduces)
      emit_reductions(&s);
    else
      emit_stores(&s);
  }
}
