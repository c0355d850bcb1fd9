#include "lowering/gpu/block.h"

#include "lowering/emit/pull.h"
#include "lowering/gpu/nvvm.h"

enum {
  MAX_THREADS = 1024,
  MAX_SHARED_BYTES = 96 << 10, ///< Every GPU from sm_80 on can give a block this much.
  ENOUGH_BLOCKS = 256,         ///< Fewer leave some of a large GPU's multiprocessors idle.
  SMALLEST_TILE = 1024,
  VECTORS_PER_THREAD = 4,
  COLUMNS_PER_TILE = 64, ///< Of a reduction along an outer axis, so that loads take whole lines.
};

static int power_of_two_above(qopt_dim count, int limit) {
  int power = 1;
  while (power < count && power < limit)
    power *= 2;
  return power;
}

static int max_int(int a, int b) {
  return a > b ? a : b;
}

qopt_dim qopt_tile_count(const qopt_schedule *schedule, MlirValue value) {
  return qopt_dim_mul(qopt_strip_length(schedule, value), schedule->tile_rows);
}

qopt_dim qopt_tile_multiple(const qopt_schedule *schedule, MlirValue value) {
  if (schedule->strips.count > 1)
    return qopt_width_of(&schedule->strips, value) / schedule->strips.count;
  return qopt_dim_mul(qopt_strip_length(schedule, value),
                      qopt_dim_gcd(schedule->tile_rows, schedule->rows));
}

qopt_teams qopt_teams_for(const qopt_schedule *schedule, const qopt_sweep *sweep, int threads) {
  const qopt_reduction *r = &sweep->reduction;
  MlirValue total = schedule->homes[sweep->reduces[0]].value;
  qopt_dim runs = r->inner == 1 ? qopt_dim_gcd(r->length, r->block)
                                : qopt_dim_gcd(r->inner, qopt_tile_multiple(schedule, total));
  qopt_teams teams = {(int)qopt_dim_gcd(QOPT_GPU_LANES, qopt_dim_gcd(runs, sweep->line))};
  if (r->inner == 1) {
    teams.members = power_of_two_above(qopt_dim_ceil_div(r->block, teams.lanes), threads);
    // Where there are blocks for all, a warp is enough for each, and needs no barrier.
    qopt_dim blocks = qopt_tile_count(schedule, total);
    while (teams.members > QOPT_WARP && blocks >= 2 * threads / teams.members)
      teams.members /= 2;
    teams.count = threads / teams.members;
    teams.warps = max_int(teams.members / QOPT_WARP, 1);
  } else {
    qopt_dim vectors = qopt_dim_ceil_div(qopt_tile_count(schedule, total), teams.lanes);
    teams.count = power_of_two_above(vectors, threads);
    teams.members = threads / teams.count;
    teams.warps = threads / max_int(teams.count, QOPT_WARP);
  }
  return teams;
}

// ---- The tile and its threads ----

static bool has_reductions(const qopt_schedule *s) {
  for (ptrdiff_t i = 0; i < arrlen(s->sweeps); i++)
    if (s->sweeps[i].reduces)
      return true;
  return false;
}

/// Returns the number of threads.
static int choose_tile(qopt_schedule *s) {
  int64_t scratch = 0;
  for (ptrdiff_t i = 0; i < arrlen(s->homes); i++)
    scratch += s->homes[i].result < 0 ? qopt_strip_length(s, s->homes[i].value) : 0;
  qopt_dim longest = qopt_dim_exact_div(s->longest, s->strips.count);
  longest = longest == QOPT_DIM_INVALID ? s->longest : longest;
  // A kernel without reductions has no barrier to wait at, and is best with few loads a thread.
  int64_t limit = has_reductions(s) ? QOPT_GPU_TILE_ELEMENTS : QOPT_GPU_TILE_ELEMENTS / 4;
  s->tile_rows = s->strips.count > 1 ? 1 : qopt_least_tile_rows(s, COLUMNS_PER_TILE);
  while (s->strips.count == 1 && s->tile_rows < s->rows && 2 * scratch * s->tile_rows <= limit &&
         qopt_dim_mul(longest, 2 * s->tile_rows) <=
             (s->rows >= 2 * s->tile_rows * ENOUGH_BLOCKS ? limit : SMALLEST_TILE))
    s->tile_rows *= 2;

  // With few blocks, what counts is how soon each ends. With many, it is the instructions in all.
  bool has_many_blocks = qopt_dim_mul(s->rows, s->strips.count) >= s->tile_rows * ENOUGH_BLOCKS;
  int vectors = has_many_blocks && has_reductions(s) ? VECTORS_PER_THREAD : 1;
  qopt_dim tile = qopt_dim_mul(longest, s->tile_rows);
  if (!qopt_dim_is_static(tile))
    return MAX_THREADS / 4;
  return max_int(power_of_two_above(tile / (QOPT_GPU_LANES * vectors), MAX_THREADS), 4 * QOPT_WARP);
}

