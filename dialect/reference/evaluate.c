// Running functions and dispatching ops.
#include "dialect/constant.h"
#include "dialect/reference/evaluation.h"
#include "dialect/requirements.h"
#include "dialect/runtime_op.h"
#include "runtime/status.h"

#include <stdlib.h>
#include <string.h>

int64_t qopt_evaluate_dim(const qopt_evaluator *evaluator, qopt_dim dim) {
  const qopt_sizes *sizes = evaluator->sizes;
  return qopt_dim_evaluate(dim, sizes ? sizes->names : NULL, evaluator->size_values,
                           sizes ? sizes->count : 0);
}

qopt_array qopt_array_for(const qopt_evaluator *evaluator, MlirValue value, void *data) {
  qopt_shape shape = qopt_shape_of(value);
  for (int axis = 0; axis < shape.rank; axis++) {
    int64_t length = qopt_evaluate_dim(evaluator, shape.dims[axis]);
    shape.dims[axis] = length < 0 ? QOPT_DIM_INVALID : length;
  }
  return (qopt_array){qopt_format_of(value), shape, qopt_shape_count(shape), data};
}

const qopt_array *qopt_array_of(const qopt_evaluation *e, MlirValue operand) {
  for (int i = 0; i < qopt_num_operands(e->op); i++)
    if (qopt_same(qopt_operand(e->op, i), operand))
      return &e->operands[i];
  return NULL;
}

static size_t bytes_of(const qopt_array *array) {
  return qopt_format_bytes(array->format, array->count);
}

static qopt_status allocate(qopt_array *array) {
  if (array->count > QOPT_MAX_ELEMENTS)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "the inputs' sizes give it an impossible shape");
  array->data = calloc(bytes_of(array) + 1, 1);
  return array->data ? QOPT_OK
                     : qopt_fail(QOPT_OUT_OF_MEMORY, "cannot allocate %zu bytes", bytes_of(array));
}

static qopt_status evaluate_source(const qopt_evaluation *e) {
  qopt_array *result = e->result;
  if (e->kind == QOPT_OP_CONSTANT) {
    const void *data = qopt_constant_data(e->evaluator->context, e->op);
    if (!data)
      return qopt_fail(QOPT_INVALID_ARGUMENT, "the constant's data is missing");
    memcpy(result->data, data, bytes_of(result));
  } else if (e->kind == QOPT_OP_SPLAT) {
    MlirAttribute value = qopt_attr(e->op, "value");
    uint64_t code = qopt_is_number_attr(value)
                        ? qopt_splat_code(e->op)
                        : (uint64_t)qopt_evaluate_dim(e->evaluator, qopt_as_dim(value));
    for (int64_t i = 0; i < result->count; i++)
      qopt_code_store(result->format, result->data, i, code);
  } else {
    int axis = qopt_axis_of(e->op);
    int64_t inner = qopt_shape_span(result->shape, axis + 1, result->shape.rank);
    for (int64_t i = 0; i < result->count; i++)
      qopt_code_store(QOPT_I64, result->data, i, i / inner % result->shape.dims[axis]);
  }
  return QOPT_OK;
}

static qopt_status dispatch(const qopt_evaluation *e) {
  if (e->kind == QOPT_OP_POOL)
    return qopt_evaluate_pool(e);
  switch (qopt_op_describe(e->kind)->op_class) {
  case QOPT_CLASS_SOURCE:
    return evaluate_source(e);
  case QOPT_CLASS_ELEMENTWISE:
    return qopt_evaluate_elementwise(e);
  case QOPT_CLASS_VIEW:
    return qopt_evaluate_view(e);
  case QOPT_CLASS_REDUCTION:
    return qopt_evaluate_reduce(e);
  case QOPT_CLASS_QUANTIZER:
    return qopt_evaluate_quantizer(e);
  default:
    return qopt_hooks_of(e->kind)->evaluate(e);
  }
}

static qopt_status at_op(MlirOperation op, qopt_status status) {
  qopt_label place = qopt_print_location(mlirOperationGetLocation(op));
  return qopt_fail(status, "%s%s'%s': %s", place.text, place.text[0] ? ": " : "", qopt_op_name(op),
                   qopt_last_error());
}

qopt_status qopt_evaluate_op(const qopt_evaluator *evaluator, MlirOperation op,
                             const qopt_array *operands, qopt_array *result) {
  qopt_evaluation e = {evaluator, op, qopt_kind(op), operands, result};
  qopt_op_class op_class = qopt_op_describe(e.kind)->op_class;
  if (op_class == QOPT_CLASS_OTHER)
    return at_op(op, qopt_fail(QOPT_UNSUPPORTED, "qopt cannot run this op"));

  *result = qopt_array_for(evaluator, qopt_result(op), NULL);
  qopt_status status = allocate(result);
  qopt_array magnitudes = {QOPT_F64, result->shape, result->count};
  if (status == QOPT_OK && qopt_is_inexact(op) && op_class != QOPT_CLASS_ELEMENTWISE)
    status = allocate(&magnitudes);
  e.magnitudes = magnitudes.data;
  if (status == QOPT_OK && result->count > 0)
    status = dispatch(&e);
  if (status == QOPT_OK && evaluator->observe)
    status = evaluator->observe(evaluator->user, op, result, e.magnitudes);
  free(magnitudes.data);
  if (status == QOPT_OK)
    return QOPT_OK;
  free(result->data);
  result->data = NULL;
  return at_op(op, status);
}

