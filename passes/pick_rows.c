// qopt-pick-rows: computes only the rows that a slice or a gather keeps.
//
//   f(x)[:, -1]   =>   f(x[:, -1])      if f treats each row on its own, and holds a product
//
// A prompt needs logits for its last token alone. All that follows the last layer's attention then
// runs on that one token.
#include "dialect/formulas.h"
#include "dialect/requirements.h"
#include "passes/cleanup.h"
#include "passes/passes.h"
#include "passes/rows.h"

static const char rewrite_name[] = "pick-rows-first";

/// A slice or a gather that keeps `count` of the `length` places along `axis`.
typedef struct pick {
  MlirOperation op;
  MlirValue indices; ///< A gather's, one for each kept place.
  qopt_shape source;
  int axis;
  qopt_dim length, count;
} pick;

static bool match_pick(MlirOperation op, pick *found) {
  if (qopt_kind(op) != QOPT_OP_SLICE && qopt_kind(op) != QOPT_OP_GATHER)
    return false;
  qopt_shape source = qopt_shape_of(qopt_operand(op, 0));
  int axis = qopt_axis_of(op);
  *found = (pick){.op = op,
                  .source = source,
                  .axis = axis,
                  .length = source.dims[axis],
                  .count = qopt_shape_of(qopt_result(op)).dims[axis]};
  if (qopt_shape_count(source) == 0 || found->count == 0)
    return false;
  if (qopt_kind(op) == QOPT_OP_SLICE)
    return true;
  found->indices = qopt_taken_indices(op);
  return qopt_present(found->indices);
}

/// The axis on which a value has the source's rows: the pick's own, or 0 if they are flattened.
/// It is -1 if the value lacks those rows.
static int row_axis(const pick *p, MlirValue value) {
  qopt_shape shape = qopt_shape_of(value);
  bool starts_as_source = shape.rank > p->axis;
  for (int axis = 0; axis <= p->axis; axis++)
    starts_as_source = starts_as_source && shape.dims[axis] == p->source.dims[axis];
  if (starts_as_source)
    return p->axis;
  qopt_dim rows = qopt_shape_span(p->source, 0, p->axis + 1);
  return shape.rank > 0 && qopt_dim_divides(rows, shape.dims[0]) ? 0 : -1;
}

/// As qopt_row_operands, but those operands must have the source's rows too.
static int followed_operands(const pick *p, MlirValue value) {
  MlirOperation op = qopt_producer(value);
  int axis = row_axis(p, value), followed = qopt_row_operands(op, axis);
  for (int i = 0; followed != QOPT_MIXES_ROWS && i < qopt_num_operands(op); i++) {
    int theirs = row_axis(p, qopt_operand(op, i));
    if ((followed >> i & 1) && (qopt_kind(op) == QOPT_OP_RESHAPE ? theirs < 0 : theirs != axis))
      return QOPT_MIXES_ROWS;
  }
  return followed;
}

// ---- What only the pick needs ----

/// An stb_ds map from a value to the number of its uses that may still want every row.
typedef struct open_uses {
  const void *key;
  int value;
} open_uses;

/// Notes a use that wants only the picked rows, and returns whether all of them now do.
static bool close_use(open_uses **open, MlirValue value) {
  if (hmgeti(*open, value.ptr) < 0) {
    int count = 0;
    QOPT_EACH_USE(use, value)
      count++;
    hmput(*open, value.ptr, count);
  }
  return --hmgetp(*open, value.ptr)->value == 0;
}

/// The values to redo on the picked rows, because nothing reads their other rows. Each comes after
/// all its users in the stb_ds array.
static MlirValue *find_redone(const pick *p) {
  open_uses *open = NULL;
  MlirValue *redone = NULL, *uses = NULL;
  arrput(uses, qopt_operand(p->op, 0));
  while (arrlen(uses) > 0) {
    MlirValue value = arrpop(uses);
    int followed = followed_operands(p, value);
    if (followed == QOPT_MIXES_ROWS || followed == 0 || !close_use(&open, value))
      continue;
    arrput(redone, value);
    for (int i = 0; i < qopt_num_operands(qopt_producer(value)); i++)
      if (followed >> i & 1)
        arrput(uses, qopt_operand(qopt_producer(value), i));
  }
  arrfree(uses);
  hmfree(open);
  return redone;
}

static bool is_required(MlirOperation function, qopt_dim size) {
  for (int i = 0; i < qopt_num_requirements(function); i++)
    if (qopt_requirement_of(function, i).size == size && !qopt_requirement_of(function, i).nonzero)
      return true;
  return false;
}

