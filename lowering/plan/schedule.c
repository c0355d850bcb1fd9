#include "lowering/plan/schedule.h"

#include "dialect/kernel.h"
#include "lowering/emit/position.h"

enum {
  CACHED_ELEMENTS = 1 << 15,   ///< A smaller tensor is likely to be in L2,
  STREAMED_ELEMENTS = 1 << 19, ///< and one of this size unlikely.
  SPILL_COST = 6,       ///< Above this, storing and reloading a value beats computing it again.
  COLUMNS_PER_TILE = 64 ///< The columns that a tile should have in a reduction down them.
};

/// What is known of one value of the kernel.
typedef struct node {
  const void *key;
  int home;         ///< -1 if it has none.
  bool is_local;    ///< Some sweep reaches it within the tile's rows.
  int phase;        ///< The first in which it can be computed at a sweep's own position,
  int settled;      ///< and the first in which it can be read at any position.
  int cost;         ///< What it takes to compute it from arguments and homes.
  uint64_t used_in; ///< A bit for each phase that needs it at the sweep's own position.
  qopt_dim line;
} node;

typedef struct planner {
  qopt_schedule *schedule;
  MlirOperation kernel;
  MlirOperation *ops; ///< The kernel's ops, without its return.
  node *nodes;        ///< stb_ds map from values.
  MlirValue product;  ///< The argument whose epilogue the kernel is, or null.
  const qopt_target *target;
  int64_t scratch;
} planner;

bool qopt_stays_in_tile(const qopt_schedule *schedule, MlirOperation op, int operand) {
  return qopt_dim_divides(schedule->rows, qopt_rows_through(op, operand)) &&
         qopt_keeps_strip(&schedule->strips, op, operand);
}

qopt_dim qopt_strip_length(const qopt_schedule *schedule, MlirValue value) {
  return qopt_dim_exact_div(qopt_count_of(value),
                            qopt_dim_mul(schedule->rows, schedule->strips.count));
}

static node *node_of(planner *p, MlirValue value) {
  return hmgetp(p->nodes, value.ptr);
}

static bool is_reduce(MlirValue value) {
  return qopt_present(qopt_produced_by(value, QOPT_OP_REDUCE));
}

qopt_home qopt_home_for(MlirOperation kernel, MlirValue value, int result) {
  qopt_home home = {value, result};
  qopt_dim strides[QOPT_MAX_RANK];
  home.is_strided = result >= 0 && qopt_kernel_result_strides(kernel, result, strides);
  if (home.is_strided)
    home.map = qopt_strided_map(qopt_shape_of(value), strides, 0);
  return home;
}

static void add_home(planner *p, MlirValue value, int result) {
  node_of(p, value)->home = (int)arrlen(p->schedule->homes);
  node_of(p, value)->is_local = true;
  arrput(p->schedule->homes, qopt_home_for(p->kernel, value, result));
}

/// Gives `value` a home in scratch, unless it has one or is too long.
static bool try_scratch(planner *p, MlirValue value, int64_t limit) {
  qopt_dim length = qopt_strip_length(p->schedule, value);
  if (node_of(p, value)->home >= 0 || length > limit - p->scratch)
    return false;
  p->scratch += length;
  add_home(p, value, -1);
  return true;
}

// ---- Lines ----

qopt_index_map qopt_gather_map(MlirOperation gather) {
  qopt_layout source = qopt_dense_layout(qopt_operand(gather, 0));
  source.strides[qopt_axis_of(gather)] = 0;
  return qopt_strided_map(qopt_shape_of(qopt_result(gather)), source.strides, 0);
}

