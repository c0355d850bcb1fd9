// A schedule in the IR. docs/architecture.md shows one.
//
// The kernel's `qopt.schedule` has what was chosen, and each stored op has the number of its home
// as `qopt.home`. The first homes are the kernel's results. Reading works out the rest.
#include "dialect/kernel.h"
#include "lowering/lowering.h"
#include "lowering/plan/attributes.h"
#include "lowering/plan/schedule.h"

#define SCHEDULE "qopt.schedule"
#define HOME "qopt.home"

enum { MAX_TILE_ROWS = 1 << 16 };

/// The kernel's arguments and then its ops' results, as an stb_ds array that the caller frees.
static MlirValue *list_values(MlirOperation kernel) {
  MlirValue *values = NULL;
  for (intptr_t i = 0; i < mlirBlockGetNumArguments(qopt_body(kernel)); i++)
    arrput(values, mlirBlockGetArgument(qopt_body(kernel), i));
  QOPT_EACH_OP(op, qopt_body(kernel))
    if (qopt_kind(op) != QOPT_OP_RETURN)
      arrput(values, qopt_result(op));
  return values;
}

// ---- Writing ----

/// Frees the stb_ds array `numbers`. The attribute is null if that is empty.
static MlirAttribute numbers_attr(MlirContext mlir, int64_t *numbers) {
  MlirAttribute attr =
      numbers ? mlirDenseI64ArrayGet(mlir, arrlen(numbers), numbers) : mlirAttributeGetNull();
  arrfree(numbers);
  return attr;
}

static MlirAttribute homes_attr(MlirContext mlir, const int *homes) {
  int64_t *numbers = NULL;
  for (ptrdiff_t i = 0; i < arrlen(homes); i++)
    arrput(numbers, homes[i]);
  return numbers_attr(mlir, numbers);
}

static MlirAttribute arguments_attr(MlirContext mlir, const MlirValue *arguments) {
  int64_t *numbers = NULL;
  for (ptrdiff_t i = 0; i < arrlen(arguments); i++)
    arrput(numbers, mlirBlockArgumentGetArgNumber(arguments[i]));
  return numbers_attr(mlir, numbers);
}

static MlirAttribute unless_equal(MlirContext mlir, qopt_dim dim, qopt_dim usual) {
  return dim == usual ? mlirAttributeGetNull() : qopt_dim_attr(mlir, dim);
}

static void write_schedule(MlirOperation kernel, const qopt_schedule *s) {
  MlirContext mlir = mlirOperationGetContext(kernel);
  QOPT_EACH_OP(op, qopt_body(kernel))
    mlirOperationRemoveAttributeByName(op, qopt_str(HOME));
  for (ptrdiff_t i = 0; i < arrlen(s->homes); i++)
    if (qopt_present(qopt_producer(s->homes[i].value)))
      qopt_set_attr(qopt_producer(s->homes[i].value), HOME, qopt_int_attr(mlir, i));

  MlirAttribute *sweeps = NULL;
  for (const qopt_sweep *sweep = s->sweeps; sweep < s->sweeps + arrlen(s->sweeps); sweep++) {
    MlirAttribute fields = QOPT_FIELDS(mlir, {"phase", qopt_int_attr(mlir, sweep->phase)},
                                       {"reduces", homes_attr(mlir, sweep->reduces)},
                                       {"stores", homes_attr(mlir, sweep->stores)},
                                       {"line", unless_equal(mlir, sweep->line, 0)},
                                       {"prefetches", arguments_attr(mlir, sweep->prefetches)});
    arrput(sweeps, fields);
  }
  int64_t *streams = NULL, *widths = NULL;
  for (ptrdiff_t i = 0; i < arrlen(s->streams); i++)
    arrput(streams, s->streams[i].pointer);
  MlirValue *values = s->strips.widths ? list_values(kernel) : NULL;
  for (ptrdiff_t i = 0; i < arrlen(values); i++)
    arrput(widths, qopt_width_of(&s->strips, values[i]));
  arrfree(values);
  qopt_set_attr(kernel, SCHEDULE,
                QOPT_FIELDS(mlir, {"rows", qopt_dim_attr(mlir, s->rows)},
                            {"tile_rows", unless_equal(mlir, s->tile_rows, 0)},
                            {"longest", qopt_dim_attr(mlir, s->longest)},
                            {"row_cost", qopt_dim_attr(mlir, s->row_cost)},
                            {"sweeps", qopt_list_attr(mlir, sweeps)},
                            {"in_step", arguments_attr(mlir, s->in_step)},
                            {"streams", numbers_attr(mlir, streams)},
                            {"strips", unless_equal(mlir, s->strips.count, 1)},
                            {"widths", numbers_attr(mlir, widths)}));
}

