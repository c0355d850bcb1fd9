#include "lowering/cpu/kernel.h"

#include "dialect/kernel.h"
#include "lowering/cpu/sweep.h"
#include "lowering/emit/formats.h"

/// What a qopt_epilogue_fn is told about its tile.
enum { STRIDE, M_BEGIN, M_END, N_BEGIN, N_END, TILE_BOUNDS };

typedef struct kernel_writer {
  const qopt_emitter *in_module;
  MlirOperation kernel;
  int epilogue; ///< The argument that is a product's tile, or -1.
  qopt_schedule schedule;
  qopt_sizes sizes;
  int num_arguments, num_pointers; ///< The pointers are the arguments, results and fault words.
  qopt_label rows_symbol;
} kernel_writer;

static void emit_tile(kernel_writer *w, qopt_puller *p, qopt_range rows) {
  qopt_emitter *e = p->e;
  for (ptrdiff_t i = 0; i < arrlen(w->schedule.homes); i++) {
    const qopt_home *home = &w->schedule.homes[i];
    struct qopt_home_state state = {0};
    if (home->result >= 0) {
      state.address = emit_parameter(e, w->num_arguments + home->result);
    } else {
      MlirType element = memory_type(e, qopt_home_format(home));
      MlirValue scratch = emit_stack_slot(e, element, home->length * w->schedule.tile_rows);
      state.address =
          emit_address(e, scratch, element, emit_index_mul(e, rows.begin, -home->length));
    }
    arrput(p->homes, state);
  }
  for (ptrdiff_t i = 0; i < arrlen(w->schedule.sweeps); i++)
    emit_sweep(p, &w->schedule.sweeps[i], rows);
}

/// An epilogue is given any rows. Other kernels get whole tiles, and perhaps a short last one.
static void emit_tiles(kernel_writer *w, qopt_puller *p, MlirValue begin, MlirValue end) {
  qopt_emitter *e = p->e;
  const qopt_schedule *schedule = &w->schedule;
  bool has_tiles = w->epilogue < 0;
  if (has_tiles && schedule->rows <= schedule->tile_rows) {
    emit_tile(
        w, p,
        (qopt_range){emit_i64(e, 0), emit_i64(e, schedule->rows), schedule->rows, schedule->rows});
    return;
  }
  qopt_scope loop = emit_for(e, begin, end, schedule->tile_rows);
  qopt_range rows = {loop.index, emit_with(e, "arith.addi", loop.index, schedule->tile_rows),
                     has_tiles ? qopt_dim_gcd(schedule->tile_rows, schedule->rows) : 1,
                     schedule->tile_rows};
  if (rows.multiple != schedule->tile_rows) {
    rows.end = emit_min(e, rows.end, end);
    rows.length = QOPT_DIM_INVALID;
  }
  emit_tile(w, p, rows);
  emit_end(e, loop);
}

/// Prefetches what the epilogue will read and write. Its rows lie too far apart for the CPU to
/// foresee them.
static void prefetch_columns(kernel_writer *w, qopt_emitter *e, MlirValue first) {
  for (ptrdiff_t i = 0; i < arrlen(w->schedule.streams); i++) {
    qopt_stream stream = w->schedule.streams[i];
    emit_prefetch_elements(e, emit_parameter(e, stream.pointer), stream.format, first,
                           (int)e->target->product_columns);
  }
}

/// Each row of the product's tile is a range of the kernel's rows. The product is addressed as if
/// all of it were in memory, at whatever address puts that range where the tile has it.
static void emit_product_tile(kernel_writer *w, qopt_puller *p, const MlirValue *bounds) {
  qopt_emitter *e = p->e;
  qopt_shape shape = qopt_shape_of(mlirBlockGetArgument(qopt_body(w->kernel), w->epilogue));
  qopt_dim row_length = qopt_dim_exact_div(qopt_shape_count(shape), w->schedule.rows);
  MlirValue to_next_tile =
      emit_index_mul(e, emit_sub(e, bounds[M_END], bounds[M_BEGIN]), qopt_last_dim(shape));

  qopt_scope row = emit_for(e, bounds[M_BEGIN], bounds[M_END], 1);
  MlirValue start = emit_index_mul(e, row.index, qopt_last_dim(shape));
  MlirValue begin = emit_add(e, start, bounds[N_BEGIN]), end = emit_add(e, start, bounds[N_END]);
  MlirValue in_tile = emit_mul(e, emit_sub(e, row.index, bounds[M_BEGIN]), bounds[STRIDE]);
  p->arguments[w->epilogue] =
      emit_address(e, emit_parameter(e, w->epilogue), e->f32, emit_sub(e, in_tile, begin));
  prefetch_columns(w, e, emit_add(e, begin, to_next_tile));
  emit_tiles(w, p, emit_index_div(e, begin, row_length), emit_index_div(e, end, row_length));
  emit_end(e, row);
}

