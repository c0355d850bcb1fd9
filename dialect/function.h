// Modules and functions: how a graph's interface is written in the IR.
//
// Arguments and results may have a `qopt.name`. A result with `qopt.updates = N` is not returned
// to the caller but written over argument N. Dynamic sizes are read off the arguments' shapes;
// a function's `qopt.sizes` lists any others, which only an unchecked call can supply.
#pragma once

#include "dialect/builder.h"
#include "runtime/module/module.h"

/// A module's attribute: the recipes that its entries take from their caller's autocast region.
#define QOPT_FOLLOWS_AUTOCAST "qopt.follows_autocast"

/// An empty module of the current IR version. The caller destroys it.
MlirModule qopt_module_create_empty(qopt_context *context, MlirLocation loc);

/// Appends a function whose signature grows through the next two calls. The builder that it
/// returns appends to the body.
qopt_builder qopt_function_begin(qopt_builder *in_module, const char *name);
/// `name` may be NULL.
MlirValue qopt_function_add_argument(qopt_builder *body, MlirType type, const char *name);

typedef struct qopt_function_result {
  MlirValue value;
  const char *name; ///< May be NULL.
  int updates;      ///< The argument that it overwrites, or -1.
} qopt_function_result;

/// Adds the return, or replaces it, and sets the function's type.
MlirOperation qopt_function_finish(qopt_builder *body, const qopt_function_result *results,
                                   int count);
/// Gives a finished function more results, without names.
void qopt_function_append_results(qopt_context *context, MlirOperation function,
                                  const MlirValue *values, int count);
/// Declares a dynamic size that the arguments' shapes might not give.
void qopt_function_declare_size(qopt_builder *body, qopt_dim name);

/// A public function with a body: something that a caller can run.
bool qopt_is_entry(MlirOperation op);
const char *qopt_function_name(MlirOperation function);
/// The function that a func.call names.
MlirOperation qopt_callee(MlirOperation call);

/// Its `qopt.name`, or "arg0" and so on.
qopt_label qopt_argument_name(MlirOperation function, int index);
/// Its `qopt.name`, or "out0" and so on.
qopt_label qopt_result_name(MlirOperation function, int index);
/// Null if result `index` has no such attribute.
MlirAttribute qopt_result_attr(MlirOperation function, int index, const char *name);
/// The argument that result `index` overwrites, or -1.
int qopt_result_updates(MlirOperation function, int index);

/// A function's dynamic sizes, and where a caller's shapes give them.
typedef struct qopt_sizes {
  int count;
  qopt_dim names[QOPT_MAX_SIZES];
  qopt_size_spec specs[QOPT_MAX_SIZES];
  bool has_more; ///< Than fit here.
} qopt_sizes;

void qopt_function_sizes(MlirOperation function, qopt_sizes *sizes);
/// The position of a named size, or -1.
int qopt_size_index(const qopt_sizes *sizes, qopt_dim name);