bool qopt_pass_schedule(qopt_context *context, MlirOperation module) {
  bool ok = true;
  QOPT_EACH_FUNCTION(kernel, module) {
    if (!ok || !qopt_is_kernel(kernel))
      continue;
    qopt_schedule schedule;
    ok = qopt_schedule_kernel(kernel, context->target, &schedule);
    if (ok)
      write_schedule(kernel, &schedule);
    qopt_schedule_free(&schedule);
  }
  if (ok)
    qopt_set_attr(module, QOPT_TARGET, qopt_string_attr(context->mlir, context->target->name));
  return ok;
}

// ---- Reading: each function returns whether its part is well formed ----

/// Reads `array<i64: ...>` into an stb_ds array. Each number must be in [0, limit).
static bool read_numbers(MlirAttribute attr, int64_t limit, int **numbers) {
  if (!qopt_present(attr))
    return true;
  bool ok = mlirAttributeIsADenseI64Array(attr);
  for (intptr_t i = 0; ok && i < mlirDenseArrayGetNumElements(attr); i++) {
    int64_t number = mlirDenseI64ArrayGetElement(attr, i);
    ok = number >= 0 && number < limit;
    arrput(*numbers, (int)number);
  }
  return ok;
}

static bool read_arguments(MlirAttribute attr, MlirBlock body, MlirValue **arguments) {
  int *numbers = NULL;
  bool ok = read_numbers(attr, mlirBlockGetNumArguments(body), &numbers);
  for (ptrdiff_t i = 0; ok && i < arrlen(numbers); i++)
    arrput(*arguments, mlirBlockGetArgument(body, numbers[i]));
  arrfree(numbers);
  return ok;
}

static bool read_strips(MlirOperation kernel, MlirAttribute fields, qopt_strips *strips) {
  MlirAttribute widths = qopt_field(fields, "widths");
  strips->count = qopt_as_int(qopt_field(fields, "strips"), 1);
  if (strips->count <= 1)
    return strips->count == 1;
  MlirValue *values = list_values(kernel);
  bool ok = qopt_present(widths) && mlirAttributeIsADenseI64Array(widths) &&
            mlirDenseArrayGetNumElements(widths) == arrlen(values);
  for (ptrdiff_t i = 0; ok && i < arrlen(values); i++) {
    int64_t width = mlirDenseI64ArrayGetElement(widths, i);
    ok = width >= 0 && width < QOPT_MAX_ELEMENTS && width % strips->count == 0;
    if (width)
      hmput(strips->widths, values[i].ptr, width);
  }
  arrfree(values);
  return ok;
}

static bool read_homes(MlirOperation kernel, qopt_schedule *s) {
  MlirOperation end = mlirBlockGetTerminator(qopt_body(kernel));
  int results = qopt_num_operands(end), count = results;
  QOPT_EACH_OP(op, qopt_body(kernel))
    count += qopt_int_of(op, HOME, -1) >= results;
  for (int i = 0; i < count; i++)
    arrput(s->homes, i < results ? qopt_home_for(kernel, qopt_operand(end, i), i) : (qopt_home){0});
  QOPT_EACH_OP(op, qopt_body(kernel)) {
    int64_t home = qopt_int_of(op, HOME, -1);
    if (home >= count || (home < 0 && qopt_kind(op) == QOPT_OP_REDUCE) ||
        (home >= 0 && qopt_same(op, end)))
      return false;
    if (home >= results && s->homes)
      s->homes[home] = qopt_home_for(kernel, qopt_result(op), -1);
  }
  for (ptrdiff_t i = 0; i < arrlen(s->homes); i++) {
    qopt_home *home = &s->homes[i];
    if (!qopt_present(home->value) || !qopt_dim_divides(s->rows, qopt_count_of(home->value)))
      return false;
    home->length = qopt_dim_exact_div(qopt_count_of(home->value), s->rows);
  }
  return true;
}