/// A value that the function has computed and still needs.
typedef struct live_value {
  const void *key;
  qopt_array array;
  int uses_left;
} live_value;

static void define(live_value **live, MlirValue value, qopt_array array, bool is_owned) {
  // A borrowed array starts with more uses than it can lose, so that it is never freed.
  live_value entry = {value.ptr, array, is_owned ? 0 : INT32_MAX / 2};
  QOPT_EACH_USE(use, value)
    entry.uses_left++;
  if (entry.uses_left == 0)
    free(array.data);
  else
    hmputs(*live, entry);
}

static qopt_status evaluate_call(const qopt_evaluator *evaluator, MlirOperation call,
                                 const qopt_array *operands, live_value **live) {
  MlirOperation callee = qopt_callee(call);
  if (!qopt_has_attr(callee, "qopt.kernel") ||
      !qopt_is_entry(mlirOperationGetParentOperation(call)))
    return at_op(call, qopt_fail(QOPT_UNSUPPORTED, "only kernels can be called; inline first"));
  void **buffers = NULL;
  int num_operands = qopt_num_operands(call), num_results = (int)mlirOperationGetNumResults(call);
  for (int i = 0; i < num_operands; i++)
    arrput(buffers, operands[i].data);
  qopt_status status = QOPT_OK;
  for (int i = 0; i < num_results && status == QOPT_OK; i++) {
    qopt_array result = qopt_array_for(evaluator, mlirOperationGetResult(call, i), NULL);
    status = allocate(&result);
    arrput(buffers, result.data);
  }
  if (status == QOPT_OK && buffers)
    status = qopt_evaluate_function(evaluator, callee, buffers, buffers + num_operands);
  for (int i = 0; num_operands + i < arrlen(buffers); i++) {
    MlirValue result = mlirOperationGetResult(call, i);
    define(live, result, qopt_array_for(evaluator, result, buffers[num_operands + i]), true);
  }
  arrfree(buffers);
  return status;
}

/// Results may overwrite arguments that other results are, so all are copied aside first.
static qopt_status deliver(qopt_array *values, void *const *results) {
  qopt_status status = QOPT_OK;
  for (ptrdiff_t i = 0; i < arrlen(values); i++) {
    const void *source = values[i].data;
    values[i].data = NULL;
    if (status == QOPT_OK)
      status = allocate(&values[i]);
    if (values[i].data && values[i].count > 0)
      memcpy(values[i].data, source, bytes_of(&values[i]));
  }
  for (ptrdiff_t i = 0; i < arrlen(values); i++) {
    if (status == QOPT_OK && values[i].data && values[i].count > 0)
      memcpy(results[i], values[i].data, bytes_of(&values[i]));
    free(values[i].data);
  }
  return status;
}

static qopt_status step(const qopt_evaluator *evaluator, MlirOperation op, live_value **live,
                        void *const *results) {
  qopt_array *operands = NULL;
  for (int i = 0; i < qopt_num_operands(op); i++)
    arrput(operands, hmgets(*live, qopt_operand(op, i).ptr).array);

  qopt_status status = QOPT_OK;
  qopt_op_kind kind = qopt_kind(op);
  if (kind == QOPT_OP_RETURN) {
    status = deliver(operands, results);
  } else if (kind == QOPT_OP_CALL) {
    status = evaluate_call(evaluator, op, operands, live);
  } else {
    qopt_array result = {0};
    status = qopt_evaluate_op(evaluator, op, operands, &result);
    if (status == QOPT_OK)
      define(live, qopt_result(op), result, true);
  }
  arrfree(operands);

  for (int i = 0; i < qopt_num_operands(op); i++) {
    live_value *used = hmgetp(*live, qopt_operand(op, i).ptr);
    if (--used->uses_left == 0)
      free(used->array.data);
  }
  return status;
}

static qopt_status check_requirements(const qopt_evaluator *evaluator, MlirOperation function) {
  for (int i = 0; i < qopt_num_requirements(function); i++) {
    qopt_requirement requirement = qopt_requirement_of(function, i);
    int64_t size = qopt_evaluate_dim(evaluator, requirement.size);
    if (requirement.nonzero ? size == 0 : size < 0)
      return qopt_fail(qopt_requirement_status(requirement), "%s", requirement.text);
  }
  return QOPT_OK;
}

qopt_status qopt_evaluate_function(const qopt_evaluator *evaluator, MlirOperation function,
                                   void *const *arguments, void *const *results) {
  QOPT_TRY(check_requirements(evaluator, function));
  MlirBlock body = qopt_body(function);
  live_value *live = NULL;
  for (intptr_t i = 0; i < mlirBlockGetNumArguments(body); i++) {
    MlirValue argument = mlirBlockGetArgument(body, i);
    define(&live, argument, qopt_array_for(evaluator, argument, arguments[i]), false);
  }
  qopt_status status = QOPT_OK;
  QOPT_EACH_OP(op, body)
    if (status == QOPT_OK)
      status = step(evaluator, op, &live, results);

  for (ptrdiff_t i = 0; i < hmlen(live); i++)
    if (live[i].uses_left > 0 && live[i].uses_left < INT32_MAX / 2)
      free(live[i].array.data);
  hmfree(live);
  return status;
}