static qopt_dim line_of(planner *p, MlirOperation op) {
  qopt_op_kind kind = qopt_kind(op);
  qopt_dim line = 0;
  for (int i = 0; i < qopt_num_operands(op); i++) {
    qopt_shape shape = qopt_shape_of(qopt_operand(op, i));
    if (qopt_keeps_position(op, i) || kind == QOPT_OP_CONCAT)
      line = qopt_dim_gcd(line, node_of(p, qopt_operand(op, i))->line);
    if (kind == QOPT_OP_CONCAT)
      line = qopt_dim_gcd(line, qopt_shape_span(shape, qopt_axis_of(op), shape.rank));
  }
  bool has_map = kind == QOPT_OP_IOTA || (qopt_class(op) == QOPT_CLASS_VIEW &&
                                          kind != QOPT_OP_RESHAPE && kind != QOPT_OP_CONCAT);
  if (!has_map)
    return line;
  qopt_index_map map = kind == QOPT_OP_GATHER ? qopt_gather_map(op) : qopt_view_map(op);
  qopt_dim below = kind == QOPT_OP_IOTA ? 0 : node_of(p, qopt_operand(op, 0))->line;
  return qopt_dim_gcd(line, qopt_line_through(&map, below));
}

static qopt_dim line_to_store(planner *p, const qopt_home *home) {
  qopt_dim line = node_of(p, home->value)->line;
  return home->is_strided ? qopt_dim_gcd(line, qopt_line_through(&home->map, 0)) : line;
}

/// A kernel without reductions can be cut anywhere, so this makes each row hold whole lines.
static void lengthen_rows(planner *p) {
  for (ptrdiff_t i = 0; i < arrlen(p->ops); i++)
    if (qopt_kind(p->ops[i]) == QOPT_OP_REDUCE)
      return;
  qopt_schedule *s = p->schedule;
  for (ptrdiff_t i = 0; i < arrlen(s->homes); i++) {
    qopt_dim lines =
        qopt_dim_exact_div(qopt_count_of(s->homes[i].value), line_to_store(p, &s->homes[i]));
    if (lines != QOPT_DIM_INVALID && lines > 1)
      s->rows = qopt_dim_gcd(s->rows, lines);
  }
}

// ---- Homes ----

static bool is_computed(MlirValue value) {
  return qopt_class(qopt_producer(value)) == QOPT_CLASS_ELEMENTWISE &&
         qopt_cost_of(qopt_producer(value)) > 0;
}

/// Gives a home to every reduction, and to what a broadcast would otherwise compute many times.
static bool store_reductions_and_scales(planner *p) {
  int64_t limit = p->target->reduction_scratch;
  for (ptrdiff_t i = arrlen(p->ops) - 1; i >= 0; i--) {
    MlirOperation op = p->ops[i];
    node *result = node_of(p, qopt_result(op));
    qopt_reduction reduction;
    if (qopt_kind(op) == QOPT_OP_REDUCE &&
        (!qopt_reduction_of(op, &reduction) ||
         (result->home < 0 && !try_scratch(p, qopt_result(op), limit))))
      return qopt_op_error(op, "does not fit the rows of its kernel");
    for (int k = 0; k < qopt_num_operands(op) && result->is_local; k++) {
      if (!qopt_stays_in_tile(p->schedule, op, k))
        continue;
      node_of(p, qopt_operand(op, k))->is_local = true;
      MlirValue source = qopt_skip_reshapes(qopt_operand(op, k));
      if (qopt_kind(op) == QOPT_OP_BROADCAST && is_computed(source))
        try_scratch(p, source, p->target->row_scratch);
    }
  }
  return true;
}

static int max_int(int a, int b) {
  return a > b ? a : b;
}

static void assign_phases(planner *p) {
  for (ptrdiff_t i = 0; i < arrlen(p->ops); i++) {
    MlirOperation op = p->ops[i];
    node *result = node_of(p, qopt_result(op));
    bool reduces = qopt_kind(op) == QOPT_OP_REDUCE;
    result->cost = qopt_cost_of(op);
    for (int k = 0; k < qopt_num_operands(op); k++) {
      MlirValue operand = qopt_operand(op, k);
      const node *from = node_of(p, operand);
      bool in_step = (reduces || qopt_keeps_position(op, k)) && !is_reduce(operand);
      result->phase = max_int(result->phase, in_step ? from->phase : from->settled);
      result->settled = max_int(result->settled, from->settled);
      if (from->home < 0 && result->cost < 1 << 20)
        result->cost += from->cost;
    }
    if (result->home >= 0)
      result->settled = max_int(result->settled, result->phase + 1);
  }
}

static uint64_t phase_bit(int phase) {
  return UINT64_C(1) << (phase < 63 ? phase : 63);
}

