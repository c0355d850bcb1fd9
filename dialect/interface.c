#include "dialect/interface.h"

#include <string.h>

void *qopt_interface_keep(qopt_interface *interface, const void *data, size_t bytes) {
  int64_t *copy = NULL;
  arrsetlen(copy, bytes / sizeof *copy + 1);
  if (bytes > 0)
    memcpy(copy, data, bytes);
  arrput(interface->blocks, copy);
  return copy;
}

const char *qopt_interface_keep_text(qopt_interface *interface, const char *text) {
  return qopt_interface_keep(interface, text, strlen(text) + 1);
}

void qopt_interface_free(qopt_interface *interface) {
  for (ptrdiff_t i = 0; i < arrlen(interface->blocks); i++)
    arrfree(interface->blocks[i]);
  arrfree(interface->blocks);
  arrfree(interface->entries);
  arrfree(interface->shape_code_lengths);
}

typedef struct entry_writer {
  qopt_interface *interface;
  MlirOperation function;
  qopt_sizes sizes;
  qopt_tensor_spec *tensors;
  int64_t *code;
} entry_writer;

static void put_step(entry_writer *w, qopt_shape_step step, int64_t operand) {
  arrput(w->code, step);
  arrput(w->code, operand);
}

static bool put_dim(entry_writer *w, qopt_dim dim) {
  qopt_polynomial polynomial = qopt_dim_expand(dim);
  put_step(w, QOPT_STEP_CONSTANT, 0);
  for (int t = 0; t < polynomial.num_terms; t++) {
    put_step(w, QOPT_STEP_CONSTANT, polynomial.terms[t].coefficient);
    for (int i = 0; i < polynomial.terms[t].num_factors; i++) {
      qopt_factor factor = polynomial.terms[t].factors[i];
      int index = qopt_size_index(&w->sizes, factor.of);
      if (factor.divisor ? !put_dim(w, factor.of) : index < 0)
        return !factor.divisor &&
               qopt_op_error(w->function, "uses the size '%s', which no argument's shape gives",
                             qopt_print_dim(factor.of).text);
      put_step(w, factor.divisor ? QOPT_STEP_FLOOR_DIVIDE : QOPT_STEP_SIZE,
               factor.divisor ? factor.divisor : index);
      put_step(w, QOPT_STEP_MULTIPLY, 0);
    }
    put_step(w, QOPT_STEP_ADD, 0);
  }
  return true;
}

static bool put_tensor(entry_writer *w, MlirType type, qopt_label name) {
  const char *problem = qopt_type_problem(type);
  if (problem)
    return qopt_op_error(w->function, "cannot have %s as '%s': %s", qopt_print_type(type).text,
                         name.text, problem);
  qopt_shape shape = qopt_type_shape(type);
  for (int axis = 0; axis < shape.rank; axis++) {
    if (qopt_dim_is_static(shape.dims[axis]))
      continue;
    if (!put_dim(w, shape.dims[axis]))
      return false;
    put_step(w, QOPT_STEP_END, 0);
    shape.dims[axis] = -1;
  }
  qopt_tensor_spec spec = {
      qopt_interface_keep_text(w->interface, name.text), qopt_type_format(type), shape.rank,
      qopt_interface_keep(w->interface, shape.dims, shape.rank * sizeof shape.dims[0])};
  arrput(w->tensors, spec);
  return true;
}

static bool put_tensors(entry_writer *w, qopt_entry *entry) {
  MlirType type = mlirTypeAttrGetValue(qopt_attr(w->function, "function_type"));
  for (int i = 0; i < mlirFunctionTypeGetNumInputs(type); i++, entry->num_inputs++) {
    if (!put_tensor(w, mlirFunctionTypeGetInput(type, i), qopt_argument_name(w->function, i)))
      return false;
    QOPT_EACH_USE(use, mlirBlockGetArgument(qopt_body(w->function), i)) {
      MlirOperation user = mlirOpOperandGetOwner(use);
      if (qopt_kind(user) == QOPT_OP_STRIDED)
        entry->is_strided = true;
    }
  }
  for (int i = 0; i < mlirFunctionTypeGetNumResults(type); i++) {
    int updated = qopt_result_updates(w->function, i);
    if (updated >= 0 && updated < arrlen(w->tensors))
      w->tensors[updated].is_updated = true;
    else if (put_tensor(w, mlirFunctionTypeGetResult(type, i), qopt_result_name(w->function, i)))
      entry->num_outputs++;
    else
      return false;
  }
  return true;
}

static bool add_entry(qopt_interface *interface, MlirOperation function) {
  entry_writer w = {interface, function};
  qopt_function_sizes(function, &w.sizes);
  qopt_entry entry = {.module = &interface->module,
                      .name = qopt_interface_keep_text(interface, qopt_function_name(function)),
                      .num_sizes = w.sizes.count,
                      .is_strided = qopt_has_attr(function, "qopt.strided")};
  bool ok = put_tensors(&w, &entry);
  for (int i = 0; i < w.sizes.count; i++)
    w.sizes.specs[i].name = qopt_interface_keep_text(interface, w.sizes.specs[i].name);
  entry.sizes = qopt_interface_keep(interface, w.sizes.specs, w.sizes.count * sizeof *entry.sizes);
  entry.tensors = qopt_interface_keep(interface, w.tensors, arrlenu(w.tensors) * sizeof *w.tensors);
  entry.shape_code = qopt_interface_keep(interface, w.code, arrlenu(w.code) * sizeof *w.code);
  arrput(interface->entries, entry);
  arrput(interface->shape_code_lengths, arrlen(w.code));
  arrfree(w.tensors);
  arrfree(w.code);
  return ok;
}

bool qopt_interface_init(qopt_interface *interface, MlirOperation module) {
  *interface = (qopt_interface){.module = {.version = QOPT_CPU_MODULE_VERSION, .report = "{}"}};
  bool ok = true;
  QOPT_EACH_FUNCTION(function, module)
    if (qopt_is_entry(function))
      ok &= add_entry(interface, function);
  interface->module.entries = interface->entries;
  interface->module.num_entries = arrlen(interface->entries);
  if (ok && !interface->entries)
    ok = qopt_op_error(module, "has no public function to compile");
  return ok;
}
