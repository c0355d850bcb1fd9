#include "lowering/plan/attributes.h"

#include <string.h>

bool qopt_check_target(const qopt_context *context, MlirOperation module) {
  const char *name = qopt_string_of(module, QOPT_TARGET);
  if (!*name)
    return qopt_op_error(module, "must go through qopt-schedule first");
  return strcmp(name, context->target->name) == 0 ||
         qopt_op_error(module, "was scheduled for %s, but the target is %s", name,
                       context->target->name);
}

MlirAttribute qopt_fields_attr(MlirContext mlir, const qopt_named_field *fields, size_t count) {
  MlirNamedAttribute *named = NULL;
  for (size_t i = 0; i < count; i++)
    if (qopt_present(fields[i].value))
      arrput(named, qopt_named(fields[i].name, fields[i].value));
  MlirAttribute attr = mlirDictionaryAttrGet(mlir, arrlen(named), named);
  arrfree(named);
  return attr;
}

MlirAttribute qopt_field(MlirAttribute fields, const char *name) {
  return qopt_present(fields) && mlirAttributeIsADictionary(fields)
             ? mlirDictionaryAttrGetElementByName(fields, qopt_str(name))
             : mlirAttributeGetNull();
}

MlirAttribute qopt_list_attr(MlirContext mlir, MlirAttribute *items) {
  MlirAttribute attr = mlirArrayAttrGet(mlir, arrlen(items), items);
  arrfree(items);
  return attr;
}

intptr_t qopt_list_length(MlirAttribute list) {
  return qopt_present(list) && mlirAttributeIsAArray(list) ? mlirArrayAttrGetNumElements(list) : 0;
}