/// Stores the last costly value on each path that several phases need.
static void spill_shared_values(planner *p) {
  int64_t limit = p->target->spill_scratch;
  for (ptrdiff_t i = arrlen(p->ops) - 1; i >= 0; i--) {
    MlirOperation op = p->ops[i];
    node *result = node_of(p, qopt_result(op));
    bool is_shared = result->used_in & (result->used_in - 1);
    if (is_shared && result->cost > SPILL_COST && is_computed(qopt_result(op)) &&
        try_scratch(p, qopt_result(op), limit))
      result->phase = max_int(result->phase, __builtin_ctzll(result->used_in));
    uint64_t computed_in = result->home >= 0 ? phase_bit(result->phase) : result->used_in;
    for (int k = 0; k < qopt_num_operands(op); k++)
      if (qopt_stays_in_tile(p->schedule, op, k) &&
          (qopt_keeps_position(op, k) || qopt_kind(op) == QOPT_OP_REDUCE))
        node_of(p, qopt_operand(op, k))->used_in |= computed_in;
  }
}

// ---- Sweeps ----

static bool same_geometry(qopt_reduction a, qopt_reduction b) {
  return a.outer == b.outer && a.length == b.length && a.inner == b.inner && a.block == b.block;
}

bool qopt_sweep_for(const qopt_schedule *s, int home, qopt_sweep *sweep) {
  MlirOperation reduce = qopt_produced_by(s->homes[home].value, QOPT_OP_REDUCE);
  MlirValue visited = qopt_present(reduce) ? qopt_operand(reduce, 0) : s->homes[home].value;
  sweep->count = qopt_count_of(visited);
  sweep->width = qopt_width_of(&s->strips, visited);
  sweep->is_local = !qopt_present(reduce) || qopt_stays_in_tile(s, reduce, 0);
  return !qopt_present(reduce) || qopt_reduction_of(reduce, &sweep->reduction);
}

static void sweep_reduction(planner *p, int home, int phase) {
  qopt_schedule *s = p->schedule;
  MlirOperation op = qopt_producer(s->homes[home].value);
  qopt_sweep wanted = {phase};
  qopt_sweep_for(s, home, &wanted);
  qopt_sweep *sweep = s->sweeps;
  while (sweep != s->sweeps + arrlen(s->sweeps) &&
         (sweep->phase != phase || sweep->width != wanted.width ||
          !same_geometry(sweep->reduction, wanted.reduction)))
    sweep++;
  if (sweep == s->sweeps + arrlen(s->sweeps)) {
    arrput(s->sweeps, wanted);
    sweep = &arrlast(s->sweeps);
  }
  arrput(sweep->reduces, home);
  sweep->line = qopt_dim_gcd(sweep->line, node_of(p, qopt_operand(op, 0))->line);
}

/// A store joins a sweep over as many elements, and shares its computations.
static void sweep_store(planner *p, int home, int phase) {
  qopt_schedule *s = p->schedule;
  MlirValue value = s->homes[home].value;
  qopt_sweep wanted = {phase};
  qopt_sweep_for(s, home, &wanted);
  bool needs_order = s->homes[home].result >= 0 && qopt_format_bits(qopt_format_of(value)) == 4;
  qopt_sweep *sweep = s->sweeps;
  while (sweep != s->sweeps + arrlen(s->sweeps) &&
         (sweep->phase != phase || sweep->count != wanted.count || sweep->width != wanted.width ||
          !sweep->is_local || (needs_order && sweep->reduces)))
    sweep++;
  if (sweep == s->sweeps + arrlen(s->sweeps)) {
    arrput(s->sweeps, wanted);
    sweep = &arrlast(s->sweeps);
  }
  arrput(sweep->stores, home);
  sweep->line = qopt_dim_gcd(sweep->line, line_to_store(p, &s->homes[home]));
}

static void form_sweeps(planner *p) {
  qopt_schedule *s = p->schedule;
  int last_phase = 0;
  for (ptrdiff_t i = 0; i < arrlen(s->homes); i++)
    last_phase = max_int(last_phase, node_of(p, s->homes[i].value)->phase);
  for (int phase = 0; phase <= last_phase; phase++)
    for (int reductions = 1; reductions >= 0; reductions--)
      for (int i = 0; i < arrlen(s->homes); i++)
        if (node_of(p, s->homes[i].value)->phase == phase &&
            is_reduce(s->homes[i].value) == reductions)
          (reductions ? sweep_reduction : sweep_store)(p, i, phase);
}

