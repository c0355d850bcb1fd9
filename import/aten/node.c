#include "import/aten/node.h"

#include "import/aten/eager.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void record(aten_node *n, qopt_status status, const char *format, va_list args) {
  n->status = status;
  vsnprintf(n->reason.text, sizeof n->reason.text, format, args);
}

void aten_refuse(aten_node *n, const char *format, ...) {
  va_list args;
  va_start(args, format);
  record(n, QOPT_UNSUPPORTED, format, args);
  va_end(args);
  longjmp(n->escape, 1);
}

void aten_reject(aten_node *n, const char *format, ...) {
  va_list args;
  va_start(args, format);
  record(n, QOPT_INVALID_ARGUMENT, format, args);
  va_end(args);
  longjmp(n->escape, 1);
}

MlirValue *aten_scratch(aten_node *n, int count) {
  MlirValue *values = calloc(count + 1, sizeof *values);
  if (!values)
    aten_refuse(n, "out of memory");
  arrput(n->scratch, values);
  return values;
}

// ---- Results ----

static aten_tensor *result(aten_node *n, int index) {
  if (index >= arrlen(n->results))
    aten_reject(n, "result %d is missing", index);
  return n->results[index];
}

qopt_shape aten_result_shape(aten_node *n, int index) {
  return result(n, index)->meta.shape;
}

MlirValue aten_set_result(aten_node *n, int index, MlirValue value) {
  aten_tensor *tensor = result(n, index);
  tensor->value = aten_cast(n, aten_reshape(n, value, tensor->meta.shape), tensor->meta.format);
  return tensor->value;
}

// ---- Arguments ----

static const char *shown(const char *name) {
  return name ? name : "self";
}

/// The argument's payload, with its kind in `*tag`. NULL for None.
static const json_t *find(const aten_node *n, const char *name, const char **tag) {
  const json_t *inputs = json_object_get(n->json, "inputs");
  for (size_t i = 0; i < json_array_size(inputs); i++) {
    const json_t *input = json_array_get(inputs, i);
    if (name && strcmp(aten_text(input, "name"), name) != 0)
      continue;
    const json_t *payload = aten_union(json_object_get(input, "arg"), tag);
    if (strcmp(*tag, "as_optional_tensor") == 0)
      payload = aten_union(payload, tag);
    return strcmp(*tag, "as_none") == 0 ? NULL : payload;
  }
  *tag = "";
  return NULL;
}

bool aten_has(const aten_node *n, const char *name) {
  const char *tag;
  return find(n, name, &tag);
}

aten_tensor *aten_find_tensor(const aten_node *n, const char *name) {
  const char *tag;
  const json_t *payload = find(n, name, &tag);
  return strcmp(tag, "as_tensor") == 0 ? shget(n->scope->tensors, aten_text(payload, "name"))
                                       : NULL;
}

static MlirValue read_tensor(aten_node *n, const json_t *reference) {
  const char *name = aten_text(reference, "name"), *problem;
  aten_tensor *tensor = shget(n->scope->tensors, name);
  if (!tensor)
    aten_reject(n, "nothing before it defines the tensor '%s'", name);
  MlirValue value = aten_tensor_read(n->b, tensor, &problem);
  if (!qopt_present(value))
    aten_refuse(n, "cannot read '%s': %s", name, problem);
  return value;
}

MlirValue aten_value(aten_node *n, const char *name) {
  aten_operand operand = aten_argument(n, name);
  if (!qopt_present(operand.tensor))
    aten_refuse(n, "'%s' is a number, not a tensor", shown(name));
  return operand.tensor;
}

MlirValue aten_optional(aten_node *n, const char *name) {
  return aten_has(n, name) ? aten_value(n, name) : QOPT_NO_VALUE;
}

MlirValue *aten_values(aten_node *n, const char *name, bool allow_none, int *count) {
  const char *tag;
  const json_t *list = find(n, name, &tag);
  *count = (int)json_array_size(list);
  if (*count == 0)
    aten_reject(n, "'%s' must list at least one tensor", shown(name));
  MlirValue *values = aten_scratch(n, *count);
  for (int i = 0; i < *count; i++) {
    const json_t *item = json_array_get(list, i), *wrapped = json_object_get(item, "as_tensor");
    if (!allow_none || !json_object_get(item, "as_none"))
      values[i] = read_tensor(n, wrapped ? wrapped : item);
  }
  return values;
}

/// What the graph records for the symbolic integer that `reference` names.
static const json_t *symbolic(const aten_node *n, const json_t *reference) {
  const json_t *table = json_object_get(n->scope->graph, "sym_int_values");
  const json_t *found = json_object_get(table, aten_text(reference, "as_name"));
  return found ? found : reference;
}