/// rows(pointers..., sizes..., bounds...) runs the row program. The bounds are those of a product's
/// tile for an epilogue, and otherwise a range of rows.
static bool emit_rows_function(kernel_writer *w) {
  int first_bound = w->num_pointers + w->sizes.count;
  int count = first_bound + (w->epilogue < 0 ? 2 : TILE_BOUNDS);
  MlirType *types = NULL;
  for (int i = 0; i < count; i++)
    arrput(types, i < w->num_pointers ? w->in_module->ptr : w->in_module->i64);
  qopt_emitter e =
      emit_function(w->in_module, w->rows_symbol.text,
                    (qopt_signature){.parameters = types, .count = count}, QOPT_FUNCTION_KERNEL);
  arrfree(types);
  e.sizes = &w->sizes;
  for (int i = 0; i < w->sizes.count; i++)
    e.size_values[i] = emit_parameter(&e, w->num_pointers + i);
  qopt_puller p = {&e, &w->schedule, .fault = emit_parameter(&e, w->num_pointers - 1)};
  for (int i = 0; i < w->num_arguments; i++)
    arrput(p.arguments, emit_parameter(&e, i));
  MlirValue bounds[TILE_BOUNDS] = {0};
  for (int i = first_bound; i < count; i++)
    bounds[i - first_bound] = emit_parameter(&e, i);

  if (w->epilogue < 0)
    emit_tiles(w, &p, bounds[0], bounds[1]);
  else
    emit_product_tile(w, &p, bounds);
  emit_return(&e, QOPT_NO_VALUE);
  qopt_puller_free(&p);
  return !p.failed;
}

/// Reads the context, which is the first parameter, into arguments for the rows function.
static MlirValue *unpack_context(const kernel_writer *w, qopt_emitter *e) {
  MlirValue *arguments = NULL;
  for (int i = 0; i < w->num_pointers + w->sizes.count; i++)
    arrput(arguments,
           emit_load_word(e, i < w->num_pointers ? e->ptr : e->i64, emit_parameter(e, 0), i));
  e->sizes = &w->sizes;
  for (int i = 0; i < w->sizes.count; i++)
    e->size_values[i] = arguments[w->num_pointers + i];
  return arguments;
}

static void end_with_rows(const kernel_writer *w, qopt_emitter *e, MlirValue *arguments) {
  emit_call(e, w->rows_symbol.text, (MlirType){NULL}, arguments, (int)arrlen(arguments));
  emit_return(e, QOPT_NO_VALUE);
  arrfree(arguments);
}

/// Writes the qopt_range_fn through which threads run a range of tiles.
static void emit_task_function(const kernel_writer *w, const char *symbol) {
  const qopt_emitter *m = w->in_module;
  qopt_emitter e = emit_function(
      m, symbol, (qopt_signature){.parameters = (MlirType[]){m->ptr, m->i64, m->i64}, .count = 3},
      QOPT_FUNCTION_PLAIN);
  MlirValue *arguments = unpack_context(w, &e);
  MlirValue end = emit_index_mul(&e, emit_parameter(&e, 2), w->schedule.tile_rows);
  arrput(arguments, emit_index_mul(&e, emit_parameter(&e, 1), w->schedule.tile_rows));
  arrput(arguments, emit_min(&e, end, emit_dim(&e, w->schedule.rows)));
  end_with_rows(w, &e, arguments);
}

/// Writes the qopt_epilogue_fn through which a product hands over each tile.
static void emit_epilogue_function(const kernel_writer *w, const char *symbol) {
  enum { CONTEXT, TILE, FIRST_BOUND, COUNT = FIRST_BOUND + TILE_BOUNDS };
  const qopt_emitter *m = w->in_module;
  MlirType types[COUNT] = {m->ptr, m->ptr, m->i64, m->i64, m->i64, m->i64, m->i64};
  qopt_emitter e = emit_function(m, symbol, (qopt_signature){.parameters = types, .count = COUNT},
                                 QOPT_FUNCTION_PLAIN);
  MlirValue *arguments = unpack_context(w, &e);
  arguments[w->epilogue] = emit_parameter(&e, TILE);
  for (int i = FIRST_BOUND; i < COUNT; i++)
    arrput(arguments, emit_parameter(&e, i));
  end_with_rows(w, &e, arguments);
}

bool emit_kernel(const qopt_emitter *in_module, MlirOperation kernel, qopt_kernel_code *code) {
  MlirBlock body = qopt_body(kernel);
  int epilogue = qopt_kernel_epilogue(kernel);
  kernel_writer w = {in_module, kernel, epilogue,
                     .num_arguments = (int)mlirBlockGetNumArguments(body),
                     .rows_symbol = qopt_labelf("%s.rows", qopt_function_name(kernel))};
  w.num_pointers = w.num_arguments + qopt_num_operands(mlirBlockGetTerminator(body)) + 1;
  *code = (qopt_kernel_code){
      qopt_labelf("%s.%s", qopt_function_name(kernel), epilogue < 0 ? "task" : "tile")};
  bool ok = qopt_read_schedule(kernel, in_module->target, &w.schedule);
  if (ok) {
    qopt_schedule_sizes(kernel, &w.schedule, &w.sizes);
    ok = emit_rows_function(&w);
  }
  if (ok) {
    if (epilogue < 0)
      emit_task_function(&w, code->symbol.text);
    else
      emit_epilogue_function(&w, code->symbol.text);
    for (int i = 0; i < w.sizes.count; i++)
      arrput(code->sizes, w.sizes.names[i]);
    code->tiles = qopt_dim_ceil_div(w.schedule.rows, w.schedule.tile_rows);
    code->tile_cost = qopt_dim_mul(w.schedule.row_cost, w.schedule.tile_rows);
  }
  qopt_schedule_free(&w.schedule);
  return ok;
}
