#include "dialect/requirements.h"

static const char requires[] = "qopt.requires";

bool qopt_requirement_is_proved(qopt_requirement requirement) {
  qopt_dim size = requirement.size;
  return requirement.nonzero ? qopt_dim_at_most(1, size) || qopt_dim_at_most(size, -1)
                             : qopt_dim_at_most(0, size);
}

static MlirAttribute as_attr(MlirContext mlir, qopt_requirement requirement) {
  MlirNamedAttribute fields[4] = {qopt_named("size", qopt_dim_attr(mlir, requirement.size)),
                                  qopt_named("text", qopt_string_attr(mlir, requirement.text))};
  int count = 2;
  if (requirement.nonzero)
    fields[count++] = qopt_named("nonzero", mlirUnitAttrGet(mlir));
  if (requirement.is_assumed)
    fields[count++] = qopt_named("assumed", mlirUnitAttrGet(mlir));
  return mlirDictionaryAttrGet(mlir, count, fields);
}

void qopt_require(qopt_builder *body, qopt_requirement requirement) {
  MlirOperation function = mlirBlockGetParentOperation(body->block);
  MlirAttribute *all = NULL;
  bool is_new = !qopt_requirement_is_proved(requirement);
  for (int i = 0; is_new && i < qopt_num_requirements(function); i++) {
    qopt_requirement old = qopt_requirement_of(function, i);
    is_new = old.size != requirement.size || old.nonzero != requirement.nonzero;
    arrput(all, mlirArrayAttrGetElement(qopt_attr(function, requires), i));
  }
  if (is_new) {
    arrput(all, as_attr(body->mlir, requirement));
    qopt_set_attr(function, requires, mlirArrayAttrGet(body->mlir, arrlen(all), all));
  }
  arrfree(all);
}

int qopt_num_requirements(MlirOperation function) {
  MlirAttribute all = qopt_attr(function, requires);
  return !qopt_present(all)           ? 0
         : mlirAttributeIsAArray(all) ? (int)mlirArrayAttrGetNumElements(all)
                                      : 1;
}

static MlirAttribute field(MlirAttribute fields, const char *name) {
  return mlirDictionaryAttrGetElementByName(fields, qopt_str(name));
}

qopt_requirement qopt_requirement_of(MlirOperation function, int index) {
  MlirAttribute all = qopt_attr(function, requires);
  if (!mlirAttributeIsAArray(all) ||
      !mlirAttributeIsADictionary(mlirArrayAttrGetElement(all, index)))
    return (qopt_requirement){QOPT_DIM_INVALID, .text = ""};
  MlirAttribute fields = mlirArrayAttrGetElement(all, index);
  return (qopt_requirement){qopt_as_dim(field(fields, "size")),
                            qopt_present(field(fields, "nonzero")),
                            qopt_present(field(fields, "assumed")),
                            qopt_as_string(field(fields, "text"),
                                           "the inputs' sizes fail one of the graph's conditions")};
}