// ---- Memory ----

static int64_t whole_loads(int64_t bytes) {
  return (bytes + QOPT_WIDEST_LOAD - 1) / QOPT_WIDEST_LOAD * QOPT_WIDEST_LOAD;
}

static int64_t exchange_bytes(const qopt_schedule *s, int threads) {
  int64_t most = 0;
  for (const qopt_sweep *sweep = s->sweeps; sweep < s->sweeps + arrlen(s->sweeps); sweep++) {
    for (ptrdiff_t i = 0; i < arrlen(sweep->reduces); i++) {
      qopt_teams teams = qopt_teams_for(s, sweep, threads);
      bool is_wide = qopt_format_bits(qopt_format_of(s->homes[sweep->reduces[i]].value)) == 64;
      int64_t totals = teams.count * (sweep->reduction.inner == 1 ? 1 : teams.lanes);
      int64_t bytes = teams.warps == 1 ? 0 : teams.warps * totals * (is_wide ? 8 : 4);
      most = bytes > most ? bytes : most;
    }
  }
  return whole_loads(most);
}

/// QOPT_DIM_INVALID if the size is dynamic.
static int64_t home_bytes(const qopt_schedule *s, const qopt_home *home) {
  qopt_dim count = qopt_tile_count(s, home->value);
  return count < QOPT_MAX_ELEMENTS
             ? whole_loads((int64_t)qopt_format_bytes(qopt_home_format(home), count))
             : QOPT_DIM_INVALID;
}

/// A tile's part of a value lies in its home line after line, without the other strips.
static void leave_out_other_strips(const qopt_schedule *s, qopt_home *home) {
  int64_t width = qopt_width_of(&s->strips, home->value);
  home->is_strided = width != 0;
  if (home->is_strided)
    home->map = qopt_strided_map((qopt_shape){2, {qopt_dim_exact_div(home->length, width), width}},
                                 (qopt_dim[]){width / s->strips.count, 1}, 0);
}

static qopt_place take_room(qopt_block_plan *plan, int64_t bytes) {
  bool fits = plan->shared_bytes + bytes <= MAX_SHARED_BYTES;
  int64_t *end = fits ? &plan->shared_bytes : &plan->workspace_bytes;
  *end += bytes;
  return (qopt_place){fits, *end - bytes};
}

/// Gives a value that is in global memory a home in shared memory too, if there is room.
static void try_to_share(qopt_block_plan *plan, qopt_schedule *s, MlirValue value) {
  qopt_home home = {value, -1, qopt_dim_exact_div(qopt_count_of(value), s->rows)};
  if (home_bytes(s, &home) > MAX_SHARED_BYTES - plan->shared_bytes)
    return;
  leave_out_other_strips(s, &home);
  arrput(plan->places, take_room(plan, home_bytes(s, &home)));
  arrput(s->homes, home);
}

static bool can_stage(const qopt_schedule *s, MlirValue argument) {
  int bits = qopt_format_bits(qopt_format_of(argument));
  return bits >= 8 &&
         qopt_dim_divides(QOPT_WIDEST_LOAD * 8 / bits, qopt_tile_multiple(s, argument));
}

qopt_block_plan qopt_plan_block(MlirOperation kernel, qopt_schedule *s, bool is_aligned) {
  qopt_block_plan plan = {choose_tile(s)};
  plan.shared_bytes = exchange_bytes(s, plan.threads);
  ptrdiff_t count = arrlen(s->homes);
  for (qopt_home *home = s->homes; home < s->homes + count; home++) {
    if (home->result < 0)
      leave_out_other_strips(s, home);
    arrput(plan.places, home->result < 0 ? take_room(&plan, home_bytes(s, home)) : (qopt_place){0});
  }
  // Staging starts all of a tile's loads at once, whatever branches the sweeps have.
  for (ptrdiff_t i = 0; is_aligned && has_reductions(s) && i < arrlen(s->in_step); i++)
    if (can_stage(s, s->in_step[i]))
      try_to_share(&plan, s, s->in_step[i]);
  MlirOperation results = mlirBlockGetTerminator(qopt_body(kernel));
  for (ptrdiff_t i = 0; arrlen(s->sweeps) > 1 && i < count; i++)
    if (s->homes[i].result >= 0 && !qopt_same(qopt_only_user(s->homes[i].value), results))
      try_to_share(&plan, s, s->homes[i].value);
  return plan;
}
