// qopt-concat-linears: linears that read one input become one linear and a split.
//
//   q = linear(x, wq); k = linear(x, wk)   =>   y = linear(x, concat(wq, wk))
//                                               q = slice(y); k = slice(y)
//
// A column's result does not depend on its neighbours, so no bit changes. Biases stay with each
// part's users. Gate and up, whose results meet element by element, are interleaved instead, so
// that one tile holds both and the epilogue can combine them.
#include "dialect/constant.h"
#include "passes/cleanup.h"
#include "passes/match.h"
#include "passes/passes.h"

#include <inttypes.h>

static const char rewrite_name[] = "concat-linear";

enum { MAX_STEPS_TO_MEET = 24 };

/// Gate and up each fill half of every tile of their merged product.
static int interleaved_rows(const qopt_context *context) {
  return (int)context->target->product_columns / 2;
}

static qopt_quantized weight_of(MlirOperation linear) {
  return qopt_quantized_of(linear, QOPT_ROLE_SECOND);
}

static int64_t rows_of(MlirOperation linear) {
  return qopt_last_dim(qopt_shape_of(qopt_result(linear)));
}

static bool has_constant_weights(MlirOperation linear) {
  qopt_quantized w = weight_of(linear);
  return qopt_shape_of(w.codes).rank == 2 && qopt_is_constant_expression(w.codes) &&
         (!qopt_present(w.scale) || qopt_is_constant_expression(w.scale)) &&
         (!qopt_present(w.zero_point) || qopt_is_constant_expression(w.zero_point));
}

static const char *format_or_none(MlirValue value) {
  return qopt_format_name(qopt_present(value) ? qopt_format_of(value) : QOPT_FORMAT_NONE);
}

/// Why the two cannot be merged; empty if they can.
static qopt_label difference(MlirOperation first, MlirOperation second) {
  qopt_quantized x = qopt_quantized_of(first, QOPT_ROLE_FIRST),
                 y = qopt_quantized_of(second, QOPT_ROLE_FIRST);
  if (!qopt_same(x.scale, y.scale) || !qopt_same(x.zero_point, y.zero_point) ||
      !qopt_block_equal(x.quantizer.block, y.quantizer.block))
    return qopt_labelf("the input has other scales");
  if (qopt_format_of(qopt_result(first)) != qopt_format_of(qopt_result(second)))
    return qopt_labelf("the results' formats differ");
  qopt_quantized a = weight_of(first), b = weight_of(second);
  const struct {
    const char *what;
    MlirValue a, b;
  } parts[] = {{"weight", a.codes, b.codes},
               {"scale", a.scale, b.scale},
               {"zero point", a.zero_point, b.zero_point}};
  for (int i = 0; i < 3; i++)
    if (format_or_none(parts[i].a) != format_or_none(parts[i].b))
      return qopt_labelf("%s formats differ: %s and %s", parts[i].what, format_or_none(parts[i].a),
                         format_or_none(parts[i].b));
  if (qopt_present(a.scale) && a.quantizer.block.size[1] != b.quantizer.block.size[1])
    return qopt_labelf("group sizes differ: %" PRId64 " and %" PRId64,
                       qopt_block_length(a.quantizer.block, qopt_shape_of(a.codes), 1),
                       qopt_block_length(b.quantizer.block, qopt_shape_of(b.codes), 1));
  return qopt_labelf("%s", "");
}

// ---- Gate and up ----

typedef struct mark {
  const void *key;
} mark;

/// Follows elementwise users, marking them, until one turns out to be marked in `others`.
static bool reaches(MlirValue value, mark **seen, mark **others, int steps) {
  QOPT_EACH_USE(use, value) {
    MlirOperation user = mlirOpOperandGetOwner(use);
    if (steps == 0 || hmgeti(*seen, user.ptr) >= 0 ||
        (qopt_class(user) != QOPT_CLASS_ELEMENTWISE && qopt_kind(user) != QOPT_OP_RESHAPE))
      continue;
    hmputs(*seen, (mark){user.ptr});
    if (hmgeti(*others, user.ptr) >= 0 || reaches(qopt_result(user), seen, others, steps - 1))
      return true;
  }
  return false;
}

