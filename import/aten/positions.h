// Indices and slices, which Python counts from either end and clamps.
//
// Which way a dynamic one goes may depend on the sizes. A converter then follows the example that
// the graph was traced with, and every call checks that its own sizes go the same way.
#pragma once

#include "import/aten/node.h"

/// An index into an axis of that length, counted from the end if it is negative. A static one
/// that is out of range stays so.
qopt_dim aten_position(aten_node *n, const char *name, qopt_dim length);
/// The same for the first of `count` elements, all of which must lie on the axis.
qopt_dim aten_range_start(aten_node *n, const char *name, qopt_dim length, qopt_dim count);
/// Where the arguments `start`, `end` and `step` begin, given that they select `count` elements.
qopt_dim aten_slice_start(aten_node *n, qopt_dim length, qopt_dim count);

/// Makes each call check that a <= b, unless that is proved.
void aten_assume_at_most(aten_node *n, qopt_dim a, qopt_dim b);
/// The same for a != b.
void aten_assume_unequal(aten_node *n, qopt_dim a, qopt_dim b);
