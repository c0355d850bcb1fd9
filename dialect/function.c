#include "dialect/function.h"

#include <string.h>

MlirModule qopt_module_create_empty(qopt_context *context, MlirLocation loc) {
  MlirModule module = mlirModuleCreateEmpty(loc);
  qopt_set_attr(mlirModuleGetOperation(module), "qopt.version",
                qopt_int_attr(context->mlir, QOPT_IR_VERSION));
  return module;
}

static intptr_t array_length(MlirAttribute array) {
  return qopt_present(array) && mlirAttributeIsAArray(array) ? mlirArrayAttrGetNumElements(array)
                                                             : 0;
}

static void append_to_array(MlirOperation op, const char *name, MlirAttribute element) {
  MlirAttribute old = qopt_attr(op, name), *elements = NULL;
  for (intptr_t i = 0; i < array_length(old); i++)
    arrput(elements, mlirArrayAttrGetElement(old, i));
  arrput(elements, element);
  qopt_set_attr(op, name,
                mlirArrayAttrGet(mlirOperationGetContext(op), arrlen(elements), elements));
  arrfree(elements);
}

static MlirAttribute port_attrs(MlirContext mlir, const char *name, int updates) {
  MlirNamedAttribute attrs[2];
  int count = 0;
  if (name)
    attrs[count++] = qopt_named("qopt.name", qopt_string_attr(mlir, name));
  if (updates >= 0)
    attrs[count++] = qopt_named("qopt.updates", qopt_int_attr(mlir, updates));
  return mlirDictionaryAttrGet(mlir, count, attrs);
}

qopt_builder qopt_function_begin(qopt_builder *in_module, const char *name) {
  qopt_builder *b = in_module;
  MlirOperation function = qopt_build_op(
      b, &(qopt_op_spec){"func.func", .num_regions = 1,
                         .attrs = {{"sym_name", qopt_string_attr(b->mlir, name)},
                                   {"function_type", mlirTypeAttrGet(mlirFunctionTypeGet(
                                                         b->mlir, 0, NULL, 0, NULL))}}});
  return qopt_builder_at_end(b->context, qopt_add_block(function, 0, NULL, 0), b->loc);
}

MlirValue qopt_function_add_argument(qopt_builder *body, MlirType type, const char *name) {
  append_to_array(mlirBlockGetParentOperation(body->block), "arg_attrs",
                  port_attrs(body->mlir, name, -1));
  return mlirBlockAddArgument(body->block, type, body->loc);
}

MlirOperation qopt_function_finish(qopt_builder *body, const qopt_function_result *results,
                                   int count) {
  MlirOperation function = mlirBlockGetParentOperation(body->block);
  MlirType *types = NULL;
  MlirValue *values = NULL;
  MlirAttribute *attrs = NULL;
  intptr_t num_arguments = mlirBlockGetNumArguments(body->block);
  for (intptr_t i = 0; i < num_arguments; i++)
    arrput(types, mlirValueGetType(mlirBlockGetArgument(body->block, i)));
  for (int i = 0; i < count; i++) {
    arrput(types, mlirValueGetType(results[i].value));
    arrput(values, results[i].value);
    arrput(attrs, port_attrs(body->mlir, results[i].name, results[i].updates));
  }
  qopt_set_attr(function, "function_type",
                mlirTypeAttrGet(mlirFunctionTypeGet(body->mlir, num_arguments, types, count,
                                                    count ? types + num_arguments : NULL)));
  qopt_set_attr(function, "res_attrs", mlirArrayAttrGet(body->mlir, count, attrs));

  MlirOperation old = mlirBlockGetTerminator(body->block);
  if (qopt_kind(old) == QOPT_OP_RETURN)
    mlirOperationDestroy(old);
  qopt_builder end = qopt_builder_at_end(body->context, body->block, body->loc);
  qopt_build_op(&end, &(qopt_op_spec){"func.return", values, count});
  arrfree(types);
  arrfree(values);
  arrfree(attrs);
  return function;
}

void qopt_function_append_results(qopt_context *context, MlirOperation function,
                                  const MlirValue *values, int count) {
  MlirOperation end = mlirBlockGetTerminator(qopt_body(function));
  qopt_function_result *results = NULL;
  for (int i = 0; i < qopt_num_operands(end); i++) {
    const char *name = qopt_as_string(qopt_result_attr(function, i, "qopt.name"), NULL);
    arrput(results,
           ((qopt_function_result){qopt_operand(end, i), name, qopt_result_updates(function, i)}));
  }
  for (int i = 0; i < count; i++)
    arrput(results, ((qopt_function_result){values[i], NULL, -1}));
  qopt_builder b = qopt_builder_before(context, end);
  qopt_function_finish(&b, results, (int)arrlen(results));
  arrfree(results);
}