static bool should_interleave(qopt_context *context, const MlirOperation *linears) {
  if (arrlen(linears) != 2 || rows_of(linears[0]) != rows_of(linears[1]) ||
      !qopt_rewrite_is_enabled(context, "interleave-gate"))
    return false;
  mark *first = NULL, *second = NULL;
  reaches(qopt_result(linears[0]), &first, &second, MAX_STEPS_TO_MEET);
  bool meet = reaches(qopt_result(linears[1]), &second, &first, MAX_STEPS_TO_MEET);
  hmfree(first);
  hmfree(second);
  return meet && (rows_of(linears[0]) % interleaved_rows(context) == 0 ||
                  qopt_note_declined(context, "interleave-gate", linears[0],
                                     "the width %" PRId64 " is not a multiple of %d",
                                     rows_of(linears[0]), interleaved_rows(context)));
}

// ---- Merging ----

/// A constant expression depends on nothing else, so it can move anywhere.
static void move_before(MlirValue value, MlirOperation place) {
  MlirOperation op = qopt_producer(value);
  if (!qopt_present(op) || mlirOperationIsBeforeInBlock(op, place))
    return;
  for (int i = 0; i < qopt_num_operands(op); i++)
    move_before(qopt_operand(op, i), place);
  mlirOperationMoveBefore(op, place);
}

/// Joins matrices along their rows: whole, or `run` rows from each in turn.
static MlirValue join(qopt_builder *b, MlirValue *parts, int64_t run) {
  qopt_shape shape = qopt_shape_of(parts[0]);
  int count = (int)arrlen(parts);
  if (run == 0)
    return qopt_concat(b, parts, count, 0);
  for (int i = 0; i < count; i++)
    parts[i] =
        qopt_reshape(b, parts[i], (qopt_shape){2, {shape.dims[0] / run, run * shape.dims[1]}});
  shape.dims[0] *= count;
  return qopt_reshape(b, qopt_concat(b, parts, count, 1), shape);
}

/// Scales or zero points again, one for each `rows` rows of the weight.
static MlirValue regroup(qopt_builder *b, MlirValue parameter, qopt_quantized w, int64_t rows) {
  qopt_shape grid = qopt_shape_of(parameter);
  grid.dims[0] = qopt_shape_of(w.codes).dims[0] / rows;
  return qopt_broadcast_blocks(b, parameter, grid,
                               (qopt_block){2, {w.quantizer.block.size[0] / rows, 1}});
}

static qopt_quantized merge_weights(qopt_builder *b, const MlirOperation *linears, int64_t run) {
  qopt_quantized merged = weight_of(linears[0]);
  int64_t rows = run; // That share a scale in the merged weight.
  for (ptrdiff_t i = 0; i < arrlen(linears); i++)
    rows = qopt_dim_gcd(qopt_dim_gcd(rows, rows_of(linears[i])),
                        weight_of(linears[i]).quantizer.block.size[0]);
  merged.quantizer.block.size[0] = rows;

  MlirValue *fields[] = {&merged.codes, &merged.scale, &merged.zero_point};
  for (int field = 0; field < 3 && qopt_present(*fields[field]); field++) {
    MlirValue *parts = NULL;
    for (ptrdiff_t i = 0; i < arrlen(linears); i++) {
      qopt_quantized w = weight_of(linears[i]);
      MlirValue part = (MlirValue[]){w.codes, w.scale, w.zero_point}[field];
      move_before(part, linears[0]);
      arrput(parts, field == 0 ? part : regroup(b, part, w, rows));
    }
    *fields[field] = join(b, parts, field == 0 ? run : run / rows);
    arrfree(parts);
  }
  return merged;
}

