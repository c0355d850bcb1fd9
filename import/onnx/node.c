#include "import/onnx/node.h"

#include "import/onnx/lengths.h"
#include "runtime/status.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void onnx_abandon(onnx_node *n, qopt_status status, const char *format, ...) {
  va_list args;
  va_start(args, format);
  vsnprintf(n->reason.text, sizeof n->reason.text, format, args);
  va_end(args);
  n->status = status;
  longjmp(n->escape, 1);
}

void *onnx_scratch(onnx_node *n, size_t count, size_t size) {
  void *memory = calloc(count + 1, size);
  if (!memory)
    onnx_reject(n, "out of memory");
  arrput(n->scratch, memory);
  return memory;
}

// ---- Inputs and outputs ----

bool onnx_has_input(const onnx_node *n, int index) {
  return (size_t)index < n->proto->n_input && *n->proto->input[index];
}

bool onnx_has_output(const onnx_node *n, int index) {
  return (size_t)index < n->proto->n_output && *n->proto->output[index];
}

bool onnx_is_read(const onnx_node *n, int index) {
  return onnx_has_output(n, index) && shgeti(n->model->read, n->proto->output[index]) >= 0;
}

bool onnx_has_word(const char *words, const char *word) {
  for (size_t length; *words; words += length + (words[length] == ' ')) {
    length = strcspn(words, " ");
    if (length == strlen(word) && strncmp(words, word, length) == 0)
      return true;
  }
  return false;
}

void onnx_expect_only(onnx_node *n, int count, const char *attributes) {
  for (int i = count; (size_t)i < n->proto->n_input; i++)
    if (onnx_has_input(n, i))
      onnx_refuse(n, "qopt does not take its input %d", i);
  for (size_t i = 0; i < n->proto->n_attribute; i++) {
    const char *name = n->proto->attribute[i]->name;
    if (name && !onnx_has_word(attributes, name))
      onnx_refuse(n, "qopt does not take its attribute '%s'", name);
  }
}

const onnx_value *onnx_named_value(onnx_node *n, const char *name) {
  ptrdiff_t place = shgeti(n->model->values, name);
  if (place < 0)
    onnx_reject(n, "nothing before it defines '%s'", name);
  onnx_value *value = &n->model->values[place].value;
  if (!qopt_present(value->tensor) && value->initializer)
    value->tensor = onnx_read_tensor(n, value->initializer);
  if (!qopt_present(value->tensor) && value->bound)
    value->tensor = onnx_read_bound(n, name, value->bound);
  if (!qopt_present(value->tensor) && n->model->options.survey)
    onnx_refuse(n, "'%s' is not a tensor of known rank in one of qopt's formats", name);
  if (!qopt_present(value->tensor))
    onnx_refuse(n, "%s", ""); // The fault is an earlier node's, and has been reported.
  return value;
}

MlirValue onnx_input(onnx_node *n, int index) {
  if (!onnx_has_input(n, index))
    onnx_reject(n, "it needs input %d", index);
  return onnx_named_value(n, n->proto->input[index])->tensor;
}

MlirValue onnx_optional(onnx_node *n, int index) {
  return onnx_has_input(n, index) ? onnx_input(n, index) : QOPT_NO_VALUE;
}

MlirValue onnx_wide_input(onnx_node *n, int index) {
  MlirValue x = onnx_input(n, index);
  qopt_format format = qopt_format_of(x);
  if (!qopt_format_is_float(format) || !qopt_format_is_arithmetic(format))
    onnx_refuse(n, "input %d must be a float of 16 bits or more, not %s", index,
                qopt_format_name(format));
  return format == QOPT_F64 ? x : qopt_cast(n->b, x, QOPT_F32);
}

MlirValue onnx_narrow(onnx_node *n, MlirValue x) {
  return qopt_cast(n->b, x, qopt_format_of(onnx_input(n, 0)));
}

void onnx_set_output(onnx_node *n, int index, MlirValue value, bool has_two_bits) {
  const char *problem = qopt_type_problem(mlirValueGetType(value));
  if (problem)
    onnx_refuse(n, "cannot make output %d: %s", index, problem);
  qopt_shape shape = qopt_shape_of(value);
  onnx_keep_simple(n, qopt_shape_count(shape));
  for (int axis = 0; axis < shape.rank; axis++) // Shape may read it even if no element is computed.
    onnx_assume(n, shape.dims[axis], false);
  if (onnx_has_output(n, index))
    shput(n->model->values, n->proto->output[index], ((onnx_value){value, NULL, has_two_bits}));
}

// ---- Attributes ----

const Onnx__AttributeProto *onnx_attribute(const onnx_node *n, const char *name) {
  for (size_t i = 0; i < n->proto->n_attribute; i++)
    if (n->proto->attribute[i]->name && strcmp(n->proto->attribute[i]->name, name) == 0)
      return n->proto->attribute[i];
  return NULL;
}

static const Onnx__AttributeProto *typed_attribute(onnx_node *n, const char *name,
                                                   Onnx__AttributeProto__AttributeType type) {
  const Onnx__AttributeProto *found = name ? onnx_attribute(n, name) : NULL;
  if (found && found->type != type)
    onnx_reject(n, "attribute '%s' has the wrong type", name);
  return found;
}

int64_t onnx_int(onnx_node *n, const char *name, int64_t fallback) {
  const Onnx__AttributeProto *found =
      typed_attribute(n, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT);
  return found ? onnx_as_length(found->i) : fallback;
}

double onnx_real(onnx_node *n, const char *name, double fallback) {
  const Onnx__AttributeProto *found =
      typed_attribute(n, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT);
  return found ? found->f : (float)fallback;
}