/// For a home that is no reduction, each element is a block of its own.
static qopt_reduction reduction_of_home(const qopt_home *home) {
  qopt_reduction reduction = {.block = 1, .inner = 1};
  if (is_reduce(home->value))
    qopt_reduction_of(qopt_producer(home->value), &reduction);
  return reduction;
}

static void measure_rows(planner *p) {
  qopt_schedule *s = p->schedule;
  s->longest = 1;
  for (const qopt_home *home = s->homes; home < s->homes + arrlen(s->homes); home++) {
    qopt_dim visited = qopt_dim_mul(home->length, reduction_of_home(home).block);
    s->longest = visited > s->longest ? visited : s->longest;
    s->row_cost =
        qopt_dim_add(s->row_cost, qopt_dim_mul(visited, node_of(p, home->value)->cost + 3));
  }
}

int64_t qopt_least_tile_rows(const qopt_schedule *s, int columns) {
  int64_t rows = 1;
  for (const qopt_home *home = s->homes; home < s->homes + arrlen(s->homes); home++) {
    while (reduction_of_home(home).inner != 1 && qopt_dim_mul(home->length, rows) < columns &&
           rows < columns)
      rows *= 2;
    // No two threads may share a byte.
    if (qopt_format_bits(qopt_format_of(home->value)) == 4 && !qopt_dim_divides(2, home->length))
      rows = rows > 2 ? rows : 2;
  }
  return rows;
}

static void choose_tile(planner *p) {
  qopt_schedule *s = p->schedule;
  qopt_dim longest = s->longest;
  int64_t limit = p->target->tile_elements;
  if (qopt_present(p->product)) { // A product arrives one narrow tile at a time.
    longest = qopt_dim_exact_div(qopt_count_of(p->product), s->rows);
    limit = p->target->product_columns;
  }
  s->tile_rows = qopt_least_tile_rows(s, COLUMNS_PER_TILE);
  while (qopt_dim_mul(longest, 2 * s->tile_rows) <= limit && s->tile_rows < s->rows &&
         p->scratch * s->tile_rows < p->target->row_scratch)
    s->tile_rows *= 2;
}

/// Has the last sweep prefetch the next tile. Otherwise the first sweep would wait for memory, and
/// the later ones would leave it idle.
static void plan_prefetches(planner *p) {
  qopt_sweep *last = &arrlast(p->schedule->sweeps);
  const MlirValue *arguments = p->schedule->in_step;
  if (arrlen(p->schedule->sweeps) < 2 || last->reduces || last->count < STREAMED_ELEMENTS)
    return;
  for (ptrdiff_t i = 0; i < arrlen(arguments); i++)
    if (qopt_count_of(arguments[i]) == last->count &&
        qopt_format_bits(qopt_format_of(arguments[i])) >= 8)
      arrput(last->prefetches, arguments[i]);
}

static void add_stream(planner *p, MlirValue value, int pointer) {
  if (qopt_count_of(value) == qopt_count_of(p->product) && !qopt_same(value, p->product) &&
      qopt_format_bits(qopt_format_of(value)) >= 8)
    arrput(p->schedule->streams, ((qopt_stream){pointer, qopt_format_of(value)}));
}

static void plan_streams(planner *p) {
  MlirBlock body = qopt_body(p->kernel);
  int arguments = (int)mlirBlockGetNumArguments(body);
  if (qopt_count_of(p->product) < CACHED_ELEMENTS)
    return;
  for (int i = 0; i < arguments; i++)
    if (node_of(p, mlirBlockGetArgument(body, i))->used_in)
      add_stream(p, mlirBlockGetArgument(body, i), i);
  for (const qopt_home *home = p->schedule->homes;
       home < p->schedule->homes + arrlen(p->schedule->homes); home++)
    if (home->result >= 0 && !home->is_strided)
      add_stream(p, home->value, arguments + home->result);
}