void qopt_function_declare_size(qopt_builder *body, qopt_dim name) {
  append_to_array(mlirBlockGetParentOperation(body->block), "qopt.sizes",
                  qopt_dim_attr(body->mlir, name));
}

bool qopt_is_entry(MlirOperation op) {
  const char *visibility = qopt_string_of(op, "sym_visibility");
  return qopt_kind(op) == QOPT_OP_FUNC && qopt_present(qopt_body(op)) &&
         (!*visibility || strcmp(visibility, "public") == 0);
}

const char *qopt_function_name(MlirOperation function) {
  return qopt_string_of(function, "sym_name");
}

MlirOperation qopt_callee(MlirOperation call) {
  const char *name = mlirFlatSymbolRefAttrGetValue(qopt_attr(call, "callee")).data;
  QOPT_EACH_OP(op, mlirOperationGetBlock(mlirOperationGetParentOperation(call)))
    if (strcmp(qopt_function_name(op), name) == 0)
      return op;
  return QOPT_NO_OP;
}

static MlirAttribute port_attr(MlirOperation function, const char *ports, int index,
                               const char *name) {
  MlirAttribute all = qopt_attr(function, ports);
  if (index >= array_length(all))
    return mlirAttributeGetNull();
  return mlirDictionaryAttrGetElementByName(mlirArrayAttrGetElement(all, index), qopt_str(name));
}

MlirAttribute qopt_result_attr(MlirOperation function, int index, const char *name) {
  return port_attr(function, "res_attrs", index, name);
}

qopt_label qopt_argument_name(MlirOperation function, int index) {
  const char *name = qopt_as_string(port_attr(function, "arg_attrs", index, "qopt.name"), NULL);
  return name ? qopt_labelf("%s", name) : qopt_labelf("arg%d", index);
}

qopt_label qopt_result_name(MlirOperation function, int index) {
  const char *name = qopt_as_string(qopt_result_attr(function, index, "qopt.name"), NULL);
  return name ? qopt_labelf("%s", name) : qopt_labelf("out%d", index);
}

int qopt_result_updates(MlirOperation function, int index) {
  int64_t argument = qopt_as_int(qopt_result_attr(function, index, "qopt.updates"), -1);
  return argument < 0 ? -1 : argument < INT32_MAX ? (int)argument : INT32_MAX;
}

int qopt_size_index(const qopt_sizes *sizes, qopt_dim name) {
  for (int i = 0; i < sizes->count; i++)
    if (sizes->names[i] == name)
      return i;
  return -1;
}

/// Adds the size that `dim` gives, if `dim` is linear in one that is new.
static void solve(MlirContext mlir, qopt_sizes *sizes, qopt_dim dim, int input, int axis) {
  qopt_polynomial linear = qopt_dim_expand(dim);
  qopt_term first = linear.terms[0];
  if (linear.num_terms < 1 || first.num_factors != 1 || first.factors[0].divisor ||
      first.coefficient <= 0 || (linear.num_terms > 1 && linear.terms[1].num_factors > 0))
    return;
  qopt_dim name = first.factors[0].of;
  if (qopt_size_index(sizes, name) >= 0)
    return;
  sizes->has_more = sizes->count == QOPT_MAX_SIZES;
  if (sizes->has_more)
    return;
  sizes->names[sizes->count] = name;
  sizes->specs[sizes->count++] =
      (qopt_size_spec){qopt_as_string(qopt_dim_attr(mlir, name), ""), input, axis,
                       first.coefficient, linear.num_terms > 1 ? linear.terms[1].coefficient : 0};
}

void qopt_function_sizes(MlirOperation function, qopt_sizes *sizes) {
  MlirContext mlir = mlirOperationGetContext(function);
  MlirBlock body = qopt_body(function);
  sizes->count = 0;
  sizes->has_more = false;
  for (int i = 0; i < mlirBlockGetNumArguments(body); i++) {
    MlirType type = mlirValueGetType(mlirBlockGetArgument(body, i));
    qopt_shape shape = qopt_type_problem(type) ? (qopt_shape){0} : qopt_type_shape(type);
    for (int axis = 0; axis < shape.rank; axis++)
      solve(mlir, sizes, shape.dims[axis], i, axis);
  }
  MlirAttribute declared = qopt_attr(function, "qopt.sizes");
  for (intptr_t i = 0; i < array_length(declared); i++)
    solve(mlir, sizes, qopt_as_dim(mlirArrayAttrGetElement(declared, i)), -1, 0);
}
