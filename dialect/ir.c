#include "dialect/ir.h"

#include <mlir-c/Diagnostics.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

qopt_label qopt_labelf(const char *format, ...) {
  qopt_label label;
  va_list args;
  va_start(args, format);
  vsnprintf(label.text, sizeof label.text, format, args);
  va_end(args);
  return label;
}

void qopt_append_text(MlirStringRef piece, void *text) {
  char **array = text;
  if (piece.length > 0)
    memcpy(arraddnptr(*array, piece.length), piece.data, piece.length);
}

static void append_to_label(MlirStringRef piece, void *label) {
  qopt_label *out = label;
  *out = qopt_labelf("%s%.*s", out->text, (int)piece.length, piece.data);
}

qopt_label qopt_print_type(MlirType type) {
  qopt_label label = {""};
  mlirTypePrint(type, append_to_label, &label);
  return label;
}

qopt_label qopt_print_location(MlirLocation location) {
  if (mlirLocationIsAFileLineColRange(location)) {
    const char *file = mlirIdentifierStr(mlirLocationFileLineColRangeGetFilename(location)).data;
    int line = mlirLocationFileLineColRangeGetStartLine(location);
    int column = mlirLocationFileLineColRangeGetStartColumn(location);
    if (line == 0)
      return qopt_labelf("%s", file);
    return column ? qopt_labelf("%s:%d:%d", file, line, column) : qopt_labelf("%s:%d", file, line);
  }
  if (mlirLocationIsAName(location)) {
    const char *name = mlirIdentifierStr(mlirLocationNameGetName(location)).data;
    qopt_label inner = qopt_print_location(mlirLocationNameGetChildLoc(location));
    return inner.text[0] ? qopt_labelf("%s (%s)", name, inner.text) : qopt_labelf("%s", name);
  }
  if (mlirLocationIsACallSite(location))
    return qopt_print_location(mlirLocationCallSiteGetCallee(location));

  qopt_label first = {""};
  if (mlirLocationIsAFused(location) && mlirLocationFusedGetNumLocations(location) > 0) {
    MlirLocation *parts = NULL;
    mlirLocationFusedGetLocations(location,
                                  arraddnptr(parts, mlirLocationFusedGetNumLocations(location)));
    first = qopt_print_location(parts[0]);
    arrfree(parts);
  }
  return first;
}

bool qopt_error_at(MlirLocation location, const char *format, ...) {
  char message[2048];
  va_list args;
  va_start(args, format);
  vsnprintf(message, sizeof message, format, args);
  va_end(args);
  mlirEmitError(location, message);
  return false;
}

bool qopt_op_error(MlirOperation op, const char *format, ...) {
  char message[1024];
  va_list args;
  va_start(args, format);
  vsnprintf(message, sizeof message, format, args);
  va_end(args);
  return qopt_error_at(mlirOperationGetLocation(op), "'%s' op %s", qopt_op_name(op), message);
}

MlirValue qopt_optional_operand(MlirOperation op, int slot) {
  MlirAttribute sizes = qopt_attr(op, "operandSegmentSizes");
  if (!qopt_present(sizes) || !mlirAttributeIsADenseI32Array(sizes))
    return qopt_operand(op, slot);
  if (slot >= mlirDenseArrayGetNumElements(sizes) || !mlirDenseI32ArrayGetElement(sizes, slot))
    return QOPT_NO_VALUE;
  int index = 0;
  for (int before = 0; before < slot; before++)
    index += mlirDenseI32ArrayGetElement(sizes, before);
  return qopt_operand(op, index);
}

MlirOperation qopt_only_user(MlirValue value) {
  MlirOperation user = QOPT_NO_OP;
  QOPT_EACH_USE(use, value) {
    if (qopt_present(user) && !qopt_same(user, mlirOpOperandGetOwner(use)))
      return QOPT_NO_OP;
    user = mlirOpOperandGetOwner(use);
  }
  return user;
}

bool qopt_is_unused(MlirOperation op) {
  for (intptr_t i = 0; i < mlirOperationGetNumResults(op); i++)
    if (qopt_present(mlirValueGetFirstUse(mlirOperationGetResult(op, i))))
      return false;
  return true;
}

MlirOperation *qopt_list_ops(MlirBlock block) {
  MlirOperation *ops = NULL;
  QOPT_EACH_OP(op, block)
    arrput(ops, op);
  return ops;
}

void qopt_replace_op(MlirOperation op, MlirValue replacement) {
  mlirValueReplaceAllUsesOfWith(qopt_result(op), replacement);
  mlirOperationDestroy(op);
}

static bool is_int_attr(MlirAttribute attr) {
  if (!qopt_present(attr) || !mlirAttributeIsAInteger(attr))
    return false;
  MlirType type = mlirAttributeGetType(attr);
  return !mlirTypeIsAInteger(type) || mlirIntegerTypeGetWidth(type) <= 64;
}

bool qopt_is_number_attr(MlirAttribute attr) {
  return is_int_attr(attr) || (qopt_present(attr) && mlirAttributeIsAFloat(attr));
}

int64_t qopt_as_int(MlirAttribute attr, int64_t fallback) {
  if (!is_int_attr(attr))
    return fallback;
  if (mlirAttributeIsABool(attr))
    return mlirBoolAttrGetValue(attr);
  MlirType type = mlirAttributeGetType(attr);
  if (mlirTypeIsAInteger(type) && mlirIntegerTypeIsUnsigned(type))
    return (int64_t)mlirIntegerAttrGetValueUInt(attr);
  if (mlirTypeIsAInteger(type) && mlirIntegerTypeIsSigned(type))
    return mlirIntegerAttrGetValueSInt(attr);
  return mlirIntegerAttrGetValueInt(attr);
}

double qopt_as_real(MlirAttribute attr, double fallback) {
  if (is_int_attr(attr))
    return (double)qopt_as_int(attr, 0);
  return qopt_is_number_attr(attr) ? mlirFloatAttrGetValueDouble(attr) : fallback;
}

const char *qopt_as_string(MlirAttribute attr, const char *fallback) {
  if (!qopt_present(attr) || !mlirAttributeIsAString(attr))
    return fallback;
  MlirStringRef text = mlirStringAttrGetValue(attr);
  return text.length ? text.data : "";
}

int qopt_as_ints(MlirAttribute attr, int64_t *values, int capacity) {
  if (!qopt_present(attr) || !mlirAttributeIsADenseI64Array(attr) ||
      mlirDenseArrayGetNumElements(attr) > capacity)
    return -1;
  int count = (int)mlirDenseArrayGetNumElements(attr);
  for (int i = 0; i < count; i++)
    values[i] = mlirDenseI64ArrayGetElement(attr, i);
  return count;
}

MlirAttribute qopt_int_attr(MlirContext mlir, int64_t value) {
  return mlirIntegerAttrGet(mlirIntegerTypeGet(mlir, 64), value);
}

MlirAttribute qopt_real_attr(MlirContext mlir, double value) {
  return mlirFloatAttrDoubleGet(mlir, mlirF64TypeGet(mlir), value);
}

MlirAttribute qopt_string_attr(MlirContext mlir, const char *value) {
  return mlirStringAttrGet(mlir, qopt_str(value));
}

MlirNamedAttribute qopt_named(const char *name, MlirAttribute value) {
  return mlirNamedAttributeGet(mlirIdentifierGet(mlirAttributeGetContext(value), qopt_str(name)),
                               value);
}
