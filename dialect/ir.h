// The MLIR C API, wrapped once: reading ops, values and attributes. builder.h writes them.
// Getters never assert: what is absent or of another kind reads as null, or as the fallback.
#pragma once

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <mlir-c/IR.h>
#include <stb/stb_ds.h>
#include <stdbool.h>
#include <stdint.h>

#define QOPT_NO_VALUE ((MlirValue){NULL})
#define QOPT_NO_OP ((MlirOperation){NULL})

/// Any MLIR handle is present unless it is null.
#define qopt_present(handle) ((handle).ptr != NULL)
#define qopt_same(a, b) ((a).ptr == (b).ptr)

// ---- Text ----

static inline MlirStringRef qopt_str(const char *text) {
  return mlirStringRefCreateFromCString(text);
}

/// A short string by value, so that `qopt_print_x(...).text` can be a printf argument.
typedef struct qopt_label {
  char text[256];
} qopt_label;

qopt_label qopt_labelf(const char *format, ...) __attribute__((format(printf, 1, 2)));
qopt_label qopt_print_type(MlirType type);
/// "file:line:column", "name" or "name (file:line)"; empty if unknown.
qopt_label qopt_print_location(MlirLocation location);

/// An MlirStringCallback that appends to the stb_ds array `*(char **)text`.
void qopt_append_text(MlirStringRef piece, void *text);

/// Emits an error at the op's location, and returns false.
bool qopt_op_error(MlirOperation op, const char *format, ...) __attribute__((format(printf, 2, 3)));
bool qopt_error_at(MlirLocation location, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

// ---- Structure ----

/// Visits a block's ops in order. The body may erase or move the current one.
#define QOPT_EACH_OP(op, block)                                                                    \
  for (MlirOperation op = mlirBlockGetFirstOperation(block), op##_next = qopt_next_op(op);         \
       qopt_present(op); (op) = op##_next, op##_next = qopt_next_op(op))

#define QOPT_EACH_USE(use, value)                                                                  \
  for (MlirOpOperand use = mlirValueGetFirstUse(value); qopt_present(use);                         \
       (use) = mlirOpOperandGetNextUse(use))

static inline MlirOperation qopt_next_op(MlirOperation op) {
  return qopt_present(op) ? mlirOperationGetNextInBlock(op) : op;
}
static inline const char *qopt_op_name(MlirOperation op) {
  return mlirIdentifierStr(mlirOperationGetName(op)).data; // MLIR ends interned strings with NUL.
}
static inline int qopt_num_operands(MlirOperation op) {
  return (int)mlirOperationGetNumOperands(op);
}
static inline MlirValue qopt_operand(MlirOperation op, int index) {
  return index < qopt_num_operands(op) ? mlirOperationGetOperand(op, index) : QOPT_NO_VALUE;
}
static inline MlirValue qopt_result(MlirOperation op) {
  return mlirOperationGetResult(op, 0);
}
/// The op that defines `value`; null for an argument.
static inline MlirOperation qopt_producer(MlirValue value) {
  return qopt_present(value) && mlirValueIsAOpResult(value) ? mlirOpResultGetOwner(value)
                                                            : QOPT_NO_OP;
}
/// The first block of a module or function.
static inline MlirBlock qopt_body(MlirOperation op) {
  return mlirRegionGetFirstBlock(mlirOperationGetRegion(op, 0));
}

/// The operand in position `slot` of an op with several optional ones; null if it was left out.
MlirValue qopt_optional_operand(MlirOperation op, int slot);
/// The op that all of a value's uses belong to; null if there is none or several.
MlirOperation qopt_only_user(MlirValue value);
bool qopt_is_unused(MlirOperation op);
/// The block's ops, as an stb_ds array that the caller frees.
MlirOperation *qopt_list_ops(MlirBlock block);
/// Redirects the uses of the op's one result, and erases it.
void qopt_replace_op(MlirOperation op, MlirValue replacement);

// ---- Attributes ----

static inline MlirAttribute qopt_attr(MlirOperation op, const char *name) {
  return mlirOperationGetAttributeByName(op, qopt_str(name));
}
static inline bool qopt_has_attr(MlirOperation op, const char *name) {
  return qopt_present(qopt_attr(op, name));
}
static inline void qopt_set_attr(MlirOperation op, const char *name, MlirAttribute value) {
  mlirOperationSetAttributeByName(op, qopt_str(name), value);
}

bool qopt_is_number_attr(MlirAttribute attr);
int64_t qopt_as_int(MlirAttribute attr, int64_t fallback);
/// Reads an integer or a float.
double qopt_as_real(MlirAttribute attr, double fallback);
const char *qopt_as_string(MlirAttribute attr, const char *fallback);
/// Reads `array<i64: ...>`. Returns the length, or -1 if it is something else or too long.
int qopt_as_ints(MlirAttribute attr, int64_t *values, int capacity);

static inline int64_t qopt_int_of(MlirOperation op, const char *name, int64_t fallback) {
  return qopt_as_int(qopt_attr(op, name), fallback);
}
static inline double qopt_real_of(MlirOperation op, const char *name, double fallback) {
  return qopt_as_real(qopt_attr(op, name), fallback);
}
static inline const char *qopt_string_of(MlirOperation op, const char *name) {
  return qopt_as_string(qopt_attr(op, name), "");
}

MlirAttribute qopt_int_attr(MlirContext mlir, int64_t value);
MlirAttribute qopt_real_attr(MlirContext mlir, double value);
MlirAttribute qopt_string_attr(MlirContext mlir, const char *value);
MlirNamedAttribute qopt_named(const char *name, MlirAttribute value);
