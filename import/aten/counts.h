// The length of a bincount depends on its values, and qopt's sizes depend on shapes alone.
#pragma once

#include <jansson.h>

/// Takes each bincount to be as long as its `minlength`, wherever the graph's sizes mention that
/// length. The converter makes a call fail if a value needs more.
void aten_fix_bincount_lengths(json_t *graph);
