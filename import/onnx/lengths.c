#include "import/onnx/lengths.h"

#include "dialect/formulas.h"
#include "dialect/requirements.h"

#include <stdlib.h>
#include <string.h>

enum {
  MAX_GIVEN_UP = 64,   ///< Bounds how often the import starts over.
  LONGEST_USUAL = 4096 ///< Models write a larger bound, such as 99999, to mean "to the end".
};

static void require(onnx_node *n, qopt_dim size, bool nonzero, const char *condition) {
  qopt_requirement requirement = {size, nonzero, .is_assumed = true};
  if (qopt_requirement_is_proved(requirement))
    return;
  if (qopt_dim_is_static(size))
    onnx_refuse(n, "its lengths are too complicated to follow");
  MlirStringRef name = mlirIdentifierStr(mlirLocationNameGetName(n->b->loc));
  qopt_label text = qopt_labelf("'%.*s': %s was compiled for sizes with %s",
                                name.length < 80 ? (int)name.length : 80, name.data,
                                n->proto ? n->proto->op_type : "it", condition);
  requirement.text = text.text;
  qopt_require(n->b, requirement);
}

void onnx_assume(onnx_node *n, qopt_dim size, bool nonzero) {
  require(n, size, nonzero,
          qopt_labelf("%s %s 0", qopt_print_dim(size).text, nonzero ? "!=" : ">=").text);
}

// ---- Cases ----

static const onnx_case *find_case(const onnx_case *cases, qopt_dim d) {
  for (ptrdiff_t i = 0; i < arrlen(cases); i++)
    if (cases[i].difference == d)
      return &cases[i];
  return NULL;
}

static int64_t constant_term(qopt_dim d) {
  qopt_polynomial polynomial = qopt_dim_expand(d);
  const qopt_term *last =
      &polynomial.terms[polynomial.num_terms > 0 ? polynomial.num_terms - 1 : 0];
  return polynomial.num_terms > 0 && last->num_factors == 0 ? last->coefficient : 0;
}

/// Whether all terms but the constant are positive. Floor division would turn a negative
/// coefficient into one near 2^48, which overflows.
static bool only_grows(qopt_dim d) {
  return qopt_dim_at_most(constant_term(d), d);
}

qopt_dim onnx_indicator(onnx_node *n, qopt_dim d) {
  onnx_model *model = n->model;
  if (qopt_dim_at_most(0, d) || qopt_dim_at_most(d, -1))
    return qopt_dim_at_most(0, d);
  bool is_complement = !only_grows(d);
  qopt_dim growing = is_complement ? qopt_dim_sub(-1, d) : d;
  if (!only_grows(growing) || find_case(model->given_up, d) ||
      arrlen(model->given_up) >= MAX_GIVEN_UP)
    return QOPT_DIM_INVALID;
  if (constant_term(growing) <= -QOPT_MAX_ELEMENTS)
    return is_complement;
  qopt_dim step = qopt_dim_floor_div(qopt_dim_add(growing, QOPT_MAX_ELEMENTS), QOPT_MAX_ELEMENTS);
  if (step != QOPT_DIM_INVALID && !find_case(model->cases, d))
    arrput(model->cases, ((onnx_case){d, step, is_complement}));
  return is_complement ? qopt_dim_sub(1, step) : step;
}

static bool is_usually_negative(qopt_dim d) {
  return constant_term(d) < -LONGEST_USUAL;
}

qopt_dim onnx_positive_part(onnx_node *n, qopt_dim d) {
  if (qopt_dim_at_most(d, 0))
    return 0;
  // Where only an empty axis makes it negative, a check keeps x[-1:] at a static length of 1.
  qopt_dim exact =
      qopt_dim_at_most(-1, d) ? QOPT_DIM_INVALID : qopt_dim_mul(d, onnx_indicator(n, d));
  if (exact != QOPT_DIM_INVALID)
    return exact;
  const onnx_case *known = find_case(n->model->given_up, d);
  bool is_negative = known ? known->is_taken_as_negative : is_usually_negative(d);
  onnx_assume(n, is_negative ? qopt_dim_mul(d, -1) : d, false);
  return is_negative ? 0 : d;
}

/// `dim` where the case's step has the value `digit`.
static qopt_dim with_step(MlirContext mlir, qopt_dim dim, qopt_dim step, char digit) {
  qopt_label text = qopt_print_dim(dim), name = qopt_print_dim(step);
  for (char *at; (at = strstr(text.text, name.text));) {
    memset(at, ' ', strlen(name.text));
    *at = digit;
  }
  return qopt_dim_parse(mlir, qopt_labelf("(%s)", text.text).text);
}

static void give_up(onnx_model *model, onnx_case each, bool is_taken_as_negative) {
  each.is_taken_as_negative = is_taken_as_negative;
  arrput(model->given_up, each);
  arrfree(model->equations.substitutions); // Some may speak of the case.
  model->equations.has_grown = true;
}

/// Any case may be the cause of an invalid length.
static bool depends_on(qopt_dim dim, const onnx_case *each) {
  return dim == QOPT_DIM_INVALID ||
         strstr(qopt_print_dim(dim).text, qopt_print_dim(each->step).text);
}

void onnx_give_up_cases(onnx_model *model, qopt_dim obstacle) {
  MlirContext mlir = model->context->mlir;
  for (ptrdiff_t i = 0; i < arrlen(model->cases); i++) {
    onnx_case each = model->cases[i];
    if (!depends_on(obstacle, &each))
      continue;
    bool helps_if_negative = with_step(mlir, obstacle, each.step, "01"[each.is_complement]) == 0;
    bool helps_otherwise = with_step(mlir, obstacle, each.step, "10"[each.is_complement]) == 0;
    give_up(model, each,
            !helps_otherwise && (helps_if_negative || is_usually_negative(each.difference)));
  }
}

