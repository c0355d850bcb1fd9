// Constants. Uniform ones are splats, other small ones dense attributes, and weights are resources
// that point at memory which someone else holds.
#pragma once

#include "dialect/builder.h"

/// A constant with the dense elements at `data`, which must outlive the context: see
/// qopt_context_own. `name` labels the resource. The shape is static.
MlirValue qopt_constant(qopt_builder *b, qopt_format format, qopt_shape shape, const void *data,
                        const char *name);

/// The same for elements from malloc, which the constant takes over.
MlirValue qopt_constant_adopt(qopt_builder *b, qopt_format format, qopt_shape shape, void *data,
                              const char *name);
/// Frees an adopted constant's elements early. No op with the same value may be read afterwards.
/// It does nothing while the context is shared, since other IR might hold such an op.
void qopt_constant_discard(qopt_context *context, MlirAttribute value);

/// The dense elements of an arith.constant, which stay valid as long as the context.
/// NULL, after an error at the op, if its data is missing or has the wrong size.
const void *qopt_constant_data(qopt_context *context, MlirOperation constant);

/// Whether every element of `value` is known to be `*number`.
bool qopt_match_splat(MlirValue value, double *number);
/// The same for one number, whose sign counts even if it is zero.
bool qopt_is_splat_of(MlirValue value, double number);
/// The code of a splat's elements. Its value must be a number, not a dynamic size.
uint64_t qopt_splat_code(MlirOperation splat);