bool qopt_check_kernel_ops(MlirOperation kernel) {
  for (intptr_t i = 0; i < mlirBlockGetNumArguments(qopt_body(kernel)); i++) {
    MlirType type = mlirValueGetType(mlirBlockGetArgument(qopt_body(kernel), i));
    if (qopt_type_problem(type))
      return qopt_op_error(kernel, "cannot take %s: %s", qopt_print_type(type).text,
                           qopt_type_problem(type));
  }
  QOPT_EACH_OP(op, qopt_body(kernel)) {
    qopt_op_class op_class = qopt_class(op);
    if ((op_class == QOPT_CLASS_OTHER && qopt_kind(op) != QOPT_OP_RETURN) ||
        op_class >= QOPT_CLASS_QUANTIZER || qopt_kind(op) == QOPT_OP_CONSTANT)
      return qopt_op_error(op, "cannot be part of a kernel");
  }
  return true;
}

static bool plan(planner *p) {
  qopt_schedule *s = p->schedule;
  MlirBlock body = qopt_body(p->kernel);
  for (intptr_t i = 0; i < mlirBlockGetNumArguments(body); i++)
    hmputs(p->nodes, ((node){mlirBlockGetArgument(body, i).ptr, -1}));
  for (ptrdiff_t i = 0; i < arrlen(p->ops); i++) {
    node fresh = {qopt_result(p->ops[i]).ptr, -1, .line = line_of(p, p->ops[i])};
    hmputs(p->nodes, fresh);
  }
  MlirOperation end = mlirBlockGetTerminator(body);
  for (int i = 0; i < qopt_num_operands(end); i++) {
    MlirValue result = qopt_operand(end, i);
    if (s->rows <= 0 || !qopt_dim_divides(s->rows, qopt_count_of(result)) ||
        node_of(p, result)->home >= 0)
      return qopt_op_error(p->kernel, "needs distinct results that divide into its rows");
    add_home(p, result, i);
  }
  if (p->target->has_thread_blocks)
    s->strips = qopt_cut_into_strips(p->kernel, s->rows, p->target->tile_elements);
  else if (!qopt_present(p->product))
    lengthen_rows(p);
  if (!store_reductions_and_scales(p))
    return false;
  assign_phases(p);
  spill_shared_values(p);
  for (ptrdiff_t i = 0; i < arrlen(s->homes); i++)
    s->homes[i].length = qopt_dim_exact_div(qopt_count_of(s->homes[i].value), s->rows);
  for (intptr_t i = 0; i < mlirBlockGetNumArguments(body); i++)
    if (node_of(p, mlirBlockGetArgument(body, i))->used_in)
      arrput(s->in_step, mlirBlockGetArgument(body, i));
  form_sweeps(p);
  measure_rows(p);
  if (p->target->has_thread_blocks)
    return true;
  choose_tile(p);
  if (qopt_present(p->product))
    plan_streams(p);
  else if (s->sweeps)
    plan_prefetches(p);
  return true;
}

bool qopt_schedule_kernel(MlirOperation kernel, const qopt_target *target,
                          qopt_schedule *schedule) {
  *schedule = (qopt_schedule){.rows = qopt_kernel_rows(kernel), .strips.count = 1};
  planner p = {schedule, kernel, qopt_list_ops(qopt_body(kernel)), .target = target};
  arrsetlen(p.ops, arrlenu(p.ops) - 1);
  if (qopt_kernel_epilogue(kernel) >= 0)
    p.product = mlirBlockGetArgument(qopt_body(kernel), qopt_kernel_epilogue(kernel));
  bool ok = qopt_check_kernel_ops(kernel) && plan(&p);
  arrfree(p.ops);
  hmfree(p.nodes);
  return ok;
}

void qopt_schedule_free(qopt_schedule *schedule) {
  for (ptrdiff_t i = 0; i < arrlen(schedule->sweeps); i++) {
    arrfree(schedule->sweeps[i].stores);
    arrfree(schedule->sweeps[i].reduces);
    arrfree(schedule->sweeps[i].prefetches);
  }
  arrfree(schedule->sweeps);
  arrfree(schedule->streams);
  arrfree(schedule->in_step);
  hmfree(schedule->strips.widths);
  arrfree(schedule->homes);
}