/// Whether the products get enough smaller to repay copying their inputs. A gather may even repeat
/// rows.
static bool pays(qopt_context *context, const pick *p, const MlirValue *redone) {
  bool has_product = false;
  for (int i = 0; i < arrlen(redone); i++)
    has_product |= qopt_is_product(qopt_producer(redone[i]));
  if (!has_product)
    return false;
  qopt_dim dropped = qopt_dim_sub(p->length, p->count);
  if (qopt_dim_is_static(dropped))
    return dropped >= p->count ||
           qopt_note_declined(context, rewrite_name, p->op, "it keeps %s rows of %s",
                              qopt_print_dim(p->count).text, qopt_print_dim(p->length).text);
  return !qopt_present(p->indices) || p->count == 1 ||
         is_required(mlirOperationGetParentOperation(p->op), dropped) ||
         qopt_note_declined(context, rewrite_name, p->op, "it keeps %s rows, which may exceed %s",
                            qopt_print_dim(p->count).text, qopt_print_dim(p->length).text);
}

// ---- The same on fewer rows ----

/// An stb_ds map from a value to its picked rows.
typedef struct picked {
  const void *key;
  MlirValue value;
} picked;

static qopt_shape picked_shape(const pick *p, MlirValue value) {
  qopt_shape shape = qopt_shape_of(value);
  qopt_dim *rows = &shape.dims[row_axis(p, value)];
  *rows = qopt_dim_mul(qopt_dim_exact_div(*rows, p->length), p->count);
  return shape;
}

/// The picked rows of a value that is not redone. A splat or broadcast is just made smaller.
static MlirValue pick_from(qopt_builder *b, const pick *p, MlirValue value) {
  if (followed_operands(p, value) == 0) {
    MlirValue source = qopt_operand(qopt_producer(value), 0);
    return qopt_build_like(b, qopt_producer(value), &source, picked_shape(p, value));
  }
  qopt_dim outer = qopt_shape_span(p->source, 0, p->axis);
  qopt_dim width = qopt_dim_exact_div(qopt_count_of(value), qopt_dim_mul(outer, p->length));
  MlirValue rows = qopt_reshape(b, value, (qopt_shape){3, {outer, p->length, width}});
  rows = qopt_present(p->indices) ? qopt_take(b, rows, 1, p->indices)
                                  : qopt_slice(b, rows, 1, qopt_as_dim(qopt_attr(p->op, "start")),
                                               p->count, qopt_int_of(p->op, "step", 1));
  return qopt_reshape(b, rows, picked_shape(p, value));
}

static void pick_first(qopt_context *context, const pick *p, const MlirValue *redone) {
  qopt_builder b = qopt_builder_before(context, p->op);
  picked *made = NULL;
  for (int64_t at = arrlen(redone) - 1; at >= 0; at--) {
    MlirOperation op = qopt_producer(redone[at]);
    MlirValue operands[QOPT_MAX_ROW_OPERANDS];
    for (int i = 0, followed = followed_operands(p, redone[at]); i < qopt_num_operands(op); i++) {
      MlirValue whole = qopt_operand(op, i);
      if ((followed >> i & 1) && hmgeti(made, whole.ptr) < 0) {
        MlirValue rows = pick_from(&b, p, whole);
        hmput(made, whole.ptr, rows);
      }
      operands[i] = followed >> i & 1 ? hmget(made, whole.ptr) : whole;
    }
    MlirValue rows = qopt_build_like(&b, op, operands, picked_shape(p, redone[at]));
    hmput(made, redone[at].ptr, rows);
  }
  qopt_replace_op(p->op, hmget(made, redone[0].ptr));
  for (int64_t at = 0; at < arrlen(redone); at++)
    mlirOperationDestroy(qopt_producer(redone[at]));
  hmfree(made);
}

bool qopt_pass_pick_rows(qopt_context *context, MlirOperation module) {
  if (!qopt_rewrite_is_enabled(context, rewrite_name))
    return true;
  QOPT_EACH_GRAPH(function, module) {
    bool has_changed = false;
    QOPT_EACH_OP(op, qopt_body(function)) {
      pick p;
      MlirValue *redone = match_pick(op, &p) ? find_redone(&p) : NULL;
      if (redone && pays(context, &p, redone)) {
        qopt_note_applied(context, rewrite_name, op);
        pick_first(context, &p, redone);
        has_changed = true;
      }
      arrfree(redone);
    }
    if (has_changed)
      qopt_remove_dead_ops(qopt_body(function));
  }
  return true;
}