static void merge(qopt_context *context, const MlirOperation *linears) {
  qopt_builder builder = qopt_builder_before(context, linears[0]), *b = &builder;
  int64_t run = should_interleave(context, linears) ? interleaved_rows(context) : 0;
  if (run)
    qopt_note_applied(context, "interleave-gate", linears[0]);
  MlirValue all =
      qopt_linear(b, qopt_quantized_of(linears[0], QOPT_ROLE_FIRST), merge_weights(b, linears, run),
                  qopt_format_of(qopt_result(linears[0])));
  if (run)
    all = qopt_reshape(b, all,
                       (qopt_shape){2, {qopt_dim_exact_div(qopt_count_of(all), 2 * run), 2 * run}});

  MlirValue *parts = NULL;
  for (int64_t i = 0, start = 0; i < arrlen(linears); i++) {
    int64_t width = run ? run : rows_of(linears[i]);
    b->loc = mlirOperationGetLocation(linears[i]);
    arrput(parts, qopt_reshape(b, qopt_slice(b, all, qopt_shape_of(all).rank - 1, start, width, 1),
                               qopt_shape_of(qopt_result(linears[i]))));
    start += width;
  }
  for (ptrdiff_t i = 0; i < arrlen(linears); i++) {
    qopt_note_applied(context, rewrite_name, linears[i]);
    qopt_replace_op(linears[i], parts[i]);
  }
  arrfree(parts);
}

/// `siblings` all read the same codes. Each joins the first one before it that it agrees with.
static void merge_siblings(qopt_context *context, MlirOperation *siblings) {
  MlirOperation **sets = NULL;
  for (ptrdiff_t i = 0; i < arrlen(siblings); i++) {
    if (!has_constant_weights(siblings[i]) || rows_of(siblings[i]) == 0) {
      qopt_note_declined(context, rewrite_name, siblings[i],
                         "its weights are not a constant matrix");
      continue;
    }
    ptrdiff_t set = 0;
    while (set < arrlen(sets) && difference(sets[set][0], siblings[i]).text[0])
      set++;
    if (set == arrlen(sets))
      arrput(sets, NULL);
    arrput(sets[set], siblings[i]);
  }
  for (ptrdiff_t set = 0; arrlen(sets) > 1 && set < arrlen(sets); set++)
    if (arrlen(sets[set]) == 1)
      qopt_note_declined(context, rewrite_name, sets[set][0], "%s",
                         difference(sets[set][0], sets[set == 0][0]).text);
  for (ptrdiff_t set = 0; set < arrlen(sets); set++) {
    if (arrlen(sets[set]) > 1)
      merge(context, sets[set]);
    arrfree(sets[set]);
  }
  arrfree(sets);
}

bool qopt_pass_concat_linears(qopt_context *context, MlirOperation module) {
  if (!qopt_rewrite_is_enabled(context, rewrite_name))
    return true;
  QOPT_EACH_GRAPH(function, module) {
    struct {
      const void *key;
      MlirOperation *linears;
    } *readers = NULL, fresh = {0};
    QOPT_EACH_OP(op, qopt_body(function)) {
      if (qopt_kind(op) != QOPT_OP_LINEAR)
        continue;
      fresh.key = qopt_operand(op, 0).ptr;
      if (hmgeti(readers, fresh.key) < 0)
        hmputs(readers, fresh);
      ptrdiff_t index = hmgeti(readers, fresh.key);
      arrput(readers[index].linears, op);
    }
    for (ptrdiff_t i = 0; i < hmlen(readers); i++) {
      if (arrlen(readers[i].linears) > 1)
        merge_siblings(context, readers[i].linears);
      arrfree(readers[i].linears);
    }
    hmfree(readers);
    qopt_remove_dead_ops(qopt_body(function));
  }
  return true;
}
