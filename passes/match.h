// Questions that several patterns ask of a value.
#pragma once

#include "dialect/quantized.h"
#include "passes/rewrite.h"

/// What `value` is a cast of, if that cast changes no number; otherwise null.
MlirValue qopt_widened_from(MlirValue value);

/// Whether `value` is a splat of a number or a broadcast.
bool qopt_is_spread(MlirValue value);
/// The blocks over which such a value is constant.
qopt_block qopt_spread_block(MlirValue value);
/// Its value for each `block`, which must be its own unless it is a splat.
MlirValue qopt_spread_source(qopt_builder *b, MlirValue value, qopt_block block);

/// The dequantize that `value` is, or is a cast of to another float format; otherwise null.
MlirOperation qopt_dequantize_behind(MlirValue value);
/// What `value` would be for other codes: a dequantize, and the same cast.
MlirValue qopt_dequantize_like(qopt_builder *b, MlirValue value, qopt_quantized codes);

/// The elements of a constant, or of a reshape of one; NULL for anything else, splats included.
const void *qopt_known_data(qopt_context *context, MlirValue value);
/// Whether the elements are known at compile time, and if so sets `*number` to element `index`.
bool qopt_known_element(qopt_context *context, MlirValue value, int64_t index, double *number);

/// Whether `value` is computed from constants alone, by ops that the constant folder evaluates.
bool qopt_is_constant_expression(MlirValue value);
/// Whether neither the op's result nor its attributes depend on a dynamic size.
bool qopt_is_static_op(MlirOperation op);