/// Reads a number, or a reference to a symbolic one.
static aten_operand read_integer(aten_node *n, const json_t *json) {
  if (json_is_integer(json))
    return aten_of_int(json_integer_value(json));
  if (json_is_integer(json_object_get(json, "as_int")))
    return read_integer(n, json_object_get(json, "as_int"));
  qopt_dim size = aten_read_size(n->b->mlir, symbolic(n, json));
  if (size == QOPT_DIM_INVALID)
    aten_refuse(n, "a size is not a polynomial in the inputs' lengths");
  if (qopt_dim_is_static(size))
    return aten_of_int(size);
  return (aten_operand){.format = QOPT_I64, .real = NAN, .integer = size, .is_dynamic = true};
}

aten_operand aten_argument(aten_node *n, const char *name) {
  const char *tag;
  const json_t *payload = find(n, name, &tag);
  if (!payload)
    aten_reject(n, "the argument '%s' is missing", shown(name));
  if (strcmp(tag, "as_tensor") == 0)
    return aten_of(read_tensor(n, payload));
  if (strcmp(tag, "as_int") == 0 || strcmp(tag, "as_sym_int") == 0)
    return read_integer(n, payload);
  if (json_is_boolean(payload))
    return (aten_operand){
        .format = QOPT_BOOL, .real = json_is_true(payload), .integer = json_is_true(payload)};
  if (strcmp(tag, "as_float") != 0)
    aten_refuse(n, "'%s' is neither a tensor nor a fixed number (%s)", shown(name), tag);
  // JSON has no Infinity or NaN, so they come as strings.
  return aten_of_real(json_is_string(payload) ? strtod(json_string_value(payload), NULL)
                                              : json_number_value(payload));
}

aten_operand aten_argument_or(aten_node *n, const char *name, aten_operand fallback) {
  return aten_has(n, name) ? aten_argument(n, name) : fallback;
}

static aten_operand fixed_number(aten_node *n, const char *name, aten_operand fallback) {
  aten_operand number = aten_argument_or(n, name, fallback);
  if (qopt_present(number.tensor) || number.is_dynamic)
    aten_refuse(n, "'%s' is not known until the graph runs", shown(name));
  return number;
}

double aten_real(aten_node *n, const char *name, double fallback) {
  return fixed_number(n, name, aten_of_real(fallback)).real;
}

int64_t aten_int(aten_node *n, const char *name, int64_t fallback) {
  aten_operand number = fixed_number(n, name, aten_of_int(fallback));
  if (number.format == QOPT_F64)
    aten_refuse(n, "'%s' is not an integer", shown(name));
  return number.integer;
}

bool aten_flag(aten_node *n, const char *name, bool fallback) {
  return aten_int(n, name, fallback) != 0;
}

bool aten_flag_at(aten_node *n, const char *name, int index) {
  const char *tag;
  const json_t *item = json_array_get(find(n, name, &tag), index);
  const json_t *flag = json_is_object(item) ? json_object_get(item, "as_bool") : item;
  if (!json_is_boolean(flag))
    aten_reject(n, "entry %d of '%s' is not a flag", index, shown(name));
  return json_is_true(flag);
}

const char *aten_string(aten_node *n, const char *name, const char *fallback) {
  const char *tag, *text = json_string_value(find(n, name, &tag));
  return text ? text : fallback;
}

qopt_format aten_dtype(aten_node *n, const char *name, qopt_format fallback) {
  const char *tag;
  const json_t *payload = find(n, name, &tag);
  qopt_format format = payload ? aten_read_dtype(payload) : fallback;
  if (!format)
    aten_refuse(n, "'%s' is not one of qopt's formats", shown(name));
  return format;
}

/// Python writes "to the end" as the largest integer, which no qopt_dim holds.
static qopt_dim as_dim(aten_operand number) {
  if (number.is_dynamic)
    return number.integer;
  return (int64_t)fmin(fmax(number.real, -QOPT_MAX_ELEMENTS), QOPT_MAX_ELEMENTS);
}

int aten_sizes(aten_node *n, const char *name, qopt_dim *sizes, int capacity) {
  const char *tag;
  const json_t *payload = find(n, name, &tag);
  size_t count = json_is_array(payload) ? json_array_size(payload) : payload != NULL;
  if (count > (size_t)capacity)
    aten_refuse(n, "'%s' has more than %d entries", shown(name), capacity);
  for (size_t i = 0; i < count; i++)
    sizes[i] =
        as_dim(read_integer(n, json_is_array(payload) ? json_array_get(payload, i) : payload));
  return (int)count;
}

int aten_wrap_axis(aten_node *n, int64_t axis, int rank) {
  int count = rank > 0 ? rank : 1;
  if (!qopt_dim_is_static(axis))
    aten_refuse(n, "an axis is not known until the graph runs");
  if (axis < -count || axis >= count)
    aten_reject(n, "axis %" PRId64 " is out of range for rank %d", axis, rank);
  return (int)(axis < 0 ? axis + count : axis);
}

int aten_axis(aten_node *n, const char *name, int fallback, int rank) {
  if (rank == 0)
    aten_refuse(n, "its tensor has no axes");
  return aten_wrap_axis(n, as_dim(aten_of_int(aten_int(n, name, fallback))), rank);
}