qopt_label onnx_string(onnx_node *n, const char *name, const char *fallback) {
  const Onnx__AttributeProto *found =
      typed_attribute(n, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING);
  if (!found || found->s.len == 0)
    return qopt_labelf("%s", fallback);
  return qopt_labelf("%.*s", (int)found->s.len, (const char *)found->s.data);
}

onnx_list onnx_integers(onnx_node *n, const char *attribute, int input) {
  enum { MAX_COUNT = 1 << 16 };
  const Onnx__AttributeProto *found =
      typed_attribute(n, attribute, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS);
  MlirValue x = found || input < 0 ? QOPT_NO_VALUE : onnx_optional(n, input);
  qopt_dim count = found ? (qopt_dim)found->n_ints : qopt_present(x) ? qopt_count_of(x) : 0;
  if (count > MAX_COUNT)
    onnx_refuse(n, "it cannot take a list of %s numbers", qopt_print_dim(count).text);
  onnx_list list = {(int)count, onnx_scratch(n, count, sizeof *list.at)};
  for (int i = 0; i < list.count; i++) {
    list.at[i] = found ? onnx_as_length(found->ints[i]) : onnx_known_element(n, x, i);
    if (list.at[i] == QOPT_DIM_INVALID)
      onnx_refuse(n, "input %d must be integers that follow from constants and shapes", input);
  }
  return list;
}

// ---- Types and shapes ----

qopt_format onnx_format(onnx_node *n, int64_t data_type) {
  if (!onnx_format_of(data_type))
    onnx_refuse(n, "qopt has no format for data type %" PRId64, data_type);
  return onnx_format_of(data_type);
}

int onnx_axis(onnx_node *n, int64_t axis, int rank) {
  if (axis < -rank || axis >= rank)
    onnx_reject(n, "a tensor of rank %d has no axis %s", rank, qopt_print_dim(axis).text);
  return (int)(axis < 0 ? axis + rank : axis);
}

unsigned onnx_axis_set(onnx_node *n, onnx_list axes, int rank) {
  unsigned set = 0;
  for (int i = 0; i < axes.count; i++) {
    int axis = onnx_axis(n, axes.at[i], rank);
    if (set >> axis & 1)
      onnx_reject(n, "it names axis %d twice", axis);
    set |= 1U << axis;
  }
  return set;
}

void onnx_append_axis(onnx_node *n, qopt_shape *shape, qopt_dim length) {
  if (shape->rank == QOPT_MAX_RANK)
    onnx_refuse(n, "it needs a tensor of more than %d axes", QOPT_MAX_RANK);
  if (length < 0)
    onnx_reject(n, "an axis cannot have length %" PRId64, length);
  shape->dims[shape->rank++] = length;
  const char *problem = qopt_type_problem(qopt_tensor_type(n->b->mlir, QOPT_F32, *shape));
  if (problem)
    onnx_refuse(n, "cannot make a tensor of shape %s: %s", qopt_print_shape(*shape).text, problem);
}

qopt_shape onnx_shape(onnx_node *n, onnx_list lengths) {
  qopt_shape shape = {0};
  for (int i = 0; i < lengths.count; i++)
    onnx_append_axis(n, &shape, lengths.at[i]);
  return shape;
}

void onnx_equate(onnx_node *n, qopt_dim a, qopt_dim b) {
  if (qopt_equate(&n->model->equations, a, b))
    return;
  if (!n->model->equations.has_grown)
    onnx_give_up_cases(n->model, qopt_dim_sub(a, b));
  if (qopt_dim_is_static(a) && qopt_dim_is_static(b))
    onnx_reject(n, "the lengths %" PRId64 " and %" PRId64 " must be equal", a, b);
  onnx_refuse(n, "cannot show that the lengths %s and %s are equal", qopt_print_dim(a).text,
              qopt_print_dim(b).text);
}

MlirValue onnx_reshape(onnx_node *n, MlirValue x, qopt_shape shape) {
  onnx_equate(n, qopt_count_of(x), qopt_shape_count(shape));
  return qopt_reshape(n->b, x, shape);
}

qopt_shape onnx_joint_shape(onnx_node *n, qopt_shape a, qopt_shape b) {
  qopt_shape joint = a.rank >= b.rank ? a : b, other = a.rank >= b.rank ? b : a;
  for (int axis = 0; axis < other.rank; axis++) {
    qopt_dim *length = &joint.dims[joint.rank - other.rank + axis];
    if (*length == 1)
      *length = other.dims[axis];
    else if (other.dims[axis] != 1)
      onnx_equate(n, *length, other.dims[axis]);
  }
  return qopt_shape_equal(joint, a) ? a : onnx_shape(n, (onnx_list){joint.rank, joint.dims});
}

MlirValue onnx_broadcast(onnx_node *n, MlirValue x, qopt_shape shape) {
  if (!qopt_shape_equal(onnx_joint_shape(n, shape, qopt_shape_of(x)), shape))
    onnx_reject(n, "%s does not broadcast to %s", qopt_print_shape(qopt_shape_of(x)).text,
                qopt_print_shape(shape).text);
  return qopt_broadcast_to(n->b, x, shape);
}

MlirValue onnx_binary(onnx_node *n, qopt_op_kind kind, MlirValue x, MlirValue y) {
  if (qopt_format_of(x) != qopt_format_of(y))
    onnx_reject(n, "its operands are %s and %s", qopt_format_name(qopt_format_of(x)),
                qopt_format_name(qopt_format_of(y)));
  MlirValue both[] = {x, y};
  onnx_broadcast_together(n, both, 2);
  return qopt_binary(n->b, kind, both[0], both[1]);
}
