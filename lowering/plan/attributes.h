// Dictionaries and lists, in which schedules and launches are written.
#pragma once

#include "dialect/context.h"

/// A module's attribute: the name of the target that it has been scheduled for.
#define QOPT_TARGET "qopt.target"

/// Emits an error, and returns false, unless the module was scheduled for the context's target.
bool qopt_check_target(const qopt_context *context, MlirOperation module);

typedef struct qopt_named_field {
  const char *name;
  MlirAttribute value; ///< A null one is left out.
} qopt_named_field;

MlirAttribute qopt_fields_attr(MlirContext mlir, const qopt_named_field *fields, size_t count);
/// QOPT_FIELDS(mlir, {"name", value}, ...)
#define QOPT_FIELDS(mlir, ...)                                                                     \
  qopt_fields_attr(mlir, (qopt_named_field[]){__VA_ARGS__},                                        \
                   sizeof((qopt_named_field[]){__VA_ARGS__}) / sizeof(qopt_named_field))
/// Null if `fields` is no dictionary, or lacks that name.
MlirAttribute qopt_field(MlirAttribute fields, const char *name);

/// Frees the stb_ds array `items`.
MlirAttribute qopt_list_attr(MlirContext mlir, MlirAttribute *items);
/// 0 if `list` is no list.
intptr_t qopt_list_length(MlirAttribute list);