/// Adds a sweep to the schedule. `fills` counts the sweeps that fill each home.
static bool read_sweep(MlirBlock body, MlirAttribute fields, qopt_schedule *s, int *fills) {
  qopt_sweep read = {(int)qopt_as_int(qopt_field(fields, "phase"), 0)};
  bool ok = read_numbers(qopt_field(fields, "reduces"), arrlen(s->homes), &read.reduces) &&
            read_numbers(qopt_field(fields, "stores"), arrlen(s->homes), &read.stores) &&
            read_arguments(qopt_field(fields, "prefetches"), body, &read.prefetches);
  int reductions = (int)arrlen(read.reduces), count = reductions + (int)arrlen(read.stores);
  for (int i = 0; ok && i < count; i++) {
    int home = i < reductions ? read.reduces[i] : read.stores[i - reductions];
    fills[home]++;
    qopt_sweep needed = {0};
    ok = qopt_present(qopt_produced_by(s->homes[home].value, QOPT_OP_REDUCE)) == (i < reductions) &&
         qopt_sweep_for(s, home, &needed) && (i == 0 || needed.count == read.count);
    if (i == 0) {
      read.count = needed.count;
      read.reduction = needed.reduction;
      read.is_local = needed.is_local;
      read.width = needed.width;
    }
  }
  MlirAttribute line = qopt_field(fields, "line");
  read.line = qopt_present(line) ? qopt_as_dim(line) : 0;
  arrput(s->sweeps, read);
  return ok && count > 0 && read.line >= 0;
}

static bool read_sweeps(MlirBlock body, MlirAttribute list, qopt_schedule *s) {
  int *fills = NULL;
  for (ptrdiff_t i = 0; i <= arrlen(s->homes); i++)
    arrput(fills, 0);
  bool ok = true;
  for (intptr_t i = 0; ok && fills && i < qopt_list_length(list); i++)
    ok = read_sweep(body, mlirArrayAttrGetElement(list, i), s, fills);
  for (ptrdiff_t i = 0; fills && i < arrlen(s->homes); i++)
    ok &= fills[i] == 1;
  arrfree(fills);
  return ok;
}

static bool read_streams(MlirBlock body, MlirAttribute attr, qopt_schedule *s) {
  MlirOperation end = mlirBlockGetTerminator(body);
  int arguments = (int)mlirBlockGetNumArguments(body), *pointers = NULL;
  bool ok = read_numbers(attr, arguments + qopt_num_operands(end), &pointers);
  for (ptrdiff_t i = 0; ok && i < arrlen(pointers); i++) {
    MlirValue value = pointers[i] < arguments ? mlirBlockGetArgument(body, pointers[i])
                                              : qopt_operand(end, pointers[i] - arguments);
    arrput(s->streams, ((qopt_stream){pointers[i], qopt_format_of(value)}));
  }
  arrfree(pointers);
  return ok;
}

bool qopt_read_schedule(MlirOperation kernel, const qopt_target *target, qopt_schedule *s) {
  MlirAttribute fields = qopt_attr(kernel, SCHEDULE);
  MlirBlock body = qopt_body(kernel);
  *s = (qopt_schedule){.rows = qopt_as_dim(qopt_field(fields, "rows")),
                       .tile_rows = qopt_as_int(qopt_field(fields, "tile_rows"), 0),
                       .longest = qopt_as_dim(qopt_field(fields, "longest")),
                       .row_cost = qopt_as_dim(qopt_field(fields, "row_cost"))};
  if (!qopt_present(fields) || !qopt_present(body))
    return qopt_op_error(kernel, "must go through qopt-schedule first");
  if (!qopt_check_kernel_ops(kernel))
    return false;
  const char *problem = NULL;
  if (s->rows <= 0 || s->rows == QOPT_DIM_INVALID || s->longest <= 0 || s->row_cost < 0 ||
      s->tile_rows < !target->has_thread_blocks || s->tile_rows > MAX_TILE_ROWS)
    problem = "rows and tiles";
  else if (!read_strips(kernel, fields, &s->strips))
    problem = "strips";
  else if (!read_homes(kernel, s))
    problem = "homes";
  else if (!read_sweeps(body, qopt_field(fields, "sweeps"), s))
    problem = "sweeps";
  else if (!read_arguments(qopt_field(fields, "in_step"), body, &s->in_step) ||
           !read_streams(body, qopt_field(fields, "streams"), s))
    problem = "arguments";
  return !problem || qopt_op_error(kernel, "has a schedule whose %s do not fit it", problem);
}
