// Ops and formulas that order elements, count them, or send them to indices.
// Like the builders, these trust their arguments' shapes.
#pragma once

#include "dialect/builder.h"

/// The indices along `axis` of the `count` smallest or largest elements, in order. Equal elements
/// keep their order, and NaN is larger than every number. `x` may have any format.
MlirValue qopt_argsort(qopt_builder *b, MlirValue x, int axis, qopt_dim count, bool descends);

/// As qopt_scatter, but each slice is combined with the one at its index, in the order of the
/// indices. Narrow formats are combined in f32 or i64, and then cast back.
MlirValue qopt_scatter_reduce(qopt_builder *b, qopt_reduce_kind kind, MlirValue target,
                              MlirValue indices, MlirValue slices, int axis);

/// For scattering single elements: the row-major place in `shape` that each of `indices` names
/// along `axis`, as a vector. `indices` is no longer than `shape` on any other axis.
MlirValue qopt_flat_places(qopt_builder *b, qopt_shape shape, MlirValue indices, int axis);

/// The same indices in i64. A call fails if one is not in [0, limit).
MlirValue qopt_checked_indices(qopt_builder *b, MlirValue indices, qopt_dim limit);

/// How many of the integers `x` equal each number in [0, limit), in i64. Others are not counted.
MlirValue qopt_count_each(qopt_builder *b, MlirValue x, qopt_dim limit);

/// If `counts` is the result of that formula, its `x` as a vector of i64. Otherwise null.
MlirValue qopt_counted_by(MlirValue counts);

/// Whether the ops that make these integers show that none is negative.
bool qopt_is_never_negative(MlirValue value);
