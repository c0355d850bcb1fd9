// Complex numbers inside a graph, as some rotary embeddings are written. A complex64 tensor is held
// in f32, with one more axis for its real and imaginary parts. It cannot enter or leave the graph.
#pragma once

#include "import/aten/operators.h"

/// Whether any of the node's arguments or results is complex.
bool aten_is_complex_node(const aten_node *n);

/// The converter for such a node, or NULL. `ordinary` is the one for real tensors, if there is one.
const aten_operator *aten_find_complex_operator(aten_node *n, const char *target,
                                                const aten_operator *ordinary);