/// Higher for a case that calls are likelier to be on both sides of.
static int64_t likelihood(const onnx_case *each) {
  return is_usually_negative(each->difference) ? 0 : llabs(constant_term(each->difference));
}

void onnx_keep_simple(onnx_node *n, qopt_dim count) {
  enum { LARGE_TILE = 1000003, SPARE_CHARACTERS = 32 }; // A prime, so that nothing cancels.
  onnx_model *model = n->model;
  if (!arrlen(model->cases) || model->equations.has_grown)
    return;
  qopt_dim tiles = qopt_dim_ceil_div(count, LARGE_TILE);
  if (tiles != QOPT_DIM_INVALID &&
      strlen(qopt_print_dim(tiles).text) + SPARE_CHARACTERS <= sizeof(qopt_label))
    return;
  const onnx_case *rarest = NULL;
  for (const onnx_case *each = model->cases; each < model->cases + arrlen(model->cases); each++)
    if (depends_on(count, each) && (!rarest || likelihood(each) < likelihood(rarest)))
      rarest = each;
  if (rarest)
    give_up(model, *rarest, is_usually_negative(rarest->difference));
}

// ---- Broadcasting ----

static bool is_named(const onnx_model *model, qopt_dim length) {
  for (ptrdiff_t i = 0; i < arrlen(model->named_sizes); i++)
    if (model->named_sizes[i] == length)
      return true;
  return false;
}

/// Whether `length` is what broadcasting made of `part` and another size.
static bool is_joint_of(const onnx_model *model, qopt_dim length, qopt_dim part) {
  for (const onnx_joint *j = model->joints; j < model->joints + arrlen(model->joints); j++)
    if (j->length == length && (j->parts[0] == part || j->parts[1] == part))
      return true;
  return false;
}

static qopt_dim is_several(onnx_node *n, qopt_dim length) {
  return onnx_indicator(n, qopt_dim_sub(length, 2));
}

/// b unless that is 1, and then a. QOPT_DIM_INVALID if the two have to be equal instead.
static qopt_dim join_sizes(onnx_node *n, qopt_dim a, qopt_dim b) {
  if (strcmp(qopt_print_dim(a).text, qopt_print_dim(b).text) > 0)
    return join_sizes(n, b, a);
  qopt_dim has_any = onnx_indicator(n, qopt_dim_sub(b, 1));
  qopt_dim gap = qopt_dim_mul(qopt_dim_sub(b, a), is_several(n, b));
  qopt_dim length = qopt_dim_add(qopt_dim_mul(a, has_any), gap);
  qopt_dim clash = qopt_dim_mul(gap, is_several(n, a));
  if (clash == QOPT_DIM_INVALID || length == QOPT_DIM_INVALID)
    return QOPT_DIM_INVALID;
  qopt_label condition = qopt_labelf("'%s' and '%s' equal, or one of them 1",
                                     qopt_print_dim(a).text, qopt_print_dim(b).text);
  require(n, clash, false, condition.text);
  require(n, qopt_dim_mul(clash, -1), false, condition.text);
  require(n, qopt_dim_sub(has_any, is_several(n, a)), false, condition.text);
  arrput(n->model->joints, ((onnx_joint){length, {a, b}}));
  return length;
}

static qopt_dim join_lengths(onnx_node *n, qopt_dim a, qopt_dim b) {
  const onnx_model *model = n->model;
  if (a == b || b == 1 || is_joint_of(model, a, b))
    return a;
  if (a == 1 || is_joint_of(model, b, a))
    return b;
  qopt_dim length =
      is_named(model, a) && is_named(model, b) ? join_sizes(n, a, b) : QOPT_DIM_INVALID;
  if (length == QOPT_DIM_INVALID)
    onnx_equate(n, a, b);
  return length == QOPT_DIM_INVALID ? a : length;
}

/// An axis that may have length 1 is read at index 0 if it has, and otherwise at each index.
static MlirValue stretch(onnx_node *n, MlirValue x, qopt_shape shape) {
  qopt_shape from = qopt_shape_of(x);
  for (int axis = 0; axis < from.rank; axis++) {
    qopt_shape line = {1, {shape.dims[shape.rank - from.rank + axis]}};
    if (from.dims[axis] == 1 || from.dims[axis] == line.dims[0])
      continue;
    qopt_shape stretched = qopt_shape_of(x);
    stretched.dims[axis] = line.dims[0];
    onnx_shape(n, (onnx_list){stretched.rank, stretched.dims});
    MlirValue step = qopt_splat_dim(n->b, QOPT_I64, line, is_several(n, from.dims[axis]));
    x = qopt_take(n->b, x, axis, qopt_binary(n->b, QOPT_OP_MULI, qopt_iota(n->b, line, 0), step));
  }
  return qopt_broadcast_to(n->b, x, shape);
}

void onnx_broadcast_together(onnx_node *n, MlirValue *values, int count) {
  qopt_shape joint = qopt_shape_of(values[0]);
  for (int i = 1; i < count; i++) {
    qopt_shape next = qopt_shape_of(values[i]), other = joint.rank >= next.rank ? next : joint;
    joint = joint.rank >= next.rank ? joint : next;
    for (int axis = 0; axis < other.rank; axis++) {
      qopt_dim *length = &joint.dims[joint.rank - other.rank + axis];
      *length = join_lengths(n, *length, other.dims[axis]);
    }
  }
  if (!qopt_shape_equal(joint, qopt_shape_of(values[0])))
    onnx_shape(n, (onnx_list){joint.rank, joint.dims});
  for (int i = 0; i < count; i++)
    values[i] = stretch(n, values[i], joint);
}
