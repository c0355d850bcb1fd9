// One node of an ATen graph, as the function that converts it sees it.
//
// A converter that meets something it cannot handle, here or in any helper, does not return:
// aten_refuse and aten_reject jump back to the loop over the nodes. So converters read like the
// formulas that they write, and must own no memory but aten_scratch's.
#pragma once

#include "import/aten/conditions.h"
#include "import/aten/tensor.h"

#include <setjmp.h>

/// A graph or subgraph, and its tensors so far.
typedef struct aten_scope {
  const json_t *graph;
  struct {
    const char *key;
    aten_tensor *value;
  } *tensors; ///< stb_ds string map.
} aten_scope;

typedef struct aten_node {
  qopt_builder *b;
  aten_scope *scope;
  const json_t *json;
  const aten_examples *examples;
  qopt_format default_float; ///< What a Python float makes of an integer tensor.
  int variant;               ///< From the operator's table entry.
  bool is_in_place;

  aten_tensor **results; ///< stb_ds array.
  qopt_format format;    ///< Of the first result, like the shape.
  qopt_shape shape;

  void **scratch; ///< stb_ds array.
  jmp_buf escape;
  qopt_status status;
  qopt_label reason;
} aten_node;

/// Gives up on a valid node that qopt cannot express.
_Noreturn void aten_refuse(aten_node *n, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/// Gives up on a node that PyTorch would not have written.
_Noreturn void aten_reject(aten_node *n, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/// Null values that last until the node is done.
MlirValue *aten_scratch(aten_node *n, int count);

// ---- Results ----

qopt_shape aten_result_shape(aten_node *n, int index);
/// Reshapes and casts `value` to what the graph records for that result. Returns the outcome.
MlirValue aten_set_result(aten_node *n, int index, MlirValue value);

// ---- Arguments, by their names in the operator's schema. A NULL name means the first. ----

/// Whether it is there and is not None.
bool aten_has(const aten_node *n, const char *name);
/// The tensor that it names, or NULL.
aten_tensor *aten_find_tensor(const aten_node *n, const char *name);

MlirValue aten_value(aten_node *n, const char *name);
static inline MlirValue aten_self(aten_node *n) {
  return aten_value(n, NULL);
}
/// Null for None.
MlirValue aten_optional(aten_node *n, const char *name);
/// A list of tensors, in scratch memory. None is null if `allow_none`.
MlirValue *aten_values(aten_node *n, const char *name, bool allow_none, int *count);

/// A tensor or a Python number, as most elementwise operators accept.
typedef struct aten_operand {
  MlirValue tensor;   ///< Null for a number.
  qopt_format format; ///< A number's type: bool, i64 or f64.
  double real;        ///< NaN for a dynamic size.
  int64_t integer;    ///< A qopt_dim if `is_dynamic`.
  bool is_dynamic;
} aten_operand;

static inline aten_operand aten_of(MlirValue tensor) {
  return (aten_operand){tensor, qopt_format_of(tensor)};
}
static inline aten_operand aten_of_real(double number) {
  return (aten_operand){.format = QOPT_F64, .real = number};
}
static inline aten_operand aten_of_int(int64_t number) {
  return (aten_operand){.format = QOPT_I64, .real = (double)number, .integer = number};
}

aten_operand aten_argument(aten_node *n, const char *name);
/// These give `fallback` for None and for an argument that is left out.
aten_operand aten_argument_or(aten_node *n, const char *name, aten_operand fallback);
double aten_real(aten_node *n, const char *name, double fallback);
int64_t aten_int(aten_node *n, const char *name, int64_t fallback);
bool aten_flag(aten_node *n, const char *name, bool fallback);
/// One entry of a list of flags.
bool aten_flag_at(aten_node *n, const char *name, int index);
const char *aten_string(aten_node *n, const char *name, const char *fallback);
qopt_format aten_dtype(aten_node *n, const char *name, qopt_format fallback);

/// A list of sizes, or one alone. Returns how many: 0 for None.
int aten_sizes(aten_node *n, const char *name, qopt_dim *sizes, int capacity);

/// Checks an axis and counts it from the front. A scalar has the one axis 0.
int aten_wrap_axis(aten_node *n, int64_t axis, int rank);
/// The same for an argument, of a tensor that is not a scalar.
int aten_axis(aten_node *n, const char *name, int fallback, int rank);
