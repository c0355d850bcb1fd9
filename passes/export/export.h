// qopt-expand, in two steps. Compound ops are first spelled with simpler qopt ops. Each of those
// then has one counterpart in linalg or tensor.
#pragma once

#include "dialect/function.h"
#include "dialect/quantized.h"

/// The same value from simpler ops, or null if the op is as simple as they come.
MlirValue export_decompose(qopt_builder *b, MlirOperation op);
/// The same for particular ops, as their hooks.
MlirValue export_linear(qopt_builder *b, MlirOperation op);
MlirValue export_embedding_bag(qopt_builder *b, MlirOperation op);
MlirValue export_attention(qopt_builder *b, MlirOperation op);
/// An operand of such an op, in f32.
MlirValue export_values(qopt_builder *b, qopt_quantized q);

// ---- Upstream ops. Their builders need the function, whose arguments give the dynamic sizes. ----

/// With a signless element type, and no names for its sizes. Other types stay as they are.
MlirType export_plain_type(MlirType type);
MlirType export_scalar_type(MlirContext mlir, qopt_format format);

/// The upstream counterpart of a simple op, on the same operands.
MlirValue export_op(qopt_builder *b, MlirOperation op);
/// Row i is the sum of the `rows` from `begins[i]` up to `ends[i]`. The type is qopt's.
MlirValue export_segment_sums(qopt_builder *b, MlirValue rows, MlirValue begins, MlirValue ends);

// ---- Scalars ----

MlirValue export_int(qopt_builder *b, MlirType type, int64_t value);
/// `value` must be exact in the format.
MlirValue export_number(qopt_builder *b, qopt_format format, double value);
/// An op whose result has the type of its last operand. `y` may be null.
MlirValue export_scalar_op(qopt_builder *b, const char *name, MlirValue x, MlirValue y);
/// What a qopt.cast, qopt.bitcast or qopt.clamp does to one element.
MlirValue export_element(qopt_builder *b, MlirOperation op, MlirValue x);
/// A qopt.cast with no flags.
MlirValue export_cast(qopt_builder *b, MlirValue x, qopt_format from, qopt_format to);
